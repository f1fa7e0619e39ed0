import { constants, readFileSync } from 'node:fs'
import { UsageError } from '../../errors.js'
import { type Boundary, isStore, pointsOutside, type Skipped, STORE_NAMES } from '../boundary.js'
import { isLocked, tryChmod, unlockedMode } from '../disk/locked.js'
import { inBatches } from '../disk/pool.js'
import { type FolderStats, readLink, type StatRequest, unlessGone } from '../disk/reading.js'
import { isDraft } from '../disk/writing.js'
import { idOf } from '../format/bytes.js'
import { byName, childPath, findByName, namesIn, nameToBytes } from '../format/names.js'
import { MAX_ENTRIES, PERMISSIONS } from '../format/pages.js'
import { GIT } from '../git/repository.js'
import { paced, pacedEach } from '../pacing.js'
import { checkRuleText, type Rules, readOwnRules } from '../rules.js'
import { type Located, type Seen, seenFrom } from '../seen.js'
import type { Links } from './source.js'

// The first half of a scan: finding what has changed, from directory listings and lstat alone.

export type LeftOut = { readonly path: string; readonly reason: Skipped['reason'] | 'draft' }

export const tooManyEntries = (root: string) =>
  new UsageError(
    'limit_exceeded',
    `${JSON.stringify(root)} has more than ${MAX_ENTRIES} entries. Exclude some with .belayignore.`,
  )

const NO_NAMES: ReadonlyMap<string, Focus> = new Map()

/** The paths that a scan must look at, as a tree. All else is taken from the stat cache. */
export class Focus {
  #names: Map<string, Focus> | undefined
  /** Whether, if this is a folder, its names must be listed again. */
  list = false

  get names(): ReadonlyMap<string, Focus> {
    return this.#names ?? NO_NAMES
  }

  add(path: string): Focus {
    return namesIn(path).reduce<Focus>((focus, name) => {
      const inner = focus.names.get(name) ?? new Focus()
      focus.#names = (focus.#names ?? new Map<string, Focus>()).set(name, inner)
      return inner
    }, this)
  }
}

const STAMP_COST = 0.004
/** Large folders are cut up, so that workers can share them. */
const STRETCH = 512

function* stretchesUnder(folder: Located): Generator<{ path: string; entries: Seen[] }> {
  for (let stack = [folder], next; (next = stack.pop()); ) {
    const { path } = next
    const { children = [] } = next.entry
    for (let at = 0; at < children.length; at += STRETCH) yield { path, entries: children.slice(at, at + STRETCH) }
    for (const entry of children) if (entry.children) stack.push({ path: childPath(path, entry.name), entry })
  }
}

/** Adds to the focus every known entry under a folder whose stamp has changed, or cannot be trusted. */
export async function focusOnChanges(
  focus: Focus,
  root: string,
  folder: Located,
  signal: AbortSignal | undefined,
): Promise<void> {
  const stretches: { path: string; entries: Seen[] }[] = []
  await pacedEach(stretchesUnder(folder), (stretch) => stretches.push(stretch))
  await inBatches(
    stretches,
    ({ entries }) => entries.length * STAMP_COST,
    async (batch, run) => {
      const listings = batch.map(({ path, entries }) => ({
        folder: childPath(root, path),
        names: entries.map(({ name }) => name).join('/'),
      }))
      const stamps = await run('stampAll', listings)
      let at = 0
      for (const { path, entries } of batch) {
        for (const { name, stamp } of entries) if (stamps[at++] !== stamp) focus.add(childPath(path, name)).list = true
      }
    },
    signal,
  )
}

/** A folder to look into. */
export interface Visit extends Located {
  readonly parent: Seen | undefined
  readonly before: Seen | undefined
  readonly focus: Focus | undefined
  /** Whether to list it, or only look at the names in focus. */
  readonly list: boolean
  /** The rules around it, and whether they differ from those under which it was last listed. */
  readonly rules: Rules | undefined
  readonly rulesChanged: boolean
}

const { S_IFMT, S_IFREG, S_IFDIR, S_IFLNK } = constants
const TYPES: Record<number, Seen['type']> = { [S_IFREG]: 'file', [S_IFDIR]: 'folder', [S_IFLNK]: 'link' }

/** A folder's size on disk is the only hint of its length before it is listed. */
const costOf = ({ list, entry, focus }: Visit) =>
  list ? 0.06 + Math.max(entry.size - 4096, 0) / 5000 : 0.006 * (focus?.names.size ?? 0) + 0.001

export interface WalkOptions {
  /** Without a boundary, only what no snapshot can hold is left out. */
  readonly boundary?: Boundary | undefined
  readonly links?: Links | undefined
  /** Whether to chmod unreadable entries for as long as the scan takes. */
  readonly unlocks?: boolean
}

/** Lists a tree, level by level, and reads only rule files. New and changed entries get no ids yet. */
export class Walker {
  readonly files: Located[] = []
  /** Each before those inside it. One that turned out to be gone, or left out, has no `children`. */
  readonly folders: Visit[] = []
  readonly leftOut: LeftOut[] = []
  readonly #root: string
  readonly #boundary: Boundary | undefined
  readonly #options: WalkOptions
  readonly #unlocked: (Located & { mode: number })[] = []
  #next: Visit[] = []

  constructor(root: string, options: WalkOptions) {
    this.#root = root
    this.#boundary = options.boundary
    this.#options = options
  }

  /** Gives what was unlocked its modes back, on disk and in the tree. Call it once the files have been read. */
  relock(): void {
    for (const { path, entry, mode } of this.#unlocked.reverse()) {
      tryChmod(childPath(this.#root, path), mode)
      entry.mode = mode & PERMISSIONS
      entry.stamp = 0
    }
  }

  async run(top: Omit<Visit, 'parent' | 'path' | 'rules'>, signal: AbortSignal | undefined): Promise<void> {
    this.#enqueue({ ...top, path: '', parent: undefined, rules: this.#boundary?.rules })
    while (this.#next.length > 0) {
      const visits = this.#next
      this.#next = []
      await inBatches(
        visits,
        costOf,
        async (batch, run) => {
          const requests = batch.map((visit) => this.#requestFor(visit))
          for (const [i, found] of (await run('statFolders', requests)).entries()) {
            if (found) await this.#addEntries(batch[i] as Visit, found)
          }
        },
        signal,
      )
      if (this.files.length + this.folders.length > MAX_ENTRIES + 1) throw tooManyEntries(this.#root)
    }
  }

  #requestFor({ path, list, focus, before }: Visit): StatRequest {
    const names = list ? undefined : [...(focus?.names.keys() ?? [])]
    const isNew = (name: string) => !findByName(before?.children ?? [], name)
    return {
      folder: childPath(this.#root, path),
      names,
      checkSpelling: process.platform === 'darwin' || !!names?.some(isNew),
    }
  }

  #enqueue(visit: Visit): void {
    const { rules, focus, before, entry } = visit
    const decidesOthers = (name: string) => name !== GIT && !!focus?.names.has(name)
    const list = visit.list || visit.rulesChanged || (!!rules && [...rules.names, ...STORE_NAMES].some(decidesOthers))
    // A folder's stamp stands for its list of names, so it is renewed only when the folder is listed.
    if (!list) entry.stamp = before?.stamp ?? 0
    const planned = { ...visit, list }
    this.folders.push(planned)
    this.#next.push(planned)
  }

  async #addEntries(visit: Visit, { names, stats }: FolderStats): Promise<void> {
    const { path, entry, before, parent, focus, list } = visit
    const found: Seen[] = []
    await pacedEach(names.entries(), ([i, name]) => {
      const [mode, size] = [stats[4 * i] as number, stats[4 * i + 1] as number]
      const type = TYPES[mode & S_IFMT]
      if (!type) return this.#leaveOut(entry, childPath(path, name), 'special_file')
      const permissions = type === 'link' ? PERMISSIONS : mode & PERMISSIONS
      const child = seenFrom({ name, type, mode: permissions, size, id: '' }, stats[4 * i + 2], stats[4 * i + 3])
      found.push(child)
      if (!this.#options.unlocks || !isLocked(child)) return
      this.#unlocked.push({ path: childPath(path, name), entry: child, mode: mode & ~S_IFMT })
      tryChmod(childPath(this.#root, childPath(path, name)), unlockedMode(child))
    })
    if (this.#boundary && parent && isStore(found)) return this.#leaveOut(parent, path, 'store')

    const read = ({ name }: Seen) =>
      unlessGone(childPath(this.#root, childPath(path, name)), (file) => readFileSync(file))
    const ruleFiles = visit.rules?.names.map((name) => findByName(found, name)) ?? []
    entry.rules = list ? await readOwnRules(ruleFiles, read) : before?.rules
    for (const [name, text] of Object.entries(entry.rules ?? {}))
      checkRuleText(childPath(this.#root, childPath(path, name)), text)
    const repository = await visit.rules?.repositoryIn(path, entry.rules)
    const rules = await paced(() => visit.rules?.enter(path, entry.rules, repository))
    const rulesChanged = visit.rulesChanged || (list && JSON.stringify(entry.rules) !== JSON.stringify(before?.rules))

    const children = list ? [] : (before?.children?.filter(({ name }) => !focus?.names.has(name)) ?? [])
    await pacedEach(found, (child) => {
      const kept = this.#decide({ ...visit, rules, rulesChanged }, child)
      if (kept) children.push(kept)
    })
    entry.children = list ? children : children.sort(byName)
  }

  /** What goes into the new tree for an entry: the cached one, a new one that is still to be read, or nothing. */
  #decide(folder: Visit, entry: Seen): Seen | undefined {
    const { name, type, stamp } = entry
    const { rules, rulesChanged } = folder
    const path = childPath(folder.path, name)
    const isRuleFile = type === 'file' && rules?.needs(name)
    if (this.#boundary?.omits?.(path) || (!isRuleFile && rules?.excludes(path, type === 'folder'))) return undefined

    const known = folder.before?.children && findByName(folder.before.children, name)
    const before = known?.type === type ? known : undefined
    const isSame = !!before && before.stamp > 0 && before.stamp === stamp

    if (type === 'folder') {
      const reason = this.#boundary?.folders.get(path)
      if (reason) return this.#leaveOut(folder.entry, path, reason)
      const focus = folder.focus?.names.get(name)
      if (isSame && !focus && !rulesChanged) return before
      const list = !!focus?.list || (folder.list && !isSame)
      this.#enqueue({ path, entry, parent: folder.entry, before, focus, list, rules, rulesChanged })
      return entry
    }

    if (isSame) return before
    if (isDraft(name)) return this.#leaveOut(folder.entry, path, 'draft')
    const found = type === 'link' ? this.#withTarget(path, entry) : entry
    if (found && this.#boundary && pointsOutside(this.#root, path, found)) {
      return this.#leaveOut(folder.entry, path, 'git_pointer')
    }
    if (type === 'file') this.files.push({ path, entry })
    return found
  }

  #withTarget(path: string, link: Seen): Seen | undefined {
    const onDisk = readLink(childPath(this.#root, path))
    if (onDisk === undefined) return undefined
    const target = this.#options.links?.toStored(onDisk) ?? onDisk
    const bytes = nameToBytes(target)
    return { ...link, target, size: bytes.length, id: idOf(bytes) }
  }

  /** What is left out has no stamp, so clear its folder's, and the next scan lists that folder again. */
  #leaveOut(folder: Seen, path: string, reason: LeftOut['reason']): undefined {
    folder.stamp = 0
    this.leftOut.push({ path, reason })
  }
}
