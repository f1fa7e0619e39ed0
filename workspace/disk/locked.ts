import { chmodSync } from 'node:fs'
import { SnapshotError } from '../../errors.js'
import { childPath, listPaths, native, pathsOf } from '../format/names.js'
import type { Entry } from '../format/pages.js'
import { listNames, lstat, unlessGone } from './reading.js'

// An entry is "locked" if its mode keeps its owner from reading it. In its own folders, Belay unlocks those.

const NEEDED = { file: 0o400, folder: 0o500, link: 0 }

export const isLocked = ({ type, mode }: Entry): boolean => (mode & NEEDED[type]) !== NEEDED[type]
export const unlockedMode = ({ type, mode }: Entry): number => mode | NEEDED[type]

/** An entry that has gone, or is another user's, is left to fail where it is read. */
export function tryChmod(path: string, mode: number): void {
  try {
    chmodSync(native(path), mode)
  } catch {}
}

/** Makes the top of Belay's own folder readable for good, as no snapshot has its mode. Checks that any other is. */
export function enterTop(root: string, isOwn: boolean): void {
  if (((unlessGone(root, lstat)?.mode ?? 0) & 0o700) === 0o700) return
  if (isOwn) tryChmod(root, 0o700)
  else unlessGone(`${root}/.`, listNames)
}

/** Refuses to write locked entries into a user's folder: Belay could not read them back to sync or undo them. */
export function refuseToLock(edits: readonly { path: string; after: Entry | undefined }[]): void {
  const paths = pathsOf(edits.filter(({ after }) => after && isLocked(after)))
  if (paths.length === 0 || process.geteuid?.() === 0) return
  throw new SnapshotError(
    'write_failed',
    `${listPaths(paths)} would be unreadable to you, so nothing was written. ` +
      'Run "chmod u+rX" on that in the session that the files come from, and use its new files.',
  )
}

/** Each folder comes before what is in it. */
type Locked = readonly { readonly path: string; readonly entry: Entry }[]

export function unlock(root: string, locked: Locked): void {
  for (const { path, entry } of locked) tryChmod(childPath(root, path), unlockedMode(entry))
}

export function whileUnlocked<T>(root: string, locked: Locked, work: () => Promise<T>): Promise<T> {
  unlock(root, locked)
  return work().finally(() => {
    for (const { path, entry } of locked.toReversed()) tryChmod(childPath(root, path), entry.mode)
  })
}
