import type { Store } from '../store-adapters/store.js'
import { damagedAt, findEntry, readEntries, readPage, readRoot } from './content/trees.js'
import type { Loss } from './disk/writing.js'
import { childPath, isWithin } from './format/names.js'
import { type Entry, MAX_PATH, type Part, type SnapshotRef } from './format/pages.js'
import { GIT } from './git/repository.js'
import { type Rules, readStoredRules } from './rules.js'

/** A file or a link that differs between two snapshots. */
export interface Change {
  readonly path: string
  readonly change: 'added' | 'removed' | 'modified'
  /** With the option `renames`: the removed file that this added one was. */
  readonly from?: string | undefined
  /** What the file on disk loses by being replaced: an owner that only root could set, or its other hard links. */
  readonly loses?: readonly Loss[] | undefined
}

/** One path that differs. A folder counts only if it is added or removed, or its mode changes. */
export interface Edit {
  readonly path: string
  readonly before: Entry | undefined
  readonly after: Entry | undefined
}

/** Which differences to pass over, with all below them. */
export interface Filter {
  /** Look only at these paths and what is in them. */
  readonly paths?: readonly string[] | undefined
  /** Whether to hide every `.git`. */
  readonly git?: boolean
  readonly spared?: { has(path: string): boolean }
  /** The rules from outside each of the two trees. The trees' own rule files add to them. */
  readonly rules?: Pair<Rules>
  /**
   * Whose rules hide a path: those of either tree, or those of every tree that has it. Even without this option, a path
   * that the second tree's rules exclude is not reported as removed, since it may still be on disk.
   */
  readonly ignoredBy?: 'either' | 'every' | undefined
  /** Called with each outermost path that differs but is hidden by rules. Not called with `ignoredBy: 'either'`. */
  readonly onIgnored?: (path: string) => void
  /** Set if the first tree is a capture of a folder. Only the disk knows which excluded entries that has. */
  readonly isOnDisk?: (path: string) => boolean
}

export type Pair<T> = readonly [T, T]
type Sides = readonly (Rules | undefined)[]
export const isFolder = (entry: Entry | undefined) => entry?.type === 'folder'
export const isSameContent = (a: Entry | undefined, b: Entry | undefined) => a?.type === b?.type && a?.id === b?.id
export const isSame = (a: Entry | undefined, b: Entry | undefined) => isSameContent(a, b) && a?.mode === b?.mode

/** Pairs the entries of two folders by name. Pages that both folders share are skipped unread. */
async function unsharedEntries(store: Store, folders: Pair<Entry | undefined>, path: string) {
  let sides: Part[][] = folders.map((folder) => (folder ? [folder] : []))
  for (let opened = true; opened; ) {
    const ids = sides.map((parts) => new Set(parts.map(({ id }) => id)))
    const next: Part[][] = [[], []]
    opened = false
    for (const [side, parts] of sides.entries()) {
      for (const part of parts.filter(({ id }) => !ids[1 - side]?.has(id))) {
        const page = await readPage(store, part, 'folder', path)
        opened ||= page.kind !== 'entries'
        next[side]?.push(...(page.kind === 'entries' ? [part] : page.parts))
      }
    }
    sides = next
  }
  const pairs = new Map<string, [Entry | undefined, Entry | undefined]>()
  for (const [side, parts] of sides.entries()) {
    for (const entry of await readEntries(store, parts, path)) {
      pairs.set(entry.name, (pairs.get(entry.name) ?? [undefined, undefined]).with(side, entry) as [Entry, Entry])
    }
  }
  return [...pairs].sort(([a], [b]) => (a < b ? -1 : 1))
}

/**
 * Whether the second tree may lack a path only because its rules exclude it. Not so for a file that git tracked in
 * spite of a rule and tracks no more: that one was removed.
 */
function mayBeUncaptured(path: string, isFolder: boolean, [before, after]: Sides): boolean {
  if (!after?.excludes(path, isFolder)) return false
  const wasForced = before?.git?.matches(path, isFolder) && before.git.tracks(path)
  return !wasForced || after.excludesWithoutGit(path, isFolder)
}

/** The edits that turn one tree into another, each folder before what is in it. The cost follows their number. */
export async function compare(store: Store, roots: Pair<Entry>, filter: Filter = {}): Promise<Edit[]> {
  const { paths, ignoredBy } = filter
  const edits: Edit[] = []

  async function rulesIn(outer: Rules | undefined, folder: Entry | undefined, path: string) {
    if (!outer) return undefined
    const found = folder ? await Promise.all(outer.names.map((name) => findEntry(store, folder, name, path))) : []
    const own = await readStoredRules(store, path, found)
    return outer.enter(path, own, await outer.repositoryIn(path, own))
  }

  function isHidden(path: string, name: string, pair: Pair<Entry | undefined>, rules: Sides, mayOmit: boolean) {
    if ((filter.git && name === GIT) || filter.spared?.has(path)) return true
    if (paths && !paths.some((wanted) => isWithin(path, wanted) || isWithin(wanted, path))) return true
    if (ignoredBy === 'either') {
      const excludedBy = (side: number) => pair.some((entry) => entry && rules[side]?.excludes(path, isFolder(entry)))
      if (pair[0]) return excludedBy(0) || excludedBy(1)
      // The first tree's rules protect only what is there, which may be a folder where the second has a file.
      const mayBeThere = rules[0]?.excludes(path, true) || rules[0]?.excludes(path, false)
      return excludedBy(1) || (mayBeThere && filter.isOnDisk?.(path))
    }
    const isIgnored =
      (!pair[1] && mayOmit && mayBeUncaptured(path, isFolder(pair[0]), rules)) ||
      (ignoredBy === 'every' && pair.every((entry, side) => !entry || rules[side]?.excludes(path, isFolder(entry))))
    if (isIgnored) filter.onIgnored?.(path)
    return isIgnored
  }

  async function descend(folder: string, folders: Pair<Entry | undefined>, outer: Sides, mayOmitFolder: boolean) {
    if (folder.length > MAX_PATH) throw damagedAt([folder])
    const rules = [await rulesIn(outer[0], folders[0], folder), await rulesIn(outer[1], folders[1], folder)]
    // A tree that holds a folder which it ignores was captured without those rules.
    const mayOmit = folders[1] ? !rules[1]?.excludesAll : mayOmitFolder && !!rules[1]?.excludesAll
    for (const [name, pair] of await unsharedEntries(store, folders, folder)) {
      const [before, after] = pair
      const path = childPath(folder, name)
      if (isSame(before, after) || isHidden(path, name, pair, rules, mayOmit)) continue
      const isWanted = !paths || paths.some((wanted) => isWithin(path, wanted))
      const onlyInside = isFolder(before) && isFolder(after) && before?.mode === after?.mode
      const count = isWanted && !onlyInside ? edits.push({ path, before, after }) : undefined

      const inner = [isFolder(before) ? before : undefined, isFolder(after) ? after : undefined] as const
      if (inner[0]?.id !== inner[1]?.id) await descend(path, inner, rules, mayOmit)
      // To git, a folder with only ignored files in it is itself ignored.
      const lone = before && after ? undefined : (inner[0] ?? inner[1])
      if (ignoredBy !== 'either' && lone?.size && count === edits.length) edits.pop()
    }
  }

  if (roots[0].id !== roots[1].id) await descend('', roots, filter.rules ?? [], false)
  return edits
}

export const compareRefs = async (store: Store, a: SnapshotRef, b: SnapshotRef, filter: Filter) =>
  compare(store, [await readRoot(store, a), await readRoot(store, b)], filter)

/** How a path changed, given whether a file or a link was there before, and is after. */
export function changeBetween(was: boolean, is: boolean): Change['change'] {
  if (was && is) return 'modified'
  return is ? 'added' : 'removed'
}

export function changesIn(edits: readonly Edit[]): Change[] {
  const changes: Change[] = []
  for (const { path, before, after } of edits) {
    const [was, is] = [!!before && !isFolder(before), !!after && !isFolder(after)]
    if (was || is) changes.push({ path, change: changeBetween(was, is) })
  }
  return changes.sort((a, b) => (a.path < b.path ? -1 : 1))
}
