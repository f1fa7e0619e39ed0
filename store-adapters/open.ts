import envPaths from 'env-paths'
import { messageOf, StoreError, UsageError } from '../errors.js'
import { checkOptions, is, type Rules } from '../options.js'
import { memoryAdapter } from './memory/index.js'
import type { NatsOptions } from './nats/options.js'
import type { StoreAdapter } from './port.js'
import { type Store, type StoreSettings, wrapAdapter } from './store.js'

export { memoryAdapter }
export interface StoreOptions extends StoreSettings, NatsOptions {
  /** With false, a store that does not exist is refused with `store_not_found`, and nothing is made. */
  create?: boolean
  /** Ends the wait for a store that is down. It has no effect once the store is open. */
  signal?: AbortSignal
}
type Opening = Pick<StoreOptions, 'create'>

const NATS_OPTIONS: Rules<NatsOptions & Opening> = {
  create: is.boolean,
  namespace: is.string,
  user: is.string,
  pass: is.string,
  token: is.string,
  creds: is.string,
  nkey: is.string,
  tls: is.object<NatsOptions['tls'] & {}>({ ca: is.string, cert: is.string, key: is.string }),
  replicas: is.whole(),
  domain: is.string,
  maxBytes: is.whole(),
}
const STORE_OPTIONS: Rules<StoreOptions> = {
  signal: is.signal,
  ...NATS_OPTIONS,
  lease: is.positive,
  patience: is.positive,
  onWarning: is.function,
  processes: is.having<Store['processes']>('isProvablyDead', '{ self, isProvablyDead }'),
}

/**
 * Opens a store, making it if need be: a folder, `nats://host:port`, `memory:`, or an adapter of your own.
 * Closing the store closes the adapter.
 */
export async function openStore(location: string | StoreAdapter, options: StoreOptions = {}): Promise<Store> {
  if (process.platform !== 'linux' && process.platform !== 'darwin') {
    throw new UsageError('unsupported_system', 'Belay runs on Linux and macOS. On Windows, run it inside WSL.')
  }
  checkOptions('openStore', options, STORE_OPTIONS)
  const isAdapter = typeof location === 'object' && location?.logs !== undefined
  return wrapAdapter(async () => (isAdapter ? location : adapterAt(location, options)), options)
}

/** `BELAY_STORE`, else a folder among the user's data. */
export const defaultLocation = (): string => process.env.BELAY_STORE || envPaths('belay', { suffix: '' }).data

/** The adapters load packages, native ones too, from where Belay is installed. A bundle may not lead there. */
function explainBundling(cause: unknown): never {
  const message =
    `Belay could not load a package that it needs: ${messageOf(cause).split('\n')[0]}. If this program is bundled, keep Belay out of the bundle ` +
    "and install it beside that: --external:belay for esbuild, serverExternalPackages: ['belay'] for Next.js. Otherwise install Belay again."
  throw new UsageError('unsupported_system', message, { cause })
}

/** The embedded store in a folder. */
export async function sqliteAdapter(folder: string, options: Opening = {}): Promise<StoreAdapter> {
  const { create = true } = checkOptions('sqliteAdapter', options, { create: is.boolean })
  return (await import('./sqlite/index.js').catch(explainBundling)).openSqlite(folder, create)
}

/** The store on JetStream, at `nats://…` or `tls://…`. */
export async function natsAdapter(location: string, options: NatsOptions & Opening = {}): Promise<StoreAdapter> {
  checkOptions('natsAdapter', options, NATS_OPTIONS)
  return openNats(location, options)
}

const openNats = async (location: string, options: NatsOptions & Opening) =>
  (await import('./nats/index.js').catch(explainBundling)).openNats(location, options, options.create ?? true)

async function adapterAt(location: unknown, options: StoreOptions): Promise<StoreAdapter> {
  const refuse = (fault: string) =>
    new StoreError('invalid_location', `${fault} Give a folder, nats://host:port, tls://host:port or memory:.`)
  if (typeof location !== 'string' || location.trim() === '' || location.includes('\0')) {
    throw refuse('The location of the store is empty, or is not text.')
  }
  // A folder with a colon in its name can be written as ./a:b. The rest of a URL may hold a password, so it is not
  // shown.
  const scheme = /^\s*([a-z][a-z\d+.-]*):/i.exec(location)?.[1]?.toLowerCase()
  if (location === 'memory:') return memoryAdapter()
  if (scheme === 'nats' || scheme === 'tls') return openNats(location, options)
  if (scheme) throw refuse(`A store cannot be at "${scheme}:…".`)
  if (options.namespace !== undefined) throw refuse('Only a NATS store has namespaces: use another folder instead.')
  return sqliteAdapter(location, { create: options.create })
}
