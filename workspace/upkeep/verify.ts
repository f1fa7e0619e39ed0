import { groupInto, inLanes } from '../../async/iterables.js'
import type { Store } from '../../store-adapters/store.js'
import { catalogOf, PACKS, readPackRecord } from '../content/catalog.js'
import { noteUnreadable, unlessUnwritable } from '../content/objects.js'
import type { Place } from '../content/pack-index.js'
import { errorFor } from '../content/protect.js'
import { Reachability, type Reached } from '../content/reachability.js'
import { checkRef } from '../content/trees.js'
import { runnerFor } from '../disk/pool.js'
import { compact } from '../format/bytes.js'
import { type SnapshotRef, totalSize } from '../format/pages.js'
import { pacedEach } from '../pacing.js'
import { objectsOf, takeInventory } from './inventory.js'

export interface ContentProblem {
  readonly kind: 'snapshot_not_found' | 'damaged'
  readonly ref: SnapshotRef
  /** Up to 1,000 of the paths whose content is lost. A folder stands for all that is in it, and `''` for the whole. */
  readonly paths: string[]
  readonly message: string
}

const BYTES_PER_MS = 300_000

/** Those of these copies in one pack that are damaged. It reads the pack from the store, bypassing every cache. */
async function badPlacesIn(store: Store, pack: string, places: readonly Place[]): Promise<Place[]> {
  const record = await store.records.get(PACKS + pack)
  const listed = record && (await readPackRecord(store, record))
  const bytes = listed?.table && (places[0]?.frame.inline ? record?.value : await store.blobs.get(PACKS + pack))
  if (!bytes) return [...places]
  const frames = new Map<number, Place[]>()
  for (const place of places) groupInto(frames, place.frame.offset, place)
  const run = runnerFor(totalSize(places) / BYTES_PER_MS)
  const bad: Place[] = []
  for (const inFrame of frames.values()) {
    const { offset, length, size } = (inFrame[0] as Place).frame
    const stored = compact(bytes.subarray(offset, offset + length))
    const pieces = inFrame.map(({ id, offset, size }) => ({ id, offset, size }))
    const results = await run('unpack', { frame: { stored, size }, pieces })
    bad.push(...inFrame.filter((_, i) => !results[i]))
  }
  return bad
}

/** Reads back all that these snapshots need. What it finds damaged is stored again by the next capture that has it. */
export async function verifyContent(store: Store, snapshots: Iterable<SnapshotRef>): Promise<ContentProblem[]> {
  const catalog = catalogOf(store)
  const refs = new Set(snapshots)
  refs.forEach(checkRef)
  await catalog.refresh()
  const unproven = new Set<string>()
  const isListed = ({ id, size, isPage }: Reached) => isPage || catalog.places(id).some((place) => place.size === size)
  const faults = await new Reachability(store, (object) => unproven.add(object.id) && isListed(object)).faultsIn(refs)
  // A lost page hides which objects it needed. Check them all, so that a repairing capture reuses no damaged one.
  if (faults.some(({ hidesMore }) => hidesMore)) {
    for (const pack of (await takeInventory(store, { dryRun: true })).packs)
      await pacedEach(objectsOf(pack), ({ id }) => unproven.add(id))
  }

  // Repeat until no pack is untried, because gc may move objects meanwhile.
  for (const tried = new Set<string>(); ; ) {
    const packs = new Map<string, Place[]>()
    await pacedEach(unproven, (id) => {
      for (const place of catalog.places(id))
        if (!tried.has(place.frame.pack)) groupInto(packs, place.frame.pack, place)
    })
    if (packs.size === 0) break
    const bad = new Set<Place>()
    await inLanes(packs, 8, async ([pack, places]) => {
      tried.add(pack)
      for (const place of await badPlacesIn(store, pack, places)) bad.add(place)
      for (const place of places) if (!bad.has(place)) unproven.delete(place.id)
    })
    await noteUnreadable(store, [...bad])
  }

  if (faults.length === 0 && unproven.size === 0) return []

  const isThere = (object: Reached) => !unproven.has(object.id) && isListed(object)
  const problems: ContentProblem[] = []
  for (const fault of await new Reachability(store, isThere).faultsIn(refs)) {
    const { kind, message } = await errorFor(store, fault)
    problems.push({ kind: kind as ContentProblem['kind'], ref: fault.ref, paths: fault.paths, message })
  }
  if (problems.length === 0) return problems
  // If a pack's record is what was lost, other processes still list it. This makes them read the records again.
  await catalog.announce(({ generation }) => ({ generation: generation + 1 })).catch(unlessUnwritable)
  return problems
}
