import type { Store } from '../../store-adapters/store.js'
import type { SnapshotRef } from '../format/pages.js'
import { type Catalog, catalogOf } from './catalog.js'
import { Hold } from './hold.js'
import { PackWriter } from './pack-writer.js'
import { pathsOf, Reach, type Reached } from './reach.js'
import { checkRef, damagedAt, findRoot, snapshotNotFound } from './trees.js'

/** An epoch in which a snapshot was whole and pinned, or else the paths that it lacks. */
export type Protection = { epoch: number; missing?: undefined } | { missing: string[] }

const MAX_WHOLE = 200_000

/** Saves later checks the walk through these folders. */
export function rememberWhole(catalog: Catalog, epoch: number | undefined, folders: Iterable<string>): void {
  if (catalog.epoch !== epoch) return
  if (catalog.whole.size > MAX_WHOLE) catalog.whole = new Set()
  for (const id of folders) catalog.whole.add(id)
}

/**
 * Makes a snapshot safe from gc while the hold lasts. A writer pins and then reads the notices; gc writes the notices
 * and then reads the pins. So either gc keeps the snapshot, or the writer sees what is condemned and copies it.
 * If the snapshot is known to have been whole in the epoch `since`, and that still stands, nothing needs a look.
 */
export async function protect(hold: Hold, ref: SnapshotRef, since?: number): Promise<Protection> {
  const { store } = hold
  const catalog = catalogOf(store)
  await hold.pin(ref)
  const [held, stored] = await Promise.all([hold.confirm(), catalog.storedEpoch()])
  if (held && (stored === since || (stored === catalog.epoch && catalog.whole.has(ref)))) return { epoch: stored }

  await catalog.refresh()
  const epoch = catalog.epoch as number
  const doubtful = new Map<string, Reached>()
  const reach = new Reach(store, (object) => catalog.has(object.id) || !!doubtful.set(object.id, object), catalog.whole)
  let gaps = await reach.gapsIn(ref)
  if (gaps.length === 0 && doubtful.size > 0) {
    const writer = new PackWriter(hold)
    const lost = new Set((await writer.copy([...doubtful.values()]).finally(writer.settled)).map(({ id }) => id))
    await writer.finish()
    if (lost.size > 0) gaps = await new Reach(store, ({ id }) => !lost.has(id)).gapsIn(ref)
  }
  if (gaps.length > 0) return { missing: pathsOf(gaps) }
  rememberWhole(catalog, epoch, reach.folders)
  return { epoch }
}

/** The same for a snapshot that should be in the store already. Resolves to the epoch. */
export async function protectStored(hold: Hold, ref: SnapshotRef): Promise<number> {
  checkRef(ref)
  const catalog = catalogOf(hold.store)
  const protection = await protect(hold, ref)
  if (!protection.missing) return protection.epoch
  const wasCollected = catalog.places(ref).every(({ frame }) => catalog.condemned.has(frame.pack))
  throw wasCollected || !(await findRoot(hold.store, ref)) ? snapshotNotFound(ref) : damagedAt(protection.missing)
}

export interface SnapshotHold extends AsyncDisposable {
  release(): Promise<void>
}

/** Keeps a snapshot from gc until `release`, or until the store closes or this process ends. */
export async function holdSnapshot(store: Store, ref: SnapshotRef): Promise<SnapshotHold> {
  const hold = new Hold(store)
  const release = () => hold.release()
  try {
    await protectStored(hold, ref)
  } catch (error) {
    await release()
    throw error
  }
  return { release, [Symbol.asyncDispose]: release }
}
