import type { Store } from '../../store-adapters/store.js'
import { addPages, type Sink } from '../content/framer.js'
import { readObjects } from '../content/objects.js'
import { damagedAt } from '../content/trees.js'
import { idOf } from '../format/bytes.js'
import { byName, childPath, findByName } from '../format/names.js'
import { type Entry, groupsOf, isChunk, type Part, pagesOfFolder } from '../format/pages.js'
import { decodeRun, encodeRun, type Mark, NO_MARKS, TORN } from '../format/times.js'
import { paced } from '../pacing.js'
import type { Seen } from '../seen.js'

// A tree's times are stored as a second tree, of the same kind as a snapshot, so that gc, verify and export need not
// know the difference. It has a folder for each large folder of the first, whose files are runs of times. A change
// therefore stores one run on each level.

/** A folder of up to so many entries has its times in its parent's runs, which keeps the second tree small. */
const SMALL_FOLDER = 32

const isLarge = ({ type, size }: Entry) => type === 'folder' && size > SMALL_FOLDER

/** These entries, each followed by all that is in it unless that has runs of its own. */
function inRunOrder(entries: readonly Seen[], all: Seen[] = []): Seen[] {
  for (const entry of entries) {
    all.push(entry)
    if (entry.children && !isLarge(entry)) inRunOrder(entry.children, all)
  }
  return all
}

/** A run must fit one chunk, which only an extreme number of marks can prevent. */
function runsOf(entries: readonly Seen[]): Buffer[] {
  const bytes = encodeRun(entries)
  if (entries.length === 1 || isChunk({ size: bytes.length })) return [bytes]
  return [...runsOf(entries.slice(0, entries.length >> 1)), ...runsOf(entries.slice(entries.length >> 1))]
}

/** Gives a folder the marks of all its entries, so that a search for a mark can skip the folders without it. */
function gatherMarks(folder: Seen): void {
  const marks = new Set<Mark>()
  for (const child of folder.children ?? []) for (const mark of child.marks ?? NO_MARKS) marks.add(mark)
  folder.marks = marks.size > 0 ? [...marks].sort() : NO_MARKS
}

function storeRuns({ children = [] }: Seen, sink: Sink): Part {
  const folders = children
    .filter(isLarge)
    .map(({ name, times }): Entry => ({ ...(times as Part), name, type: 'folder', mode: 0 }))
  const runs: Entry[] = []
  for (const group of groupsOf(children)) {
    for (const bytes of runsOf(inRunOrder(group))) {
      let name = String(runs.length).padStart(7, '0')
      while (findByName(folders, name)) name += '~'
      const id = idOf(bytes)
      sink.add(id, bytes, true)
      runs.push({ name, type: 'file', mode: 0, size: bytes.length, id })
    }
  }
  return addPages(sink, pagesOfFolder([...runs, ...folders].sort(byName)))
}

/** Stores the times of the folders that a scan has changed, and resolves to the top of the tree of times. */
export async function storeTimes(tree: Seen, sink: Sink): Promise<Part> {
  const fresh = tree.times ? [] : [tree]
  for (const { children = [] } of fresh)
    for (const child of children) if (child.children && !child.marks) fresh.push(child)
  for (const folder of fresh.reverse()) {
    gatherMarks(folder)
    if (folder !== tree && !isLarge(folder)) continue
    folder.times = await paced(() => storeRuns(folder, sink))
    await sink.ready()
  }
  return tree.times as Part
}

/** A folder that has just been loaded, and the entries of its times if it has its own. */
export type Loaded = { readonly path: string; readonly entry: Seen; readonly times: readonly Entry[] | undefined }

/** Gives the entries of these folders, outermost first, their stored times and marks. */
export async function loadTimes(store: Store, folders: readonly Loaded[]): Promise<void> {
  const wanted = folders.flatMap(({ times = [] }) => times.filter(({ type }) => type === 'file'))
  const runs = new Map<string, Buffer>()
  await readObjects(store, wanted, ({ id }, bytes) => runs.set(id, Buffer.from(bytes)))
  for (const { path, entry, times } of folders) {
    if (!times && !isLarge(entry)) continue
    const entries = inRunOrder(entry.children ?? [])
    let done = 0
    for (const { id, type } of times ?? []) {
      const bytes = runs.get(id)
      if (type === 'file' && bytes) done = await paced(() => decodeRun(bytes, entries, done))
    }
    if (done !== entries.length) throw damagedAt([path])
  }
  for (const { entry } of folders.toReversed()) gatherMarks(entry)
}

export const tornFilesIn = (tree: Seen) => [...filesMarked(tree, TORN)]

/** The paths of the files that have a mark. */
export function* filesMarked(folder: Seen, mark: Mark, path = ''): Generator<string> {
  for (const entry of folder.marks?.includes(mark) ? (folder.children ?? []) : []) {
    if (entry.children) yield* filesMarked(entry, mark, childPath(path, entry.name))
    else if (entry.marks?.includes(mark)) yield childPath(path, entry.name)
  }
}
