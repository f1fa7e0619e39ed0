import { createRequire } from 'node:module'
import { constants } from 'node:os'
import type * as Koffi from 'koffi'

// Open file description locks. Unlike POSIX locks, with which they conflict, they belong to one descriptor, so closing
// another does not drop them. Node has no call for them, and the addons that do lack either musl or ranges on macOS.
const koffi = createRequire(import.meta.url)('koffi') as typeof Koffi

/** From each system's fcntl.h. */
const SYSTEM =
  process.platform === 'darwin'
    ? {
        F_OFD_SETLK: 90,
        F_OFD_GETLK: 92,
        types: { shared: 1, exclusive: 3, none: 2 },
        flock: { start: 'int64', length: 'int64', pid: 'int', type: 'short', whence: 'short' },
      }
    : {
        F_OFD_SETLK: 37,
        F_OFD_GETLK: 36,
        types: { shared: 0, exclusive: 1, none: 2 },
        flock: { type: 'short', whence: 'short', start: 'int64', length: 'int64', pid: 'int' },
      }
const FLOCK = koffi.pointer(koffi.struct(SYSTEM.flock))
const fcntl = koffi.load(null).func('int fcntl(int, int, ...)')

/** Sets the lock that a descriptor has on one byte of its file. Returns false if someone else's lock is in the way. */
export function setLock(descriptor: number, byte: number, type: keyof typeof SYSTEM.types): boolean {
  const lock = { type: SYSTEM.types[type], whence: 0, start: byte, length: 1, pid: 0 }
  if (fcntl(descriptor, SYSTEM.F_OFD_SETLK, FLOCK, lock) === 0) return true
  const errno = koffi.errno()
  if (errno === constants.errno.EAGAIN || errno === constants.errno.EACCES) return false
  throw new Error(`its file system cannot lock files: errno ${errno}`)
}

/** Whether another descriptor has a lock of either kind on that byte. */
export function isLockedByOthers(descriptor: number, byte: number): boolean {
  const lock = { type: SYSTEM.types.exclusive, whence: 0, start: byte, length: 1, pid: 0 }
  return fcntl(descriptor, SYSTEM.F_OFD_GETLK, koffi.inout(FLOCK), lock) === 0 && lock.type !== SYSTEM.types.none
}
