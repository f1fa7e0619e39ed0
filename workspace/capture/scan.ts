import { sumOf } from '../../async/iterables.js'
import type { Sink } from '../content/framer.js'
import { syncPaths } from '../disk/actions.js'
import { folderNotFound } from '../disk/folders.js'
import { lstat, unlessGone } from '../disk/reading.js'
import { judgedStamp, waitOneTick } from '../disk/stamps.js'
import { pathsOf } from '../format/names.js'
import { MAX_ENTRIES, pagesOfFolder } from '../format/pages.js'
import { TORN } from '../format/times.js'
import { paced, pacedEach } from '../pacing.js'
import { type Located, type ProgressOptions, type Seen, seenAt, seenFrom } from '../seen.js'
import { readFiles } from './read-files.js'
import { Focus, focusOnChanges, type LeftOut, tooManyEntries, type Visit, Walker, type WalkOptions } from './walker.js'

export interface ScanOptions extends ProgressOptions, WalkOptions {
  /** The tree of the last scan. It is not modified, and the new tree shares its unchanged parts. */
  readonly before?: Seen | undefined
  /** Paths to look at with all that is in them. */
  readonly trees?: readonly string[]
  /** Paths to look at, but not into. */
  readonly entries?: readonly string[]
  /** Folders to list again, even if they have not changed. */
  readonly outdated?: readonly string[] | undefined
  /** Absolute paths to look for in the files that are read. */
  readonly lookFor?: readonly string[]
  /** An earlier tree. A file that is marked as torn there stays so for as long as it has the same bytes. */
  readonly tornIn?: Seen | undefined
  readonly boundaryChanged?: boolean
  /** Without one, nothing is stored. */
  readonly sink?: Sink
  /** Called with the number of bytes, before any is read. */
  readonly beforeReading?: (bytes: number) => Promise<void> | undefined
  /** Whether to fsync what has changed. */
  readonly durable?: boolean
}

export interface Scan {
  readonly tree: Seen
  readonly leftOut: readonly LeftOut[]
  /** The ids of the folders that were looked into. */
  readonly folders: readonly string[]
  /** Whether a file that was read may have been half written. */
  readonly isTorn: boolean
}

const DISCARD: Sink = { add() {}, async ready() {} }

/** Brings a tree up to date with the folder at `root`, which must be a real path. */
export async function scan(root: string, options: ScanOptions): Promise<Scan> {
  const { before, trees = [], entries = [], boundaryChanged = false, sink = DISCARD, signal } = options
  const now = Date.now()
  const stats = unlessGone(root, lstat)
  if (!stats) throw folderNotFound(root)
  const tree = seenFrom({ name: '', type: 'folder', mode: 0, size: stats.size, id: '' }, judgedStamp(stats, now))

  const focus = new Focus()
  await pacedEach(entries, (path) => focus.add(path))
  for (const path of options.outdated ?? []) focus.add(path).list = true
  for (const path of trees) {
    const entry = seenAt(before, path)
    focus.add(path).list ||= path !== '' || tree.stamp < 0 || tree.stamp !== before?.stamp
    if (entry?.children && !boundaryChanged) await focusOnChanges(focus, root, { path, entry }, signal)
  }
  if (before && !focus.list && focus.names.size === 0 && !boundaryChanged)
    return { tree: before, leftOut: [], folders: [], isTorn: false }

  const walker = new Walker(root, options)
  const { files, folders, leftOut } = walker
  try {
    await walker.run({ entry: tree, before, focus, list: focus.list, rulesChanged: boundaryChanged }, signal)
    if (!tree.children) throw folderNotFound(root)
    await options.beforeReading?.(sumOf(files, ({ entry }) => entry.size))
    await readFiles({ root, paths: options.lookFor ?? [], began: now }, files, sink, options)
  } finally {
    walker.relock()
  }
  await storeFolders(folders, sink)
  if (tree.size > MAX_ENTRIES) throw tooManyEntries(root)
  if (options.durable) {
    const changed = [...files, ...folders].filter(({ path, entry }) => !isAsBefore(entry, seenAt(before, path)))
    await syncPaths(root, pathsOf(changed))
  }
  const isTorn = files.some(({ entry }) => entry.marks?.includes(TORN))
  if (options.tornIn?.marks?.includes(TORN)) keepTornMarks(files, options.tornIn)
  return { tree, leftOut, folders: folders.map(({ entry }) => entry.id), isTorn }
}

/** A copy of a torn file no longer changes, but its bytes may still be a mixture. */
function keepTornMarks(files: readonly Located[], earlier: Seen): void {
  for (const { path, entry } of files) {
    const was = seenAt(earlier, path)
    if (was?.id === entry.id && was.marks?.includes(TORN)) entry.marks = [...new Set(entry.marks).add(TORN)].sort()
  }
}

/** How often a file that is being written is read, in the hope that the writing stops. */
const MAX_READS = 3

/** Scans again while files are being written. It rescans all of them, since a database and its log must agree. */
export async function scanUntilStill(root: string, options: ScanOptions): Promise<Scan> {
  let found = await scan(root, options)
  for (let reads = 1; found.isTorn && reads < MAX_READS; reads++) {
    await waitOneTick()
    found = await scan(root, { ...options, before: found.tree, boundaryChanged: false })
  }
  return found
}

const isAsBefore = (entry: Seen, before: Seen | undefined) =>
  entry.id === before?.id && entry.stamp !== 0 && Math.abs(entry.stamp) === Math.abs(before.stamp)

/** Gives each folder its id, innermost first, and its pages to the sink. */
async function storeFolders(folders: readonly Visit[], sink: Sink): Promise<void> {
  function* seal(): Generator<void> {
    for (const { entry, before } of folders.toReversed()) {
      if (!entry.children) continue
      entry.children = entry.children.filter(({ id }) => id !== '')
      for (const { id, size, bytes } of pagesOfFolder(entry.children)) {
        sink.add(id, bytes, true)
        entry.id = id
        entry.size = size
        yield
      }
      // Otherwise a temporary or excluded file would count as a change, through the time of its folder.
      if (entry.id === before?.id) entry.time = before.time
    }
  }
  for (const pages = seal(); !(await paced(() => pages.next().done)); ) await sink.ready()
}
