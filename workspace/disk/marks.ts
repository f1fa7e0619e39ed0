import { nameToBytes } from '../format/names.js'
import type { Mark } from '../format/times.js'

// What can be learned from a file's bytes while they are being read anyway.

/** The absolute paths to look for in the files under `root`. */
export interface Search {
  readonly root: string
  readonly paths: readonly string[]
}

/** After a path, any of these would make it another: `/work/app` is not named by `/work/app2` or `/work/app.old`. */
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

/** A database is written in place, page by page. It can be half written although it holds still for one read. */
export const isDatabase = (file: string, start: Uint8Array): boolean =>
  file.endsWith('-wal') || file.endsWith('-journal') || SQLITE.equals(start.subarray(0, SQLITE.length))
