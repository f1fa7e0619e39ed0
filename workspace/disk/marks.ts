import type { Stats } from 'node:fs'
import { nameToBytes } from '../format/names.js'
import type { Mark } from '../format/times.js'
import { settlesAt } from './stamps.js'

// What can be learned from a file's bytes while they are being read anyway.

/** What one scan looks for in the files under `root`. */
export interface Search {
  readonly root: string
  /** Absolute paths that a file may name. */
  readonly paths: readonly string[]
  /** When the scan began, in milliseconds since 1970. */
  readonly began: number
}

/** After a path, any of these would make it another: `/srv/app` is not named by `/srv/app2` or `/srv/app.old`. */
const NAME_GOES_ON = /^\.?[\w-]/

/** Makes a function that gives those of the paths that a file's bytes name. git's own files do not count. */
export function pathFinder({ root, paths }: Search): (file: string, bytes: Uint8Array) => Mark[] {
  const needles = paths.map((path) => ({ path, needle: nameToBytes(path) }))
  return (file, { buffer, byteOffset, length }) => {
    const found: Mark[] = []
    if (file.includes('/.git/', root.length)) return found
    const bytes = Buffer.from(buffer, byteOffset, length)
    for (const { path, needle } of needles) {
      let at = bytes.indexOf(needle)
      while (at >= 0 && NAME_GOES_ON.test(bytes.toString('latin1', (at += needle.length), at + 2)))
        at = bytes.indexOf(needle, at)
      if (at >= 0) found.push(path)
    }
    return found
  }
}

const SQLITE = Buffer.from('SQLite format 3\0')

const isDatabase = (file: string, start: Uint8Array): boolean =>
  file.endsWith('-wal') || file.endsWith('-journal') || SQLITE.equals(start.subarray(0, SQLITE.length))

/**
 * A database is written page by page, and is whole only together with its journal. So it is not enough that it holds
 * still for one read: it must not have been written since the scan began to list the folders.
 */
export function mayBeHalfWritten(
  { began }: Search,
  file: string,
  { mtimeMs, ctimeMs }: Pick<Stats, 'mtimeMs' | 'ctimeMs'>,
  start: Uint8Array,
): boolean {
  // A write moves both times. A chmod, or a time set in the future, moves only one.
  return settlesAt({ ctimeMs: Math.min(mtimeMs, ctimeMs) }) >= began && isDatabase(file, start)
}
