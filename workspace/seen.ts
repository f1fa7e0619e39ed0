import { sumOf } from '../iterables.js'
import type { Store } from '../store-adapters/store.js'
import { damagedAt, readEntries } from './content/trees.js'
import { expectEntries } from './disk/pool.js'
import type { Stamp } from './disk/stamps.js'
import { childPath, findByName, namesIn } from './format/names.js'
import { type Entry, MAX_PATH } from './format/pages.js'
import { type OwnRules, readStoredRules } from './rules.js'

/** An entry as it was last seen on disk. A tree of these is the stat cache. */
export interface Seen extends Entry {
  mode: number
  size: number
  id: string
  /** A folder's stamp vouches for its list of names, and for nothing deeper. */
  stamp: Stamp
  /** Sorted by name. */
  children: Seen[] | undefined
  rules: OwnRules | undefined
}

export type Located<T = Seen> = { readonly path: string; readonly entry: T }

export interface Progress {
  readonly files: number
  readonly totalFiles: number
  readonly bytes: number
  readonly totalBytes: number
}

export interface Watched {
  readonly signal?: AbortSignal | undefined
  readonly onProgress?: ((progress: Progress) => void) | undefined
}

export function progressMeter(files: readonly Located<Entry>[], onProgress: Watched['onProgress']) {
  const totalBytes = onProgress ? sumOf(files, ({ entry }) => entry.size) : 0
  const done = { files: 0, bytes: 0 }
  return (moreFiles: number, moreBytes: number) => {
    done.files += moreFiles
    done.bytes = Math.min(done.bytes + moreBytes, totalBytes)
    onProgress?.({ ...done, totalFiles: files.length, totalBytes })
  }
}

export function seenFrom({ name, type, mode, size, id, target }: Entry, stamp: Stamp = 0): Seen {
  return { name, type, mode, size, id, target, stamp, children: undefined, rules: undefined }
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

/** A stored tree, with no stamps yet. */
export async function loadTree(store: Store, root: Entry, ruleNames: readonly string[] = []): Promise<Seen> {
  expectEntries(root.size)
  const tree = seenFrom(root)
  for (let stack = [{ path: '', entry: tree }], next; (next = stack.pop()); ) {
    const { path, entry } = next
    if (path.length > MAX_PATH) throw damagedAt([path])
    const children = (await readEntries(store, [entry], path)).map((child) => seenFrom(child))
    entry.children = children
    entry.rules = await readStoredRules(
      store,
      path,
      ruleNames.map((name) => findByName(children, name)),
    )
    for (const child of children)
      if (child.type === 'folder') stack.push({ path: childPath(path, child.name), entry: child })
  }
  return tree
}
