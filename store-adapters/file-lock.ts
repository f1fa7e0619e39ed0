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
        F_SETLK: 8,
        F_OFD_SETLK: 90,
        F_OFD_GETLK: 92,
        types: { shared: 1, exclusive: 3, none: 2 },
        flock: { start: 'int64', length: 'int64', pid: 'int', type: 'short', whence: 'short' },
      }
    : {
        F_SETLK: 6,
        F_OFD_SETLK: 37,
        F_OFD_GETLK: 36,
        types: { shared: 0, exclusive: 1, none: 2 },
        flock: { type: 'short', whence: 'short', start: 'int64', length: 'int64', pid: 'int' },
      }
const FLOCK = koffi.pointer(koffi.struct(SYSTEM.flock))
const libc = koffi.load(null)
const fcntl = libc.func('int fcntl(int, int, ...)')

/** Sets the lock that a descriptor has on one byte of its file. Returns false if someone else's lock is in the way. */
export function setLock(descriptor: number, byte: number, type: keyof typeof SYSTEM.types): boolean {
  const lock = { type: SYSTEM.types[type], whence: 0, start: byte, length: 1, pid: 0 }
  if (fcntl(descriptor, SYSTEM.F_OFD_SETLK, FLOCK, lock) === 0) return true
  const errno = koffi.errno()
  if (errno === constants.errno.EAGAIN || errno === constants.errno.EACCES) return false
  throw new Error(`its file system cannot lock files: errno ${errno}`)
}

function lockInTheWay(descriptor: number, byte: number) {
  const lock = { type: SYSTEM.types.exclusive, whence: 0, start: byte, length: 1, pid: 0 }
  const isKnown = fcntl(descriptor, SYSTEM.F_OFD_GETLK, koffi.inout(FLOCK), lock) === 0
  return isKnown && lock.type !== SYSTEM.types.none ? lock : undefined
}

/** Whether another descriptor has a lock of either kind on that byte. */
export const isLockedByOthers = (descriptor: number, byte: number): boolean => !!lockInTheWay(descriptor, byte)

/**
 * Sets or clears a POSIX lock, which unlike the locks above tells others this process's pid.
 * It is shared and only a label, so nothing depends on it.
 */
export function setLabel(descriptor: number, byte: number, isOn: boolean): void {
  const lock = { type: SYSTEM.types[isOn ? 'shared' : 'none'], whence: 0, start: byte, length: 1, pid: 0 }
  fcntl(descriptor, SYSTEM.F_SETLK, FLOCK, lock)
}

/** The process that has a POSIX lock on that byte, if there is one and it can be seen from here. */
export function pidLocking(descriptor: number, byte: number): number | undefined {
  const pid = lockInTheWay(descriptor, byte)?.pid ?? 0
  return pid > 0 ? pid : undefined
}

/** Gives a file blocks up to a size without writing them. Returns false where that cannot be done, or not in full. */
export function allocate(descriptor: number, size: number): boolean {
  return process.platform === 'linux' && libc.func('int posix_fallocate(int, long, long)')(descriptor, 0, size) === 0
}
