import { dirname } from 'node:path'
import { hasKind, UsageError } from '../errors.js'
import { captureKey } from '../store-adapters/capture-key.js'
import type { Store } from '../store-adapters/store.js'
import { boundaryOf, followLinks, holdsSessions, type PartBoundary, refreshExclusions } from './boundary.js'
import { type ScanOptions, scan, scanUntilStill } from './capture/scan.js'
import { isSigned, linksIn, type Source, sourceAt } from './capture/source.js'
import {
  loadStatCache,
  removeStatCache,
  type StatCache,
  type StatCacheKey,
  saveStatCache,
} from './capture/stat-cache.js'
import {
  type Captured,
  type CaptureId,
  findCaptured,
  loadCaptured,
  type Origin,
  readCapture,
  storeCapture,
  treesOf,
  unlessLost,
} from './capture/stored.js'
import { filesMarked, storeTimes, tornFilesIn } from './capture/times.js'
import type { LeftOut } from './capture/walker.js'
import { type Change, changesIn, compare, compareRefs, type Edit, type Filter } from './compare.js'
import { catalogOf } from './content/catalog.js'
import type { Sink } from './content/framer.js'
import { GcLease } from './content/gc-lease.js'
import { PackWriter } from './content/pack-writer.js'
import { protect, protectStored } from './content/protect.js'
import { damagedAt, readRoot } from './content/trees.js'
import { gitRulesOf, type OuterPair, outerRulesOf } from './diff.js'
import { checkFolderArgument, ensureFolder, findFolder, realFolder, removeTree } from './disk/folders.js'
import { enterTop, isLocked, refuseToLock, unlock, whileUnlocked } from './disk/locked.js'
import { expectEntries } from './disk/pool.js'
import { lstat, unlessGone } from './disk/reading.js'
import { childPath, cleanPath, namesIn, pathsOf } from './format/names.js'
import type { SnapshotRef } from './format/pages.js'
import { TORN } from './format/times.js'
import { type GitOnDisk, Repositories } from './git/disk.js'
import { NO_OUTER_RULES, type OuterRules } from './git/ignores.js'
import { OuterReader } from './git/outer.js'
import { GIT } from './git/repository.js'
import { captureOf, findKept, rememberCapture } from './kept.js'
import { materialize, type SeedOptions } from './restore/materialize.js'
import { changesTo, isRuleFile, type RewriteOptions, rewrite, withoutBlocked } from './restore/rewrite.js'
import { presentTimes, recordedTimes, waitUntilAfter } from './restore/times.js'
import { checkContent } from './restore/write-files.js'
import { Rules, ruleNames } from './rules.js'
import { entriesWhere, type ProgressOptions, type Seen, seenAt } from './seen.js'

export interface FolderOptions {
  /** A person's folder: what is written or captured there is fsynced, and restores leave every `.git` alone. */
  readonly personal?: boolean | undefined
  /** Also leaves out what git ignores. */
  readonly gitignore?: boolean | undefined
  /** Belay's own folder, in which it may change a mode for a moment in order to read. */
  readonly own?: boolean | undefined
  /** Where these files have been before, besides their source. */
  readonly formerRoots?: readonly string[] | undefined
  /** What the folder held when it was last in use. Unless the folder is seeded, its source is read from this. */
  readonly last?: Captured | undefined
  /** Set if the folder is captured only to become part of another's snapshot. */
  readonly part?: PartBoundary | undefined
}

/** What a capture found. */
export interface Capture extends Captured {
  /** The files that kept changing while they were read, so that their stored bytes may be a mixture. */
  readonly tornFiles: string[]
}

interface CaptureOptions extends ProgressOptions {
  /** Looks only at these files and folders, and takes the rest to be as last seen. */
  readonly paths?: readonly string[] | undefined
  /** A ref that the caller keeps from gc. If a capture of `paths` gives the same ref, it makes no call to the store. */
  readonly kept?: SnapshotRef | undefined
}

/** What the folder held when it was last captured or seeded. */
interface Known extends StatCache {
  /** An epoch in which all of it was in the store. */
  readonly epoch?: number | undefined
  readonly leftOut?: readonly LeftOut[]
}

interface RestorePlan {
  readonly changes: Change[]
  readonly tornFiles: string[]
  /** Resolves to the ref of what the folder then holds. After a failure it can be called again. */
  apply(): Promise<SnapshotRef>
}

const restoreFilter = (
  store: Store,
  refs: readonly [SnapshotRef, SnapshotRef],
  outer: OuterPair,
  { gitignore, personal }: FolderOptions,
): Filter => ({
  rules: gitignore ? gitRulesOf(store, refs, outer) : [Rules.of(undefined), Rules.of(undefined)],
  ignoredBy: 'either',
  git: !!personal,
})

/** For a smaller change, asking what other processes have stored costs more than storing it twice. */
const WORTH_A_REFRESH = 64 * 1024
/** A capture starts again if gc, or damage, took content that it relied on. */
const MAX_ATTEMPTS = 4

/**
 * A folder that is captured again and again, each time at the cost of what has changed. It can also be seeded, restored
 * and removed. A restore destroys only what a capture has saved. Call one method at a time.
 */
export class Folder {
  readonly store: Store
  readonly key: StatCacheKey
  /** Keeps from gc all that is captured or written, until `close`. */
  readonly gcLease: GcLease
  readonly #options: FolderOptions
  #known: Known | undefined
  #source: Source | undefined
  #outer: OuterRules | undefined
  #outerReader: OuterReader | undefined
  #git: GitOnDisk | undefined
  readonly #repositories = new Repositories()

  constructor(store: Store, root: string, options: FolderOptions) {
    const { personal = false, gitignore = false } = options
    this.store = store
    this.key = { root: checkFolderArgument(root), personal, gitignore }
    this.#options = options
    this.gcLease = new GcLease(store)
  }

  /** What the last capture or seed found. */
  get captured(): Capture {
    const { ref, capture, tree } = this.expectKnown()
    return { ref, capture, tornFiles: tornFilesIn(tree) }
  }

  /** The folder that these files were first captured from. Known once they have been captured or seeded. */
  get source(): Source | undefined {
    return this.#source
  }

  /** git's rules from outside the folder, as of the last capture or seed. A copy has those of its source. */
  get outer(): OuterRules | undefined {
    return this.#outer
  }

  /** The present and earlier paths of these files that some file's bytes name, as of the last capture. */
  get pointedAt(): string[] {
    return this.#known?.tree.marks?.filter((mark) => mark !== TORN) ?? []
  }

  filesPointingAt(path: string): Iterable<string> {
    return filesMarked(this.expectKnown().tree, path)
  }

  /** Whether this store captured that folder or made it for a session. An imported archive could name any path. */
  async isKnownPath(path: string): Promise<boolean> {
    if (this.#source?.paths.includes(path) && (await isSigned(this.store, this.#source))) return true
    return holdsSessions(this.store, dirname(path))
  }

  /** The outermost part of a folder's path that the rules exclude, if any. */
  excludedAt(path: string): string | undefined {
    const { tree } = this.expectKnown()
    let { rules } = boundaryOf(this.store, this.key.root, this.#git)
    let reached = ''
    for (const name of namesIn(path)) {
      rules = rules.enter(reached, seenAt(tree, reached)?.rules, this.#git?.consulted.get(reached))
      reached = childPath(reached, name)
      if (rules.excludes(reached, true)) return reached
    }
    return undefined
  }

  expectKnown(): Known {
    if (!this.#known) throw new UsageError('invalid_argument', 'Capture the folder first.')
    return this.#known
  }

  /** A folder that is given a snapshot's files takes on that snapshot's source and outer git rules. */
  #inherit({ source = this.#source, outer = this.#outer }: Origin): void {
    this.#source = source
    this.#outer = outer
  }

  #linksIn(root: string, source = this.#source) {
    return source && linksIn(root, source, this.#options.formerRoots)
  }

  /** Stores what the folder holds now. The snapshot is durable on return, and safe from gc until `close`. */
  async capture({ paths, ...rest }: CaptureOptions = {}): Promise<SnapshotRef> {
    const root = realFolder(this.key.root)
    const trees = paths && this.#treesAt(root, paths)
    return (await this.#rescan(root, trees && { trees }, rest)).ref
  }

  /** Captures what is in `scope`, or else everything. */
  async #rescan(
    root: string,
    scope: Pick<ScanOptions, 'trees' | 'entries' | 'tornIn'> | undefined,
    { kept, ...progress }: ProgressOptions & Pick<CaptureOptions, 'kept'> = {},
  ): Promise<Known> {
    const store = this.store
    const catalog = catalogOf(store)
    const { own = false, formerRoots = [], part } = this.#options
    enterTop(root, own)
    if (!this.#known) scope = undefined
    if (!scope) await Promise.all([refreshExclusions(store), captureKey(store)])
    let before: Known | undefined = this.#known ?? (await this.#loadKnown())
    const git = await this.#readGitRules(root, before)
    const boundary = { ...boundaryOf(store, root, git), ...part }
    const source = this.#source as Source
    const marked = before?.tree.marks?.filter((mark) => mark !== TORN) ?? []
    const lookFor = part ? [] : [...new Set([root, ...source.paths, ...formerRoots, ...marked])]

    for (let attempt = 1; ; attempt++) {
      progress.signal?.throwIfAborted()
      if (before?.epoch === undefined) await catalog.refresh()
      const since = before ? before.epoch : catalog.epoch
      const sink = new PackWriter(this.gcLease)
      const storeAll = async () => {
        const found = await scanUntilStill(root, {
          ...progress,
          tornIn: before?.tree,
          ...(scope ?? { trees: [''] }),
          before: before?.tree,
          boundary,
          boundaryChanged: !!before && (before.signature !== boundary.signature || (!!git && !git.outdated)),
          outdated: git?.outdated,
          links: this.#linksIn(root),
          lookFor,
          unlocks: own,
          sink,
          beforeReading: (bytes) => (bytes > WORTH_A_REFRESH && before ? catalog.refresh() : undefined),
          durable: this.key.personal,
        })
        return { ...found, capture: await this.storeCapture(root, found.tree, sink) }
      }
      const { tree, capture, folders, leftOut } = await storeAll().finally(sink.settled)
      await sink.finish(tree.id, capture)

      // If nothing changed since a ref that the caller keeps, there is nothing new to protect from gc.
      const isAsKept = scope && since !== undefined && tree.id === kept && capture === before?.capture
      const protection = isAsKept ? { epoch: since } : await protect(this.gcLease, [tree.id, capture], since)
      if (!protection.fault) {
        catalog.rememberWhole(protection.epoch, [...folders, capture])
        rememberCapture(store, { ref: tree.id, capture }, 'incidental')
        const all = [...((scope && before?.leftOut) ?? []), ...leftOut]
        const latest = [...new Map(all.map((each) => [each.path, each])).values()]
        const within = { signature: boundary.signature, consulted: git?.consulted }
        return (this.#known = { tree, ref: tree.id, capture, ...within, epoch: protection.epoch, leftOut: latest })
      }
      if (attempt === MAX_ATTEMPTS) throw damagedAt(protection.fault.paths)
      before = scope = undefined
    }
  }

  /** The paths with their links followed. Undefined if a locked folder is in the way: only a whole scan unlocks it. */
  #treesAt(root: string, paths: readonly string[]): string[] | undefined {
    try {
      return paths.flatMap((path) => followLinks(root, cleanPath(path)))
    } catch (error) {
      if (this.#options.own && hasKind(error, 'capture_failed')) return undefined
      throw error
    }
  }

  /** Before the first scan: loads the folder's source, and its stat cache or else its last capture. */
  async #loadKnown(): Promise<Known | undefined> {
    const store = this.store
    const { last } = this.#options
    const stored = last?.capture && (await readCapture(store, last.ref, last.capture).catch(unlessLost))
    const source = (this.#source ??= stored ? stored.source : await sourceAt(store, this.key.root))
    this.#outer ??= stored ? stored.outer : undefined
    const names = ruleNames(this.key.gitignore)
    const cached = await loadStatCache(store, this.key, source, names)
    if (cached || !last) return cached
    // The last capture has no stamps, so every file is read again. But it keeps the times of unchanged folders.
    const found = await findCaptured(store, last, names)
    return found && { ...last, tree: found.tree, signature: '' }
  }

  /** Outer git rules are read from disk only at the source. A copy may lie anywhere, even in another repository. */
  #readerAt(root: string): OuterReader | undefined {
    const { own, part } = this.#options
    if (own || part || root !== this.#source?.paths[0]) return undefined
    return (this.#outerReader ??= new OuterReader(root, this.key.gitignore))
  }

  /** git's rules as they are now, if they count here. */
  async #readGitRules(root: string, before?: Known): Promise<GitOnDisk | undefined> {
    const reader = this.#readerAt(root)
    if (!this.key.gitignore) return undefined
    const outer = reader ? await reader.read(true) : this.#outer
    return (this.#git = await this.#repositories.look(root, outer ?? NO_OUTER_RULES, before?.consulted))
  }

  /** Stores the capture of a tree: its times, its source and the outer git rules. */
  async storeCapture(root: string, tree: Seen, sink: Sink): Promise<CaptureId> {
    const reader = this.#readerAt(root)
    if (reader) this.#outer = await reader.read(!!seenAt(tree, GIT))
    return storeCapture(sink, tree.id, this.#source as Source, await storeTimes(tree, sink), this.#outer)
  }

  /** Writes a snapshot into the folder, which must be empty or absent. If it fails, it takes back what it wrote. */
  async seed(ref: SnapshotRef, options: SeedOptions = {}): Promise<void> {
    const store = this.store
    const { root: dir, personal, gitignore } = this.key
    const { signal } = options
    const { tree, capture, source, epoch } = await store.retry(() => this.#loadSeed(ref, options), { signal })
    const { root } = ensureFolder(dir)
    const { signature } = boundaryOf(store, root, undefined)
    const writing = { ...options, links: this.#linksIn(root), durable: personal }
    await store.retryEach(() => materialize(store, root, tree, writing), { signal })
    await (await this.#readGitRules(root))?.repositoryAt('')
    // The snapshot may have been made without git's rules. An empty signature makes the next scan apply them.
    if (source) this.#known = { tree, ref, capture, epoch, signature: gitignore ? '' : signature }
    // Without a capture, only reading the files tells which absolute paths they contain.
    else await store.retry(() => this.capture({ signal }), { signal })
  }

  async #loadSeed(ref: SnapshotRef, { capture: given, signal }: SeedOptions) {
    const { store, key } = this
    expectEntries((await readRoot(store, ref)).size)
    const capture = given ?? (await captureOf(store, ref))
    // A new try of the whole would take a second lease if only the answer to the first was lost.
    const epoch = await store.retryEach(() => protectStored(this.gcLease, treesOf({ ref, capture })), { signal })
    const { tree, source, outer } = await loadCaptured(store, { ref, capture }, ruleNames(key.gitignore))
    this.#inherit({
      source: source ?? (await sourceAt(store, (await findKept(store, ref))?.source ?? key.root)),
      outer,
    })
    return { tree, capture, source, epoch }
  }

  /** What it takes to get from the last capture to `ref`. Touches nothing, and rejects if needed content is damaged. */
  async planRestore(ref: SnapshotRef, capture?: CaptureId): Promise<RestorePlan> {
    const store = this.store
    const planned = this.expectKnown()
    const { personal, gitignore } = this.key
    const root = realFolder(this.key.root)
    await protectStored(this.gcLease, treesOf({ ref, capture }))
    const { tree: target, source, outer } = await loadCaptured(store, { ref, capture }, [], planned.tree)
    const filter = restoreFilter(store, [planned.ref, ref], [this.outer, outer ?? this.outer], this.key)
    const isOnDisk = (path: string) => !!unlessGone(childPath(root, path), lstat)
    const editsFrom = ({ tree, leftOut }: Known) =>
      compare(store, [tree, target], { ...filter, spared: new Set(leftOut?.map(({ path }) => path)), isOnDisk })
    const { plannedEdits, changes } = await whileUnlocked(root, this.#lockedIn(planned), async () => {
      const plannedEdits = await editsFrom(planned)
      return { plannedEdits, changes: await changesTo(root, withoutBlocked(root, plannedEdits)) }
    })
    if (!this.#options.own) refuseToLock(plannedEdits)
    await checkContent(store, plannedEdits)

    const apply = async () => {
      const known = await this.#unlocked(root)
      const edits = known === planned ? plannedEdits : await editsFrom(known)
      const restore = { found: known.tree, target, edits, sparesGit: personal }
      const excludesSome =
        gitignore || entriesWhere(known.tree, ({ rules }) => !!rules).length > 0 || edits.some(isRuleFile)
      const times = excludesSome ? presentTimes(restore) : recordedTimes(restore)
      await this.#rewrite(root, known, edits, {
        times,
        links: this.#linksIn(root, source),
        durable: personal,
        breaksLinks: !personal,
      })
      this.#inherit({ source, outer })
      if (excludesSome) await waitUntilAfter(times.values())
      const entries = [...pathsOf(edits), ...times.keys()]
      return (await this.#rescan(root, { entries, tornIn: target })).ref
    }
    return { changes, tornFiles: tornFilesIn(target), apply }
  }

  #lockedIn({ tree }: Known) {
    return this.#options.own ? entriesWhere(tree, isLocked).filter(({ path }) => path) : []
  }

  /** Unlocks the locked entries and captures their new modes, so that the restore's edits put the old ones back. */
  async #unlocked(root: string): Promise<Known> {
    const known = this.expectKnown()
    const locked = this.#lockedIn(known)
    unlock(root, locked)
    return locked.length > 0 ? this.#rescan(root, { entries: pathsOf(locked) }) : known
  }

  async #rewrite(root: string, known: Known, edits: readonly Edit[], options: Omit<RewriteOptions, 'seen' | 'drafts'>) {
    const { tree: seen } = await scan(root, {
      before: known.tree,
      entries: pathsOf(edits),
      links: this.#linksIn(root),
    })
    const drafts = known.leftOut?.filter(({ reason }) => reason === 'draft').map(({ path }) => path) ?? []
    await rewrite(this.store, root, edits, { ...options, seen, drafts })
  }

  /** Removes a folder of Belay's own, with what is excluded from it too. Capture it first. */
  async remove(): Promise<void> {
    const root = findFolder(this.key.root)
    this.#known = undefined
    if (root) await removeTree(root)
    await removeStatCache(this.store, this.key)
  }

  /** Keeps the stat cache for the next time that this folder is opened, and lets gc have what only this held. */
  async close(): Promise<void> {
    const known = this.#known
    this.#known = undefined
    await Promise.all([this.gcLease.release(), known && saveStatCache(this.store, this.key, known)])
  }
}

export const openFolder = (store: Store, root: string, options: FolderOptions = {}): Folder =>
  new Folder(store, root, options)

/** The changes that a restore would make to a folder that holds `from`. */
export async function planBetween(
  store: Store,
  from: SnapshotRef,
  to: SnapshotRef,
  options: FolderOptions = {},
): Promise<Change[]> {
  const { last } = options
  const outer = await outerRulesOf(store, [from, to], { baseCapture: last?.ref === from ? last.capture : undefined })
  return changesIn(await compareRefs(store, from, to, restoreFilter(store, [from, to], outer, options)))
}
