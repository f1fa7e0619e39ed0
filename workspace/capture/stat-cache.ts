import { hasKind } from '../../errors.js'
import { segmentOf } from '../../store-adapters/records.js'
import type { Store } from '../../store-adapters/store.js'
import { readCached, removeCached, writeCached } from '../content/local-cache.js'
import { readRoot } from '../content/trees.js'
import type { SnapshotRef } from '../format/pages.js'
import { pacedEach } from '../pacing.js'
import { everyEntry, loadTree, type Seen } from '../seen.js'

// The file holds only a ref and the stamps. Names and ids come from the store, so it cannot vouch for anything else.

export interface StatCacheLabel {
  readonly root: string
  readonly ref: SnapshotRef
  readonly signature: string
}

/** A folder, and the options that decide what its stamps mean. */
export type StatCacheKey = { readonly root: string; readonly personal: boolean; readonly gitignore: boolean }

const nameOf = ({ root, personal, gitignore }: StatCacheKey) =>
  `stat-${segmentOf(JSON.stringify([root, personal, gitignore]))}`

/** A smaller tree is read again about as fast as its cache is. */
const WORTH_BYTES = 512 * 1024
const ENTRY_BYTES = 8 * 1024

export async function saveStatCache(store: Store, key: StatCacheKey, tree: Seen, signature: string): Promise<void> {
  const stamps = new Float64Array(tree.size + 1)
  let [count, bytes] = [0, 0]
  await pacedEach(everyEntry(tree), ({ entry }) => {
    stamps[count++] = entry.stamp
    bytes += ENTRY_BYTES + entry.size
  })
  if (bytes < WORTH_BYTES) return
  const label: StatCacheLabel = { root: key.root, ref: tree.id, signature }
  await writeCached(store, nameOf(key), label, new Uint8Array(stamps.buffer))
}

export async function loadStatCache(
  store: Store,
  key: StatCacheKey,
  ruleNames: readonly string[],
): Promise<{ tree: Seen; signature: string } | undefined> {
  const cached = await readCached<StatCacheLabel>(store, nameOf(key))
  if (!cached) return undefined
  const { label, body } = cached
  try {
    const tree = await loadTree(store, await readRoot(store, label.ref), ruleNames)
    await pacedEach(everyEntry(tree), ({ entry }) => (entry.stamp = body.take(8).readDoubleLE()))
    return { tree, signature: label.signature }
  } catch (error) {
    if (hasKind(error, 'snapshot_not_found', 'invalid_ref', 'damaged')) return undefined
    throw error
  }
}

export const removeStatCache = (store: Store, key: StatCacheKey) => removeCached(store, nameOf(key))
