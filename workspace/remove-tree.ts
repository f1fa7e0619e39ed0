import { randomUUID } from 'node:crypto'
import { chmod, lstat, readdir, rename, rm } from 'node:fs/promises'
import { SnapshotError } from '../errors.js'
import { nameFromBytes, native, quotePath, reasonOf } from './format/names.js'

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
  await lstat(native(root))
    .then((stats) => (stats.isDirectory() ? makeRemovable(root, root) : undefined))
    .catch(() => {})
  await rm(native(root), { recursive: true, force: true, maxRetries: 3 }).catch((cause: unknown) => {
    const message = `Could not remove ${quotePath(root)} (${reasonOf(cause)}). Remove it by hand.`
    throw new SnapshotError('write_failed', message, { cause })
  })
}
