import { join } from 'node:path'
import { SnapshotError } from '../errors.js'
import { checkOptions, is, type Rules } from '../options.js'
import { listRecords } from '../store-adapters/records.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { checkFolderArgument, realFolder } from './boundary.js'
import { CapturedFolder, type CaptureOptions, type FolderOptions } from './capture/folder.js'
import { standalone } from './capture/standalone.js'
import { treesOf } from './capture/stored.js'
import { holdSnapshot } from './content/protect.js'
import { checkRef } from './content/trees.js'
import type { SnapshotRef } from './format/pages.js'
import { findKept, isKept, KEPT, type KeptSnapshot, keepSnapshot, rememberCapture } from './kept.js'

export interface SnapshotOptions extends Omit<CaptureOptions, 'paths' | 'kept'>, Pick<FolderOptions, 'gitignore'> {
  /** With false, it is safe from gc only until the store closes, and after that for as long as a session needs it. */
  readonly keep?: boolean | undefined
  /** Told of each file that kept changing while it was read, so that its stored bytes may be a mixture. */
  readonly onTorn?: ((path: string) => void) | undefined
  /** Told if the folder lies at `path` below the `top` of a repository, so that git will not work in a copy of it. */
  readonly onSubfolder?: ((where: { top: string; path: string }) => void) | undefined
}

/** Keeps one end of an undo: the later one, if the `earlier` is given. One that a person keeps too stays theirs. */
export async function keepForUndo(store: Store, ref: SnapshotRef, source: string, earlier?: SnapshotRef) {
  const kept: Omit<KeptSnapshot, 'at'> = (await findKept(store, ref)) ?? { ref, source, undo: true }
  await keepSnapshot(store, earlier ? { ...kept, undoesTo: [...new Set(kept.undoesTo).add(earlier)] } : kept)
}

export const isUndo = async (store: Store, from: SnapshotRef, to: SnapshotRef) =>
  !!(await findKept(store, from))?.undoesTo?.includes(to)

const OPTIONS: Rules<SnapshotOptions> = {
  gitignore: is.boolean,
  keep: is.boolean,
  signal: is.signal,
  onProgress: is.function,
  onSkipped: is.function,
  onTorn: is.function,
  onSubfolder: is.function,
}

/** Captures a folder, and keeps the snapshot until `removeSnapshot`. */
export async function snapshot(store: Store, dir: string, given: SnapshotOptions = {}): Promise<SnapshotRef> {
  checkStore(store)
  const { signal } = checkOptions('snapshot', given, OPTIONS)
  return store.retryEach(() => takeSnapshot(store, checkFolderArgument(dir), given), { signal })
}

async function takeSnapshot(store: Store, source: string, given: SnapshotOptions): Promise<SnapshotRef> {
  const { gitignore, keep = true, onTorn, onSkipped, onSubfolder, ...options } = given
  const folder = new CapturedFolder(store, source, { gitignore })
  try {
    await folder.capture(options)
    const { tornFiles, skipped, ...captured } = await standalone(folder, options)
    if (keep) await keepSnapshot(store, { ...captured, source })
    else
      await holdSnapshot(store, treesOf(captured)).then((held) => store.onClose(() => held.release(), { last: true }))
    rememberCapture(store, captured, 'asked')
    const names = folder.outer?.above.map(({ next }) => next) ?? []
    if (names.length > 0)
      onSubfolder?.({ top: join(realFolder(source), ...names.map(() => '..')), path: join(...names) })
    for (const each of skipped) onSkipped?.(each)
    for (const path of tornFiles) onTorn?.(path)
    return captured.ref
  } finally {
    await folder.close()
  }
}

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
