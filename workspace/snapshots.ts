import { checkOptions, SnapshotError } from '../errors.js'
import { listRecords, readRecord, writeRecord } from '../store-adapters/records.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { checkFolderArgument } from './boundary.js'
import { holdSnapshot } from './content/protect.js'
import { checkRef } from './content/trees.js'
import { type CaptureOptions, type FolderOptions, openFolder } from './folder.js'
import type { SnapshotRef } from './format/pages.js'

const KEPT = 'snapshots/'

/** A snapshot that gc keeps until it is removed. */
export interface KeptSnapshot {
  readonly ref: SnapshotRef
  /** When it was last captured, in milliseconds since the epoch. */
  readonly at: number
  /** The folder that it was captured from. */
  readonly source: string
  /** Set on the two snapshots that `applyChanges` keeps for its undo. They hold only the paths that it changed. */
  readonly undo?: boolean
  /** The refs that an undo can lead to from this one. */
  readonly undoesTo?: readonly SnapshotRef[] | undefined
}

export interface SnapshotOptions extends Omit<CaptureOptions, 'paths'>, Pick<FolderOptions, 'gitignore'> {
  /** With false, it is safe from gc only until the store closes, and after that for as long as a session needs it. */
  readonly keep?: boolean | undefined
}

/** The snapshot must be held until this resolves. */
async function keepSnapshot(store: Store, kept: Omit<KeptSnapshot, 'at'>): Promise<void> {
  await writeRecord(store, KEPT + kept.ref, { ...kept, at: Date.now() })
}

const findKept = async (store: Store, ref: SnapshotRef) => (await readRecord<KeptSnapshot>(store, KEPT + ref))?.value

/** Keeps one end of an undo: the later one, if the `earlier` is given. One that a person keeps too stays theirs. */
export async function keepForUndo(store: Store, ref: SnapshotRef, source: string, earlier?: SnapshotRef) {
  const kept: Omit<KeptSnapshot, 'at'> = (await findKept(store, ref)) ?? { ref, source, undo: true }
  await keepSnapshot(store, earlier ? { ...kept, undoesTo: [...new Set(kept.undoesTo).add(earlier)] } : kept)
}

export const isUndo = async (store: Store, from: SnapshotRef, to: SnapshotRef) =>
  !!(await findKept(store, from))?.undoesTo?.includes(to)

/** Captures a folder, and keeps the snapshot until `removeSnapshot`. */
export async function snapshot(store: Store, dir: string, given: SnapshotOptions = {}): Promise<SnapshotRef> {
  checkStore(store)
  const { gitignore, keep = true, ...options } = checkOptions(given)
  const source = checkFolderArgument(dir)
  const folder = openFolder(store, source, { gitignore })
  try {
    const ref = await folder.capture(options)
    if (keep) await keepSnapshot(store, { ref, source })
    else await holdSnapshot(store, ref).then((held) => store.onClose(() => held.release(), { last: true }))
    return ref
  } finally {
    await folder.close()
  }
}

/** The kept snapshots, newest first. */
export async function listSnapshots(store: Store): Promise<KeptSnapshot[]> {
  checkStore(store)
  return (await listRecords<KeptSnapshot>(store, KEPT)).map(({ value }) => value).reverse()
}

/** Stops keeping a snapshot. The next gc frees what nothing else needs. */
export async function removeSnapshot(store: Store, ref: SnapshotRef): Promise<void> {
  checkStore(store)
  checkRef(ref)
  if (!(await store.records.get(KEPT + ref))) {
    throw new SnapshotError(
      'snapshot_not_found',
      `This store keeps no snapshot ${ref}. A session's checkpoints go when the session is removed.`,
    )
  }
  await store.records.remove(KEPT + ref)
}
