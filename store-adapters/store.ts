import { randomUUID } from 'node:crypto'
import { type BelayWarning, StoreError, UsageError } from '../errors.js'
import { type Processes, systemProcesses } from '../processes.js'
import type { StoreAdapter } from './port.js'
import { readRecord, writeRecord } from './records.js'
import { Retries, type RetryOptions, retryingPorts } from './retries.js'
import { type Warn, warner } from './warnings.js'

const STORE_FORMAT = 1

export interface StoreSettings {
  /** Milliseconds without a heartbeat after which a process counts as gone. Default 10,000. */
  lease?: number
  /** Milliseconds that callers wait for a store that is down or full. Default 60,000. */
  patience?: number
  /** Told of trouble that fails no call. By default, each is a process warning. */
  onWarning?: (warning: BelayWarning) => void
  /** For simulations, which stand in for the operating system. */
  processes?: Processes
}

/** An open store: an adapter, and what everything above the port shares. */
export interface Store extends StoreAdapter, Readonly<Required<Omit<StoreSettings, 'onWarning'>>>, AsyncDisposable {
  /** Random, and made with the store: tells what happened here from what was imported. */
  readonly id: string
  /** Aborts once the store has closed. */
  readonly signal: AbortSignal
  isClosing(): boolean
  withReserve<T>(work: () => Promise<T>): Promise<T>
  /** Repeats `attempt` while the store is down, locked or full, for up to `patience`, and warns that it waits. */
  retry<T>(attempt: () => Promise<T>, options?: RetryOptions): Promise<T>
  /** Runs `work` once, and treats each of its calls to the store as `retry` does. */
  retryEach<T>(work: () => Promise<T>, options?: RetryOptions): Promise<T>
  /** Reports trouble that fails no call. */
  readonly warn: Warn
  /**
   * Runs `cleanUp` at `close`, while the store still works: all side by side, and after them those that are `last`.
   * Returns a way to take it back.
   */
  onClose(cleanUp: () => unknown, options?: { last?: boolean }): () => void
}

/** `connect` is tried again while the store is down, until `patience` runs out or `signal` aborts. */
export async function wrapAdapter(
  connect: () => Promise<StoreAdapter>,
  settings: StoreSettings & Pick<RetryOptions, 'signal'>,
): Promise<Store> {
  const { lease = 10_000, patience = 60_000, processes = systemProcesses, signal } = settings
  const warn = warner(settings.onWarning)
  const retries = new Retries(patience, warn)
  const adapter = await retries.retry(connect, { signal })
  const cleanUps = { first: new Set<() => unknown>(), last: new Set<() => unknown>() }
  const closed = new AbortController()
  let closing: Promise<void> | undefined

  async function closeOnce() {
    retries.isClosing = true
    // One failing clean-up must not skip the others; what it leaves is what a crash would.
    for (const stage of [cleanUps.first, cleanUps.last])
      await Promise.allSettled([...stage].map(async (cleanUp) => cleanUp()))
    closed.abort()
    await adapter.close()
  }
  const close = () => (closing ??= closeOnce())

  try {
    const { location, folders } = adapter
    return {
      ...retryingPorts(adapter, retries),
      location,
      folders,
      id: await retries.retry(() => identify(adapter), { signal }),
      lease,
      patience,
      processes,
      signal: closed.signal,
      isClosing: () => retries.isClosing,
      warn,
      retry: retries.retry,
      retryEach: retries.retryEach,
      withReserve: (work) => adapter.withReserve?.(work) ?? work(),
      onClose(cleanUp, options) {
        const among = cleanUps[options?.last ? 'last' : 'first'].add(cleanUp)
        return () => among.delete(cleanUp)
      },
      close,
      [Symbol.asyncDispose]: close,
    }
  } catch (error) {
    await close()
    throw error
  }
}

async function identify(adapter: StoreAdapter): Promise<string> {
  const found = (await readRecord<{ id: string; format: number }>(adapter, 'store'))?.value
  if (!found) {
    await writeRecord(adapter, 'store', { id: randomUUID(), format: STORE_FORMAT }, 0)
    return identify(adapter)
  }
  if (found.format > STORE_FORMAT) throw newerFormat(`The store at ${adapter.location}`, found.format, STORE_FORMAT)
  return found.id
}

export function checkStore(store: Store): void {
  if (typeof store?.onClose === 'function') return
  throw new UsageError(
    'invalid_argument',
    'This call needs an open store. Pass the result of await openStore(location).',
  )
}

/** Runs work that frees room. It waits for a store that is down, and not for one that is full. */
export const makingRoom = <T>(store: Store, work: () => Promise<T>): Promise<T> =>
  store.withReserve(() => store.retryEach(work, { unlessFull: true }))

export const storeNotFound = (location: string) =>
  new StoreError('store_not_found', `There is no store at ${location}. Check the location.`)

export const newerFormat = (what: string, found: number, known: number) =>
  new StoreError('newer_format', `${what} has format ${found}, and this Belay reads up to ${known}. Upgrade Belay.`)

/** Makes one of something for each open store, when it is first asked for. */
export function perStore<T>(make: (store: Store) => T): (store: Store) => T {
  const made = new WeakMap<Store, T>()
  return (store) => {
    if (!made.has(store)) {
      checkStore(store)
      made.set(store, make(store))
    }
    return made.get(store) as T
  }
}
