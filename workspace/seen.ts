import { sumOf } from '../async/iterables.js'
import type { Stamp } from './disk/stamps.js'
import { childPath, findByName, namesIn } from './format/names.js'
import type { Entry, Part } from './format/pages.js'
import type { Timed } from './format/times.js'
import type { OwnRules } from './rules.js'

/** An entry as it was last seen on disk. A tree of these is the stat cache. */
export interface Seen extends Entry, Omit<Timed, 'type'> {
  mode: number
  size: number
  id: string
  /** A folder's stamp covers its list of names, and nothing deeper. */
  stamp: Stamp
  /** Sorted by name. */
  children: Seen[] | undefined
  rules: OwnRules | undefined
  /** For the top and for large folders: where the times below it are stored. */
  times: Part | undefined
}

export type Located<T = Seen> = { readonly path: string; readonly entry: T }

export interface Progress {
  readonly files: number
  readonly totalFiles: number
  readonly bytes: number
  readonly totalBytes: number
}

export interface ProgressOptions {
  readonly signal?: AbortSignal | undefined
  readonly onProgress?: ((progress: Progress) => void) | undefined
}

/** Returns a function that adds to the files and bytes that are done, and reports the sums. */
export function progressMeter(files: readonly Located<Entry>[], onProgress: ProgressOptions['onProgress']) {
  const totalBytes = onProgress ? sumOf(files, ({ entry }) => entry.size) : 0
  const done = { files: 0, bytes: 0 }
  return (moreFiles: number, moreBytes: number) => {
    done.files += moreFiles
    done.bytes = Math.min(done.bytes + moreBytes, totalBytes)
    onProgress?.({ ...done, totalFiles: files.length, totalBytes })
  }
}

export function seenFrom({ name, type, mode, size, id, target }: Entry, stamp: Stamp = 0, time = 0): Seen {
  return {
    name,
    type,
    mode,
    size,
    id,
    target,
    stamp,
    time,
    marks: undefined,
    children: undefined,
    rules: undefined,
    times: undefined,
  }
}

export function seenAt(tree: Seen | undefined, path: string): Seen | undefined {
  return namesIn(path).reduce((folder, name) => folder?.children && findByName(folder.children, name), tree)
}

/** An entry and all below it, each folder before its entries. */
export function* everyEntry(entry: Seen, path = ''): Generator<Located> {
  for (let stack = [{ path, entry }], next; (next = stack.pop()); ) {
    yield next
    if (!next.entry.children) continue
    // Made once, so that the paths in a folder share its memory.
    const prefix = next.path && `${next.path}/`
    for (const child of next.entry.children) stack.push({ path: prefix + child.name, entry: child })
  }
}

/** Like filtering `everyEntry`, but faster: it builds no path for a file that fails the test. */
export function entriesWhere(folder: Seen, test: (entry: Seen) => boolean): Located[] {
  const found: Located[] = test(folder) ? [{ path: '', entry: folder }] : []
  for (let stack = [{ path: '', entry: folder }], next; (next = stack.pop()); ) {
    for (const entry of next.entry.children ?? []) {
      if (test(entry)) found.push({ path: childPath(next.path, entry.name), entry })
      if (entry.children) stack.push({ path: childPath(next.path, entry.name), entry })
    }
  }
  return found
}
