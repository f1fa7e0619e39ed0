import { closeSync, constants, openSync, statfsSync } from 'node:fs'
import { dirname } from 'node:path'
import { isLockedByOthers, setLock } from '../store-adapters/file-lock.js'

// The kernel knows a folder by its identity, whatever container or path it is reached from, and drops a lock when its
// process dies. A folder opens only for reading, which allows only shared locks. So each holder first takes its own,
// and then looks for anyone else's: of two who come at once, at least one sees the other.

/** Bytes of a folder. */
const IS_HELD = 0
const HAS_HELD_INSIDE = 1

/** ext4, XFS, Btrfs, ZFS, F2FS, bcachefs, overlayfs and tmpfs, by their numbers in statfs(2). */
const LOCAL_DISKS = [0xef53, 0x58465342, 0x9123683e, 0x2fc12fc1, 0xf2f52010, 0xca451a4e, 0x794c7630, 0x01021994]

export interface FolderLock {
  /** Whether only this kernel can reach the folder, so that the lock also speaks for other boots and machines. */
  readonly isLocal: boolean
  release(this: void): void
}

const foldersAround = (path: string): string[] => (path === '/' ? [] : [dirname(path), ...foldersAround(dirname(path))])

/** Undefined where this user may not read the folder, or its file system has no locks. */
function openLocked(path: string, byte: number): number | undefined {
  let descriptor: number | undefined
  try {
    descriptor = openSync(path, constants.O_RDONLY | constants.O_DIRECTORY)
    if (setLock(descriptor, byte, 'shared')) return descriptor
  } catch {}
  if (descriptor !== undefined) closeSync(descriptor)
  return undefined
}

/** `busy` if someone holds this folder, one around it or one in it. Undefined if it cannot be locked at all. */
export function lockFolder(root: string): FolderLock | 'busy' | undefined {
  const isLocal = LOCAL_DISKS.includes(statfsSync(root).type >>> 0)
  const own = openLocked(root, IS_HELD)
  if (own === undefined) return undefined
  const all = [own, ...foldersAround(root).flatMap((folder) => openLocked(folder, HAS_HELD_INSIDE) ?? [])]
  const release = () => all.splice(0).forEach(closeSync)
  if (!isLockedByOthers(own, HAS_HELD_INSIDE) && !all.some((descriptor) => isLockedByOthers(descriptor, IS_HELD))) {
    return { isLocal, release }
  }
  release()
  return 'busy'
}
