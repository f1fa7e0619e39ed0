import { segmentOf } from '../../store-adapters/records.js'
import type { Store } from '../../store-adapters/store.js'
import { readCached, removeCached, writeCached } from '../content/local-cache.js'
import { type Consulted, digestOf } from '../git/disk.js'
import { pacedEach } from '../pacing.js'
import { everyEntry, type Seen } from '../seen.js'
import type { Source } from './source.js'
import { type Captured, findCaptured } from './stored.js'

// The stat cache lets a later process skip unchanged files. Its file holds only a capture's id and the entries' stamps.
// The tree itself comes from the store, so the cache can never name content that the store lacks.

export interface StatCacheLabel extends Captured {
  readonly root: string
  readonly signature: string
  readonly digests?: [folder: string, digest: string][]
}

/** A folder as it was captured, and the signature of the boundary that it was captured within. */
export interface StatCache extends Captured {
  readonly tree: Seen
  readonly signature: string
  readonly consulted?: Consulted | undefined
}

/** A folder, and the options that decide what its stamps mean. */
export type StatCacheKey = { readonly root: string; readonly personal: boolean; readonly gitignore: boolean }

const nameOf = ({ root, personal, gitignore }: StatCacheKey) =>
  `stat-${segmentOf(JSON.stringify([root, personal, gitignore]))}`

/** A smaller tree is read again about as fast as its cache is. */
const WORTH_BYTES = 512 * 1024
const ENTRY_BYTES = 8 * 1024

export async function saveStatCache(store: Store, key: StatCacheKey, cache: StatCache): Promise<void> {
  const { tree, ref, capture, signature, consulted = [] } = cache
  const stamps = new Float64Array(tree.size + 1)
  let [count, bytes] = [0, 0]
  await pacedEach(everyEntry(tree), ({ entry }) => {
    stamps[count++] = entry.stamp
    bytes += ENTRY_BYTES + entry.size
  })
  if (bytes < WORTH_BYTES) return
  const digests = Array.from(consulted, ([folder, repository]): [string, string] => [folder, digestOf(repository)])
  const label: StatCacheLabel = { root: key.root, ref, capture, signature, digests }
  await writeCached(store, nameOf(key), label, new Uint8Array(stamps.buffer))
}

export async function loadStatCache(
  store: Store,
  key: StatCacheKey,
  source: Source,
  ruleNames: readonly string[],
): Promise<StatCache | undefined> {
  const cached = await readCached<StatCacheLabel>(store, nameOf(key))
  const found = cached && (await findCaptured(store, cached.label, ruleNames))
  // The files were searched for the source's paths, and its links were stored with them.
  if (!found || found.source.paths.join('\0') !== source.paths.join('\0')) return undefined
  await pacedEach(everyEntry(found.tree), ({ entry }) => (entry.stamp = cached.body.take(8).readDoubleLE()))
  const { ref, capture, signature, digests } = cached.label
  return { tree: found.tree, ref, capture, signature, consulted: new Map(digests) }
}

export const removeStatCache = (store: Store, key: StatCacheKey) => removeCached(store, nameOf(key))
