import { join } from 'node:path'
import { checkOptions, is, type Rules } from '../options.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import type { Skipped } from './boundary.js'
import { treesOf } from './capture/stored.js'
import { holdSnapshot } from './content/protect.js'
import { checkFolderArgument, realFolder } from './disk/folders.js'
import { Folder, type FolderOptions } from './folder.js'
import type { SnapshotRef } from './format/pages.js'
import { standalone } from './git/standalone.js'
import { keepSnapshot, rememberCapture } from './kept.js'
import type { ProgressOptions } from './seen.js'

export interface SnapshotOptions extends ProgressOptions, Pick<FolderOptions, 'gitignore'> {
  /** With false, it is safe from gc only until the store closes, and after that for as long as a session needs it. */
  readonly keep?: boolean | undefined
  /** Told of each entry that is left out although no rule excludes it. */
  readonly onSkipped?: ((skipped: Skipped) => void) | undefined
  /** Told of each file that kept changing while it was read, so that its stored bytes may be a mixture. */
  readonly onTorn?: ((path: string) => void) | undefined
  /** Told if the folder lies at `path` below the `top` of a repository, so that git will not work in a copy of it. */
  readonly onSubfolder?: ((where: { top: string; path: string }) => void) | undefined
}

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
  const folder = new Folder(store, source, { gitignore })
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
