import { chmod, lstat, readdir, rm } from 'node:fs/promises'
import { hasCode, messageOf, SnapshotError } from '../errors.js'

/** Only folders: a file may be a hard link to one that others use. */
async function openUp(path: Buffer): Promise<void> {
  if (!(await lstat(path).catch(() => {}))?.isDirectory()) return
  await chmod(path, 0o700)
  for (const name of await readdir(path, 'buffer')) await openUp(Buffer.concat([path, Buffer.from('/'), name]))
}

/** Removes a folder of Belay's own with all that is in it, saved or not, read-only or not. Links are not followed. */
export async function removeTree(root: string): Promise<void> {
  const remove = () => rm(root, { recursive: true, force: true, maxRetries: 3 })
  try {
    await remove().catch(async (error: unknown) => {
      if (!hasCode(error, 'EACCES', 'EPERM')) throw error
      await openUp(Buffer.from(root))
      await remove()
    })
  } catch (cause) {
    throw new SnapshotError('write_failed', `Could not remove ${root}: ${messageOf(cause)}. Remove it by hand.`, {
      cause,
    })
  }
}
