import * as fs from 'node:fs'
import { readlinkSync, realpathSync } from 'node:fs'
import { hasCode, SnapshotError } from '../../errors.js'
import { idOf } from '../format/bytes.js'
import { chunkEnd, MAX_CHUNK } from '../format/chunks.js'
import { childPath, nameFromBytes, native, parentOf, quotePath, reasonOf } from '../format/names.js'
import type { Part } from '../format/pages.js'
import { type Mark, TORN } from '../format/times.js'
import { mayBeHalfWritten, pathFinder, type Search } from './marks.js'
import { judgedStamp, type Stamp, stampOf } from './stamps.js'

// Synchronous calls, which are several times faster than the others. Large jobs make them in worker threads.

const { O_RDONLY, O_NOFOLLOW, O_NONBLOCK } = fs.constants

/** Characters of a path that a message can give in full. */
const MAX_NAMED = 250

/** Rule files and the top folder, which is given here with a last `/.`, cannot be excluded. */
const isAlwaysRead = (path: string) => /\/\.(belayignore|gitignore)?$/.test(path)

function unreadable(path: string, cause: unknown): SnapshotError {
  const outer = parentOf(path.slice(0, MAX_NAMED))
  const orExclude = isAlwaysRead(path) ? '' : ', or list it in .belayignore'
  const message =
    hasCode(cause, 'ENAMETOOLONG') && path.length > MAX_NAMED
      ? `A path is too long for this system. Remove the deeply nested folders in ${quotePath(outer)}, as rm -rf can.`
      : `Cannot read ${quotePath(path)} (${reasonOf(cause)}). Make it readable (chmod u+rX)${orExclude}.`
  return new SnapshotError('capture_failed', message, { cause })
}

/** What `read` gives, or nothing if the entry has gone or become something else since it was listed. */
export function unlessGone<T>(path: string, read: (path: string | Buffer) => T): T | undefined {
  try {
    return read(native(path))
  } catch (error) {
    const isNoLink = hasCode(error, 'EINVAL') && (error as NodeJS.ErrnoException).syscall === 'readlink'
    if (isNoLink || hasCode(error, 'ENOENT', 'ENOTDIR', 'ELOOP', 'ENXIO', 'EISDIR')) return undefined
    // If lstat is denied, the cause is the mode of the folder, and not that of the entry.
    throw unreadable(read === lstat && hasCode(error, 'EACCES') ? parentOf(path) : path, error)
  }
}

const QUIETLY = { throwIfNoEntry: false } as const
export const lstat = (path: string | Buffer) => fs.lstatSync(path, QUIETLY)

export const realPath = (path: string) => unlessGone(path, (path) => nameFromBytes(realpathSync.native(path, 'buffer')))
export const readLink = (path: string) => unlessGone(path, (path) => nameFromBytes(readlinkSync(path, 'buffer')))

export function listNames(path: string | Buffer): string[] {
  const names = fs.readdirSync(path)
  return names.some((name) => name.includes('\ufffd')) ? fs.readdirSync(path, 'buffer').map(nameFromBytes) : names
}

/** Names are joined by slashes: one string crosses between threads much faster than many. */
export interface Listing {
  readonly folder: string
  readonly names: string
}

/** The stamp of each name in turn, or NaN. Whatever is wrong with an entry shows when it is looked at. */
export function stampAll(listings: readonly Listing[]): Float64Array {
  const stamps: number[] = []
  for (const { folder, names } of listings) {
    for (const name of names.split('/')) {
      try {
        const stats = lstat(native(`${folder}/${name}`))
        stamps.push(stats ? stampOf(stats) : Number.NaN)
      } catch {
        stamps.push(Number.NaN)
      }
    }
  }
  return Float64Array.from(stamps)
}

/**
 * The mtime in microseconds, always rounded down: ninja rebuilds an output that is newer than it recorded. Times before
 * 1970 become 0, since Node cannot set them.
 */
const timeOf = (stats: fs.BigIntStats | undefined) =>
  Math.min(Math.max(Number((stats?.mtimeNs ?? 0n) / 1000n), 0), Number.MAX_SAFE_INTEGER)

const exactLstat = (path: string | Buffer) => fs.lstatSync(path, { ...QUIETLY, bigint: true })

export interface FolderStats {
  readonly names: readonly string[]
  /** The mode, size, stamp and time of each name in turn. A file gets its time only when it is read. */
  readonly stats: readonly number[]
}

export interface StatRequest {
  readonly folder: string
  /** The entries to stat. Without this, all that the folder has. */
  readonly names: readonly string[] | undefined
  /** A file system that folds case finds a name in any spelling. Only the listing tells which one exists. */
  readonly checkSpelling: boolean
}

/** Stats the entries of each folder, sorted by name. A folder that has gone gives undefined. */
export function statFolders(requests: readonly StatRequest[]): (FolderStats | undefined)[] {
  return requests.map(({ folder, names: wanted, checkSpelling }) => {
    const listed = wanted && !checkSpelling ? wanted : unlessGone(folder, listNames)
    if (!listed) return undefined
    const only = wanted && listed !== wanted ? new Set(wanted) : undefined
    const found = { names: [] as string[], stats: [] as number[] }
    const now = Date.now()
    for (const name of listed.toSorted()) {
      const stats = only?.has(name) === false ? undefined : unlessGone(childPath(folder, name), lstat)
      if (!stats) continue
      found.names.push(name)
      const time = stats.isFile() ? 0 : timeOf(unlessGone(childPath(folder, name), exactLstat))
      found.stats.push(stats.mode, stats.size, judgedStamp(stats, now), time)
    }
    return found
  })
}

interface OpenFile {
  readonly fd: number
  readonly mode: number
  readonly size: number
  readonly stamp: Stamp
  readonly mtimeMs: number
  readonly ctimeMs: number
}

/** Opens a regular file. It may have been swapped since it was listed, so this follows no link and awaits no pipe. */
export function openFile(path: string): OpenFile | undefined {
  return unlessGone(path, (path) => {
    const fd = fs.openSync(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK)
    let file: OpenFile | undefined
    try {
      const now = Date.now()
      const stats = fs.fstatSync(fd)
      const { mode, size, mtimeMs, ctimeMs } = stats
      if (stats.isFile()) file = { fd, mode, size, mtimeMs, ctimeMs, stamp: judgedStamp(stats, now) }
    } finally {
      if (!file) fs.closeSync(fd)
    }
    return file
  })
}

/** Fills as much of `into` as the file has, and returns that much of it. */
function readAt(path: string, fd: number, into: Uint8Array, position: number): Uint8Array {
  let length = 0
  try {
    for (let read = 1; read > 0 && length < into.length; length += read) {
      read = fs.readSync(fd, into, length, into.length - length, position + length)
    }
  } catch (error) {
    throw unreadable(path, error)
  }
  return into.subarray(0, length)
}

export interface FileRead extends Part {
  readonly mode: number
  readonly stamp: Stamp
  readonly time: number
  readonly marks: readonly Mark[] | undefined
}

/** Describes a file that has been read to its end. If it changed meanwhile, `TORN` is added to its marks. */
export function finishRead(file: OpenFile, { id, size }: Part, marks: Mark[]): FileRead {
  const after = fs.fstatSync(file.fd, { bigint: true })
  const hasChanged = Number(after.size) !== file.size || Math.abs(Number(after.ctimeNs) / 1e6 - file.ctimeMs) > 0.001
  if (hasChanged && !marks.includes(TORN)) marks.push(TORN)
  const time = timeOf(after)
  return { id, size, mode: file.mode, stamp: file.stamp, time, marks: marks.length > 0 ? marks.sort() : undefined }
}

type ReadJob = { readonly scratch: Uint8Array; readonly search: Search }
type FilePosition = { readonly path: string; readonly file: OpenFile; readonly position: number }

/** Reads files of one chunk into `scratch`, end to end. Each is read once, so its id always fits its bytes. */
export function readSmallFiles({ paths, scratch, search }: ReadJob & { paths: readonly string[] }) {
  const findPaths = pathFinder(search)
  let used = 0
  return paths.map((path): FileRead | 'gone' | 'large' => {
    const file = openFile(path)
    if (!file) return 'gone'
    try {
      if (file.size > Math.min(MAX_CHUNK, scratch.length - used)) return 'large'
      const bytes = readAt(path, file.fd, scratch.subarray(used, used + file.size), 0)
      used += bytes.length
      const marks = findPaths(path, bytes)
      if (mayBeHalfWritten(search, path, file, bytes)) marks.push(TORN)
      return finishRead(file, { id: idOf(bytes), size: bytes.length }, marks)
    } finally {
      fs.closeSync(file.fd)
    }
  })
}

/** Reads the next stretch of an open file into `scratch`, and returns the chunks that end within it. */
export function readChunks({ path, file, position, scratch, search }: ReadJob & FilePosition) {
  const bytes = readAt(path, file.fd, scratch.subarray(0, file.size - position), position)
  const done = bytes.length < scratch.length
  const marks = pathFinder(search)(path, bytes)
  if (position === 0 && mayBeHalfWritten(search, path, file, bytes)) marks.push(TORN)
  if (position === 0 && bytes.length <= MAX_CHUNK)
    return { chunks: [{ id: idOf(bytes), size: bytes.length }], marks, done }
  const chunks: Part[] = []
  for (let start = 0, end; start < bytes.length - (done ? 0 : MAX_CHUNK); start = end) {
    end = chunkEnd(bytes, start)
    chunks.push({ id: idOf(bytes.subarray(start, end)), size: end - start })
  }
  return { chunks, marks, done }
}
