import { randomUUID } from 'node:crypto'
import { mkdirSync, rmdirSync, statSync } from 'node:fs'
import { chmod, lstat as lstatAsync, readdir, rename, rm } from 'node:fs/promises'
import { resolve } from 'node:path'
import { hasCode, SnapshotError, UsageError } from '../../errors.js'
import { nameFromBytes, native, quotePath, reasonOf } from '../format/names.js'
import { listNames, lstat, realPath, unlessGone } from './reading.js'
import { unwritable } from './writing.js'

// Whole folders on disk: finding, making, recognizing and removing them.

export function checkFolderArgument(dir: string): string {
  if (typeof dir === 'string' && dir && !dir.includes('\0')) return resolve(dir)
  throw new UsageError('invalid_argument', `${JSON.stringify(dir)} is not the path of a folder.`)
}

export function findFolder(dir: string): string | undefined {
  const root = realPath(dir)
  return root && unlessGone(root, lstat)?.isDirectory() ? root : undefined
}

export const folderNotFound = (dir: string) =>
  new SnapshotError('folder_not_found', `There is no folder at ${JSON.stringify(dir)}. Check the path.`)

export function realFolder(dir: string): string {
  const root = findFolder(dir)
  if (!root) throw folderNotFound(dir)
  return root
}

export const folderNotEmpty = (dir: string) =>
  new SnapshotError('folder_not_empty', `${JSON.stringify(dir)} is not an empty folder. Name an empty or a new one.`)

/** A folder's real path, and the outermost folder that had to be made for it. */
export function ensureFolder(dir: string): { root: string; made: string | undefined } {
  let made: string | undefined
  try {
    made = mkdirSync(dir, { recursive: true })
  } catch (cause) {
    throw hasCode(cause, 'EEXIST') ? folderNotEmpty(dir) : unwritable(dir, cause)
  }
  return { root: realFolder(dir), made }
}

/**
 * A folder's inode and birth time, which tell it from any other that has the same path later, or on another machine.
 * Undefined if there is no folder at that path.
 */
export function identityOf(path: string): string | undefined {
  try {
    const stats = statSync(path, { bigint: true })
    return stats.isDirectory() ? `${stats.ino}-${stats.birthtimeNs}` : undefined
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ENOTDIR')) return undefined
    throw error
  }
}

/** Whether the very folder that was recorded is on this machine. */
export const isHere = ({ root, identity }: { root: string; identity: string }) => identityOf(root) === identity

export const isEmpty = (dir: string) => !unlessGone(dir, listNames)?.length

export function removeIfEmpty(dir: string): void {
  try {
    rmdirSync(dir)
  } catch (error) {
    if (!hasCode(error, 'ENOENT', 'ENOTEMPTY', 'EEXIST', 'ENOTDIR')) throw error
  }
}

/** Characters below the root. With one more name, this is well within any system's longest path. */
const MAX_NESTING = 128

/**
 * Clears the two things that stop `rm`: folders that forbid changes, and paths that are too long for the system.
 * Only folders get a new mode, since a file may be a hard link to one that others use.
 */
async function makeRemovable(root: string, folder: string): Promise<void> {
  await chmod(native(folder), 0o700)
  const place = folder.length - root.length > MAX_NESTING ? `${root}/${randomUUID()}` : folder
  if (place !== folder) await rename(native(folder), native(place))
  const entries = await readdir(native(place), { encoding: 'latin1', withFileTypes: true })
  const inner = entries.filter((entry) => entry.isDirectory()).map(({ name }) => Buffer.from(name, 'latin1'))
  await Promise.allSettled(inner.map((name) => makeRemovable(root, `${place}/${nameFromBytes(name)}`)))
}

/** Removes a folder of Belay's own with all that is in it, saved or not, read-only or not. Links are not followed. */
export async function removeTree(root: string): Promise<void> {
  // Whatever cannot be prepared and still matters makes the removal fail, with the better message.
  await lstatAsync(native(root))
    .then((stats) => (stats.isDirectory() ? makeRemovable(root, root) : undefined))
    .catch(() => {})
  await rm(native(root), { recursive: true, force: true, maxRetries: 3 }).catch((cause: unknown) => {
    const message = `Could not remove ${quotePath(root)} (${reasonOf(cause)}). Remove it by hand.`
    throw new SnapshotError('write_failed', message, { cause })
  })
}
