import { Lru } from '../async/lru.js'
import { SnapshotError } from '../errors.js'
import { hasFields, listRecords, readRecord, writeRecord } from '../store-adapters/records.js'
import { checkStore, perStore, type Store } from '../store-adapters/store.js'
import type { Captured, CaptureId } from './capture/stored.js'
import { checkRef, findRoot } from './content/trees.js'
import type { SnapshotRef } from './format/pages.js'

// Kept snapshots are records that protect a ref from gc. They also tell which capture goes with a ref.

export const KEPT = 'snapshots/'

/** A snapshot that gc keeps until it is removed, with its latest capture. */
export interface KeptSnapshot extends Captured {
  /** When it was last captured, in milliseconds since the epoch. */
  readonly at: number
  /** The folder that it was captured from. */
  readonly source: string
  /** Set on the two snapshots that `applyChanges` keeps for its undo. They hold only the paths that it changed. */
  readonly undo?: boolean
  /** The refs that an undo can lead to from this one. */
  readonly undoesTo?: readonly SnapshotRef[] | undefined
}

export const isKept = (value: unknown): value is KeptSnapshot =>
  hasFields(value, { ref: 'string', at: 'number', source: 'string' })

/** The caller's gc lease must pin the snapshot until this resolves. */
export async function keepSnapshot(store: Store, kept: Omit<KeptSnapshot, 'at'>): Promise<void> {
  await writeRecord(store, KEPT + kept.ref, { ...kept, at: Date.now() })
}

export const findKept = async (store: Store, ref: SnapshotRef) => (await readRecord(store, KEPT + ref, isKept))?.value

/** The kept snapshots, newest first. */
export async function listSnapshots(store: Store): Promise<KeptSnapshot[]> {
  checkStore(store)
  return (await listRecords(store, KEPT, isKept)).map(({ value }) => value).reverse()
}

/** Stops keeping a snapshot. The next gc frees what nothing else needs. */
export async function removeSnapshot(store: Store, ref: SnapshotRef): Promise<void> {
  checkStore(store)
  checkRef(ref)
  if (!(await store.retry(() => store.records.get(KEPT + ref)))) {
    throw new SnapshotError(
      'snapshot_not_found',
      `This store keeps no snapshot ${ref}. A session's checkpoints go when the session is removed.`,
    )
  }
  await store.retry(() => store.records.remove(KEPT + ref), { unlessFull: true })
}

/** Keeps a snapshot from before or after an apply. One that the user keeps already is not marked as an undo. */
export async function keepForUndo(store: Store, ref: SnapshotRef, source: string, earlier?: SnapshotRef) {
  const kept: Omit<KeptSnapshot, 'at'> = (await findKept(store, ref)) ?? { ref, source, undo: true }
  await keepSnapshot(store, earlier ? { ...kept, undoesTo: [...new Set(kept.undoesTo).add(earlier)] } : kept)
}

export const isUndo = async (store: Store, from: SnapshotRef, to: SnapshotRef) =>
  !!(await findKept(store, from))?.undoesTo?.includes(to)

const REMEMBERED = 20_000
const ownCaptures = perStore(() => ({
  asked: new Lru<CaptureId>(REMEMBERED),
  incidental: new Lru<CaptureId>(REMEMBERED),
}))

/** Notes a ref's capture. One that a user `asked` for outranks an `incidental` one, such as a checkpoint's. */
export function rememberCapture(store: Store, { ref, capture }: Captured, why: 'asked' | 'incidental'): void {
  if (capture !== undefined) ownCaptures(store)[why].set(ref, capture)
}

/** The capture to use for a ref that is given without one: this process's own, or else the kept snapshot's. */
export async function captureOf(store: Store, ref: SnapshotRef): Promise<CaptureId | undefined> {
  checkRef(ref)
  const { asked, incidental } = ownCaptures(store)
  const ifStored = async (capture: CaptureId | undefined) =>
    capture ? (await findRoot(store, capture))?.id : undefined
  return (
    (await ifStored(asked.get(ref))) ??
    (await ifStored((await findKept(store, ref))?.capture)) ??
    ifStored(incidental.get(ref))
  )
}
