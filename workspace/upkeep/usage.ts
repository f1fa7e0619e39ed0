import type { Store } from '../../store-adapters/store.js'
import { Reachability } from '../content/reachability.js'
import type { SnapshotRef } from '../format/pages.js'
import { pacedEach } from '../pacing.js'
import { objectsOf, takeInventory } from './inventory.js'

/** Something that keeps snapshots, such as a session. */
interface ContentOwner {
  readonly name: string
  readonly refs: Iterable<SnapshotRef>
}

/** Bytes as stored. Objects are compressed together, so each one's share is an estimate. */
interface ContentUsage {
  readonly totalBytes: number
  /** What only that owner needs, and so what removing it would free. */
  readonly ownBytes: ReadonlyMap<string, number>
  /** What several owners need. */
  readonly sharedBytes: number
  /** What no owner needs, and second copies. */
  readonly unusedBytes: number
}

const SHARED = Symbol('shared')

export async function contentUsage(
  store: Store,
  owners: AsyncIterable<ContentOwner> | Iterable<ContentOwner>,
): Promise<ContentUsage> {
  const ownBytes = new Map<string, number>()
  const ownerOf = new Map<string, string | typeof SHARED>()
  // Once two owners have reached a folder, all of it is shared, so later owners skip it.
  const sharedFolders = new Set<string>()
  for await (const { name, refs } of owners) {
    ownBytes.set(name, 0)
    const claim = ({ id }: { id: string }) => ownerOf.set(id, (ownerOf.get(id) ?? name) === name ? name : SHARED)
    const reach = Reachability.visiting(store, claim, sharedFolders)
    await reach.faultsIn(refs)
    for (const id of reach.wholeFolders()) if (ownerOf.get(id) === SHARED) sharedFolders.add(id)
  }

  const { packs, bytes: totalBytes } = await takeInventory(store, { dryRun: true })
  let sharedBytes = 0
  for (const pack of packs) {
    await pacedEach(objectsOf(pack), ({ id, bytes }) => {
      const owner = ownerOf.get(id)
      ownerOf.delete(id)
      if (owner === SHARED) sharedBytes += bytes
      else if (owner !== undefined) ownBytes.set(owner, (ownBytes.get(owner) ?? 0) + bytes)
    })
  }
  let unusedBytes = totalBytes - sharedBytes
  for (const [name, bytes] of ownBytes) {
    unusedBytes -= bytes
    ownBytes.set(name, Math.round(bytes))
  }
  return {
    totalBytes,
    ownBytes,
    sharedBytes: Math.round(sharedBytes),
    unusedBytes: Math.max(Math.round(unusedBytes), 0),
  }
}
