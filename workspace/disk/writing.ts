import * as fs from 'node:fs'
import { hasCode, SnapshotError } from '../../errors.js'
import { idOf } from '../format/bytes.js'
import { childPath, lastName, nameToBytes, native, parentOf, quotePath, reasonOf } from '../format/names.js'
import { decompress, objectIn } from '../format/packs.js'
import { type Part, PERMISSIONS } from '../format/pages.js'
import { listNames, lstat, unlessGone } from './reading.js'
import { looseStampOf, type Stamp, settlesAt, stampOf } from './stamps.js'

// Nothing here writes into an entry that was there before: a file is created or renamed into place.

const { O_WRONLY, O_CREAT, O_EXCL, O_NOFOLLOW } = fs.constants
const OWNER = 0o700
const SPECIAL_BITS = 0o7000
const SET_GROUP = 0o2000

/** A draft is the temporary file that is renamed to a path. Its name is fixed, so a second try replaces the first. */
export const draftOf = (path: string) =>
  childPath(parentOf(path), `.belay-draft-${idOf(nameToBytes(lastName(path))).slice(0, 24)}`)
export const isDraft = (name: string) => /^\.belay-draft-[0-9a-f]{24}$/.test(name)

export const unwritable = (path: string, cause: unknown) =>
  new SnapshotError(
    'write_failed',
    `Cannot write ${quotePath(path)} (${reasonOf(cause)}). Check the permissions and the free space there.`,
    { cause },
  )

/** Throws if a path exists only under another spelling, as on a file system that ignores case. */
function refuseCollision(path: string): void {
  if (listNames(native(parentOf(path) || '/')).includes(lastName(path))) return
  throw new SnapshotError(
    'name_collision',
    `This file system cannot tell ${JSON.stringify(path)} from another name in that folder. ` +
      'Use one that keeps case and accents apart.',
  )
}

/** Runs a write, and turns its failure into a `SnapshotError`. */
function attempt<T>(path: string, write: (path: string | Buffer) => T): T {
  try {
    return write(native(path))
  } catch (error) {
    if (hasCode(error, 'EEXIST')) refuseCollision(path)
    throw error instanceof SnapshotError ? error : unwritable(path, error)
  }
}

/** The stamp of an entry that was just written, and the time from which that stamp can be trusted. */
export type Written = readonly [stamp: Stamp, settlesAt: number]
const written = (stats: fs.Stats): Written => [stampOf(stats), settlesAt(stats)]

/** A chunk to check and, given a `path`, to write: as a new file with that `mode`, or into one at that `position`. */
export interface Piece extends Part {
  readonly offset: number
  readonly path?: string
  readonly mode?: number | undefined
  readonly position?: number | undefined
  /** For a new file. By default, the present. */
  readonly time?: number | undefined
}

/** Node takes seconds, and cuts off what is less than a microsecond. The margin is for the rounding of a double. */
const secondsOf = (micros: number) => (micros + 0.4) / 1e6

function writePiece(path: string | Buffer, bytes: Buffer, { mode, position = 0, time }: Piece): Written | true {
  const fd = fs.openSync(path, mode === undefined ? O_WRONLY | O_NOFOLLOW : O_WRONLY | O_CREAT | O_EXCL, mode)
  try {
    for (let done = 0; done < bytes.length; )
      done += fs.writeSync(fd, bytes, done, bytes.length - done, position + done)
    if (mode === undefined) return true
    if (time !== undefined) fs.futimesSync(fd, secondsOf(time), secondsOf(time))
    const stats = fs.fstatSync(fd)
    if ((stats.mode & PERMISSIONS) === mode) return written(stats)
    fs.fchmodSync(fd, mode)
    return written(fs.fstatSync(fd))
  } finally {
    fs.closeSync(fd)
  }
}

/** A frame as it is stored, or already decompressed. */
type FrameBytes = { stored: Uint8Array; size: number } | { raw: Buffer | undefined }

/** Checks, and perhaps writes, the pieces in one frame. Returns false for a damaged one, and writes nothing of it. */
export function unpack({ frame, pieces }: { frame: FrameBytes; pieces: readonly Piece[] }): (Written | boolean)[] {
  const raw = 'raw' in frame ? frame.raw : decompress(frame.stored, frame.size)
  const checked = new Map<string, Buffer | undefined>()
  return pieces.map((piece) => {
    const bytes = checked.get(piece.id) ?? objectIn(raw, piece)
    checked.set(piece.id, bytes)
    if (!bytes || !piece.path) return !!bytes
    return attempt(piece.path, (path) => writePiece(path, bytes, piece))
  })
}

/**
 * Copies a file's owner and group to its draft. Only root may set the owner, so the second try sets the group alone.
 */
function giveOwner(draft: string | Buffer, { uid, gid }: fs.Stats): void {
  for (const owner of [uid, -1]) {
    try {
      return fs.lchownSync(draft, owner, gid)
    } catch {}
  }
}

function inheritedGroup(folder: string): number | undefined {
  const stats = unlessGone(folder, lstat)
  return stats && (stats.mode & SET_GROUP || process.platform === 'darwin') ? stats.gid : undefined
}

/** What a file cannot keep when another takes its place. */
export type Loss = 'owner' | 'hard_links'

/** The changes that `actOn` can make to one path. An action returns false if the path is not as it expects. */
const actions = {
  /** Returns the entry's loose stamp, if it still has the given stamp. */
  checkStamp(path: string, stamp: Stamp): Stamp | false {
    const stats = lstat(native(path))
    return !!stats && stampOf(stats) === Math.abs(stamp) && looseStampOf(stats)
  },

  /** What the file would lose if a draft replaced it. */
  predictLosses(path: string): Loss[] {
    const stats = unlessGone(path, lstat)
    if (!stats || stats.isDirectory()) return []
    const user = process.geteuid?.()
    // A new file may get its folder's group without asking.
    const groups = [...(process.getgroups?.() ?? []), inheritedGroup(parentOf(path))]
    const losses: Loss[] = user === 0 || (stats.uid === user && groups.includes(stats.gid)) ? [] : ['owner']
    return stats.nlink > 1 ? [...losses, 'hard_links'] : losses
  },

  /** Makes a folder writable by its owner. Returns the mode to put back, or false if it changed nothing. */
  unlock(path: string): number | false {
    const stats = lstat(native(path))
    if (!stats?.isDirectory() || (stats.mode & OWNER) === OWNER) return false
    fs.chmodSync(native(path), stats.mode | OWNER)
    return stats.mode & PERMISSIONS
  },

  setMode(path: string, mode: number): Written | false {
    const stats = lstat(native(path))
    if (!stats || stats.isSymbolicLink()) return false
    if ((stats.mode & PERMISSIONS) === mode) return written(stats)
    fs.chmodSync(native(path), (stats.mode & SPECIAL_BITS) | mode)
    return written(fs.lstatSync(native(path)))
  },

  /** Replaces a file that has other hard links with a copy of it. Returns whether it did. */
  breakHardLink(path: string): boolean {
    const [file, draft] = [native(path), native(draftOf(path))]
    const stats = unlessGone(path, lstat)
    if (!stats?.isFile() || stats.nlink === 1) return false
    try {
      fs.rmSync(draft, { force: true })
      fs.copyFileSync(file, draft, fs.constants.COPYFILE_EXCL)
    } catch (error) {
      if (hasCode(error, 'EACCES')) return false
      throw error
    }
    giveOwner(draft, stats)
    fs.renameSync(draft, file)
    return true
  },

  /** An entry that has gone, or is another user's, keeps the time that it has. */
  setTime(path: string, time: number): Written | false {
    try {
      fs.lutimesSync(native(path), secondsOf(time), secondsOf(time))
      return written(fs.lstatSync(native(path)))
    } catch (error) {
      if (!hasCode(error, 'ENOENT', 'ENOTDIR', 'EPERM')) throw error
      return false
    }
  },

  finishFolder(path: string, [mode, time]: readonly [number, number]): Written | false {
    fs.lutimesSync(native(path), secondsOf(time), secondsOf(time))
    return actions.setMode(path, mode)
  },

  makeFolder(path: string, mode: number): boolean {
    try {
      fs.mkdirSync(native(path), mode | OWNER)
      return true
    } catch (error) {
      if (!hasCode(error, 'EEXIST')) throw error
      refuseCollision(path)
      return false
    }
  },

  makeLink(path: string, target: string): void {
    fs.symlinkSync(native(target), native(path))
  },

  makeEmptyFile(path: string): void {
    fs.closeSync(fs.openSync(native(path), O_WRONLY | O_CREAT | O_EXCL, 0o600))
  },

  /** Renames a path's draft into place, unless an entry is there whose loose stamp is not `replaces`. */
  renameDraft(path: string, replaces: Stamp): Written | false {
    const stats = lstat(native(path))
    if (stats && looseStampOf(stats) !== replaces) {
      refuseCollision(path)
      return false
    }
    if (stats) giveOwner(native(draftOf(path)), stats)
    fs.renameSync(native(draftOf(path)), native(path))
    return written(fs.lstatSync(native(path)))
  },

  /** Moves an entry out of its folder, into the one around it. */
  moveUp(path: string): Written | false {
    const target = native(childPath(parentOf(parentOf(path)), lastName(path)))
    if (lstat(target)) return false
    fs.renameSync(native(path), target)
    return written(fs.lstatSync(target))
  },

  removeDraft(draft: string): void {
    if (lstat(native(draft))?.isDirectory() === false) fs.unlinkSync(native(draft))
  },

  removeFile(path: string, looseStamp: Stamp): boolean {
    const stats = lstat(native(path))
    if (stats && looseStampOf(stats) !== looseStamp) return false
    if (stats) fs.unlinkSync(native(path))
    return true
  },

  removeFolder(path: string): boolean {
    try {
      fs.rmdirSync(native(path))
      return true
    } catch (error) {
      if (!hasCode(error, 'ENOENT', 'ENOTEMPTY', 'EEXIST', 'ENOTDIR', 'EBUSY')) throw error
      return hasCode(error, 'ENOENT')
    }
  },
}

export type Actions = typeof actions

type Call = readonly [path: string, detail?: unknown]

export function act({ action, root, calls }: { action: keyof Actions; root: string; calls: readonly Call[] }) {
  const perform = actions[action] as (path: string, detail: unknown) => unknown
  return calls.map(([relative, detail]) => {
    const path = childPath(root, relative)
    return attempt(path, () => perform(path, detail))
  })
}
