import type { BelayError } from '../../errors.js'
import { checkStore, type Store } from '../../store-adapters/store.js'
import type { SnapshotRef } from '../format/pages.js'
import { catalogOf } from './catalog.js'
import { GcLease } from './gc-lease.js'
import { PackWriter } from './pack-writer.js'
import { type Fault, ignoreDamage, Reachability, type Reached } from './reachability.js'
import { checkRef, damagedAt, findRoot, snapshotNotFound } from './trees.js'

/** The epoch in which the snapshots were whole and pinned, or else the first snapshot that is not whole. */
type Protection = { epoch: number; fault?: undefined } | { fault: Fault; wasCollected: boolean }

function isCollected(store: Store, ref: SnapshotRef): boolean {
  const catalog = catalogOf(store)
  return catalog.places(ref).every(({ frame }) => catalog.condemned.has(frame.pack))
}

/**
 * Makes snapshots safe from gc while the lease lasts. A writer pins and then reads the notices; gc writes the notices
 * and then reads the pins. So either gc keeps a snapshot, or the writer sees what is condemned and copies it. `since`
 * is an epoch in which they were whole: if it is still the current one, they are not checked again.
 */
export async function protect(gcLease: GcLease, refs: readonly SnapshotRef[], since?: number): Promise<Protection> {
  const { store } = gcLease
  const catalog = catalogOf(store)
  await gcLease.pin(refs)
  const [isLeased, stored] = await Promise.all([gcLease.confirm(), catalog.storedEpoch()])
  const isKnownWhole = stored === since || (stored === catalog.epoch && refs.every((ref) => catalog.whole.has(ref)))
  if (isLeased && isKnownWhole) return { epoch: stored }

  await catalog.refresh()
  const epoch = catalog.epoch as number
  // Judged now, because the copying below may save a snapshot's top when gc has already freed the rest.
  const collected = refs.filter((ref) => isCollected(store, ref))
  const doubtful = new Map<string, Reached>()
  const noteDoubt = (object: Reached) => {
    if (!catalog.has(object.id)) doubtful.set(object.id, object)
  }
  const reach = Reachability.visiting(store, noteDoubt, catalog.whole)
  let [fault] = await reach.faultsIn(refs)
  if (!fault && doubtful.size > 0) {
    const writer = new PackWriter(gcLease)
    const lost = new Set((await writer.copy([...doubtful.values()]).finally(writer.settled)).map(({ id }) => id))
    await writer.finish()
    if (lost.size > 0) [fault] = await new Reachability(store, ({ id }) => !lost.has(id)).faultsIn(refs)
  }
  if (fault) return { fault, wasCollected: collected.includes(fault.ref) }
  catalog.rememberWhole(epoch, reach.wholeFolders())
  return { epoch }
}

/** Why a snapshot that should be in the store is not whole. */
export async function errorFor(store: Store, { ref, paths }: Fault): Promise<BelayError> {
  const isNoFolder = await findRoot(store, ref).then((root) => !root, ignoreDamage)
  return isCollected(store, ref) || isNoFolder ? snapshotNotFound(ref) : damagedAt(paths, { ref })
}

/** Like `protect`, for snapshots that should be in the store already. Resolves to the epoch. */
export async function protectStored(gcLease: GcLease, refs: readonly SnapshotRef[]): Promise<number> {
  refs.forEach(checkRef)
  const protection = await protect(gcLease, refs)
  if (!protection.fault) return protection.epoch
  const { fault, wasCollected } = protection
  throw wasCollected ? snapshotNotFound(fault.ref) : await errorFor(gcLease.store, fault)
}

export interface SnapshotHold extends AsyncDisposable {
  release(): Promise<void>
}

/** Keeps a snapshot, or several, from gc until `release`, or until this process ends. */
export async function holdSnapshot(store: Store, refs: SnapshotRef | readonly SnapshotRef[]): Promise<SnapshotHold> {
  checkStore(store)
  const gcLease = new GcLease(store)
  const release = () => gcLease.release()
  try {
    await store.retryEach(() => protectStored(gcLease, [refs].flat()))
  } catch (error) {
    await release()
    throw error
  }
  return { release, [Symbol.asyncDispose]: release }
}
