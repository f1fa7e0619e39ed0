import { dirname } from 'node:path'
import { hasKind, UsageError } from '../../errors.js'
import { captureKey } from '../../store-adapters/capture-key.js'
import type { Store } from '../../store-adapters/store.js'
import {
  boundaryOf,
  checkFolderArgument,
  followLinks,
  holdsSessions,
  realFolder,
  refreshExclusions,
} from '../boundary.js'
import { catalogOf } from '../content/catalog.js'
import type { Sink } from '../content/framer.js'
import { GcLease } from '../content/gc-lease.js'
import { PackWriter } from '../content/pack-writer.js'
import { protect, rememberWhole } from '../content/protect.js'
import { damagedAt } from '../content/trees.js'
import { enterTop } from '../disk/locked.js'
import { childPath, cleanPath, namesIn } from '../format/names.js'
import type { SnapshotRef } from '../format/pages.js'
import { TORN } from '../format/times.js'
import { type GitOnDisk, Repositories } from '../git/disk.js'
import type { Part } from '../git/graft.js'
import { NO_OUTER_RULES, type OuterRules } from '../git/ignores.js'
import { OuterReader } from '../git/outer.js'
import { GIT } from '../git/repository.js'
import { rememberCapture } from '../kept.js'
import { ruleNames } from '../rules.js'
import { type Seen, seenAt, type Watched } from '../seen.js'
import { type ScanOptions, scanUntilStill } from './scan.js'
import { isSigned, linksIn, type Source, sourceAt } from './source.js'
import { loadStatCache, type StatCache, type StatCacheKey, saveStatCache } from './stat-cache.js'
import {
  type Captured,
  type CaptureId,
  findCaptured,
  type Origin,
  readCapture,
  storeCapture,
  unlessLost,
} from './stored.js'
import { filesMarked, sealTimes } from './times.js'
import type { LeftOut } from './walker.js'

export interface FolderOptions {
  /** A person's folder: what is written or captured there is fsynced, and restores leave every `.git` alone. */
  readonly personal?: boolean | undefined
  /** Also leaves out what git ignores. */
  readonly gitignore?: boolean | undefined
  /** Belay's own folder, in which it may change a mode for a moment in order to read. */
  readonly own?: boolean | undefined
  /** Where these files have been before, besides their source. */
  readonly formerRoots?: readonly string[] | undefined
  /** What the folder held when it was last in use. It tells the source, unless the folder is seeded. */
  readonly last?: Captured | undefined
  /** Set if the folder is captured only to be grafted into another. */
  readonly part?: Part | undefined
}

/** What a capture found. */
export interface Capture extends Captured {
  /** The files that kept changing while they were read, so that their stored bytes may be a mixture. */
  readonly tornFiles: string[]
}

export interface CaptureOptions extends Watched {
  /** Looks only at these files and folders, and takes the rest to be as last seen. */
  readonly paths?: readonly string[] | undefined
  /** A ref that the caller keeps from gc. A look at `paths` that still finds it there asks the store nothing. */
  readonly kept?: SnapshotRef | undefined
}

/** What the folder held when it was last captured or seeded. */
export interface Known extends StatCache {
  /** An epoch in which all of it was in the store. */
  readonly epoch?: number | undefined
  readonly leftOut?: readonly LeftOut[]
}

/** For a smaller change, asking what other processes have stored costs more than storing it twice. */
const WORTH_A_REFRESH = 64 * 1024
/** A capture starts again if gc, or damage, took content that it relied on. */
const MAX_ATTEMPTS = 4

/** A folder that is captured again and again, each time at the cost of what has changed. Call one method at a time. */
export class CapturedFolder {
  readonly store: Store
  readonly key: StatCacheKey
  /** Keeps from gc all that is captured or written, until `close`. */
  readonly gcLease: GcLease
  protected readonly options: FolderOptions
  protected known: Known | undefined
  #source: Source | undefined
  #outer: OuterRules | undefined
  #outerReader: OuterReader | undefined
  #git: GitOnDisk | undefined
  readonly #repositories = new Repositories()

  constructor(store: Store, root: string, options: FolderOptions) {
    const { personal = false, gitignore = false } = options
    this.store = store
    this.key = { root: checkFolderArgument(root), personal, gitignore }
    this.options = options
    this.gcLease = new GcLease(store)
  }

  /** What the last capture or seed found. */
  get captured(): Capture {
    const { ref, capture, tree } = this.expectKnown()
    return { ref, capture, tornFiles: [...filesMarked(tree, TORN)] }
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
    return this.known?.tree.marks?.filter((mark) => mark !== TORN) ?? []
  }

  filesPointingAt(path: string): Iterable<string> {
    return filesMarked(this.expectKnown().tree, path)
  }

  /** Whether this store has itself captured that folder or made it for a session, and not just read of it in an archive. */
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
    if (!this.known) throw new UsageError('invalid_argument', 'Capture the folder first.')
    return this.known
  }

  /** Once the folder holds a snapshot's files, it has that snapshot's surroundings too. */
  protected inherit({ source = this.#source, outer = this.#outer }: Origin): void {
    this.#source = source
    this.#outer = outer
  }

  protected linksIn(root: string, source = this.#source) {
    return source && linksIn(root, source, this.options.formerRoots)
  }

  /** Stores what the folder holds now. The snapshot is durable on return, and safe from gc until `close`. */
  async capture({ paths, ...rest }: CaptureOptions = {}): Promise<SnapshotRef> {
    const root = realFolder(this.key.root)
    const trees = paths && this.#treesAt(root, paths)
    return (await this.rescan(root, trees && { trees }, rest)).ref
  }

  /** Captures what is in `scope`, or else everything. */
  protected async rescan(
    root: string,
    scope: Pick<ScanOptions, 'trees' | 'entries' | 'tornIn'> | undefined,
    { kept, ...watched }: Watched & Pick<CaptureOptions, 'kept'> = {},
  ): Promise<Known> {
    const store = this.store
    const catalog = catalogOf(store)
    const { own = false, formerRoots = [], part } = this.options
    enterTop(root, own)
    if (!this.known) scope = undefined
    if (!scope) await Promise.all([refreshExclusions(store), captureKey(store)])
    let before: Known | undefined = this.known ?? (await this.#recall())
    const git = await this.lookAtGit(root, before)
    const boundary = { ...boundaryOf(store, root, git), ...part }
    const source = this.#source as Source
    const marked = before?.tree.marks?.filter((mark) => mark !== TORN) ?? []
    const lookFor = part ? [] : [...new Set([root, ...source.paths, ...formerRoots, ...marked])]

    for (let attempt = 1; ; attempt++) {
      watched.signal?.throwIfAborted()
      if (before?.epoch === undefined) await catalog.refresh()
      const since = before ? before.epoch : catalog.epoch
      const sink = new PackWriter(this.gcLease)
      const storeAll = async () => {
        const found = await scanUntilStill(root, {
          ...watched,
          tornIn: before?.tree,
          ...(scope ?? { trees: [''] }),
          before: before?.tree,
          boundary,
          boundaryChanged: !!before && (before.signature !== boundary.signature || (!!git && !git.outdated)),
          outdated: git?.outdated,
          links: this.linksIn(root),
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

      const isAsKept = scope && since !== undefined && tree.id === kept && capture === before?.capture
      const protection = isAsKept ? { epoch: since } : await protect(this.gcLease, [tree.id, capture], since)
      if (!protection.fault) {
        rememberWhole(catalog, protection.epoch, [...folders, capture])
        rememberCapture(store, { ref: tree.id, capture }, 'incidental')
        const all = [...((scope && before?.leftOut) ?? []), ...leftOut]
        const latest = [...new Map(all.map((each) => [each.path, each])).values()]
        const within = { signature: boundary.signature, consulted: git?.consulted }
        return (this.known = { tree, ref: tree.id, capture, ...within, epoch: protection.epoch, leftOut: latest })
      }
      if (attempt === MAX_ATTEMPTS) throw damagedAt(protection.fault.paths)
      before = scope = undefined
    }
  }

  /** Undefined if a locked folder hides where the paths lead. Only a whole scan lets itself into that. */
  #treesAt(root: string, paths: readonly string[]): string[] | undefined {
    try {
      return paths.flatMap((path) => followLinks(root, cleanPath(path)))
    } catch (error) {
      if (this.options.own && hasKind(error, 'capture_failed')) return undefined
      throw error
    }
  }

  /** What can be known of the folder before its first scan. */
  async #recall(): Promise<Known | undefined> {
    const store = this.store
    const { last } = this.options
    const stored = last?.capture && (await readCapture(store, last.ref, last.capture).catch(unlessLost))
    const source = (this.#source ??= stored ? stored.source : await sourceAt(store, this.key.root))
    this.#outer ??= stored ? stored.outer : undefined
    const names = ruleNames(this.key.gitignore)
    const cached = await loadStatCache(store, this.key, source, names)
    if (cached || !last) return cached
    // With no stamps it vouches for nothing, but it has the times of the folders.
    const found = await findCaptured(store, last, names)
    return found && { ...last, tree: found.tree, signature: '' }
  }

  /** Only the source has rules around it that count. A copy may lie anywhere, even in some other repository. */
  #readerAt(root: string): OuterReader | undefined {
    const { own, part } = this.options
    if (own || part || root !== this.#source?.paths[0]) return undefined
    return (this.#outerReader ??= new OuterReader(root, this.key.gitignore))
  }

  /** git's rules as they are now, if they count here. */
  protected async lookAtGit(root: string, before?: Known): Promise<GitOnDisk | undefined> {
    const reader = this.#readerAt(root)
    if (!this.key.gitignore) return undefined
    const outer = reader ? await reader.read(true) : this.#outer
    return (this.#git = await this.#repositories.look(root, outer ?? NO_OUTER_RULES, before?.consulted))
  }

  /** Adds to a tree's ref its times, and what is known of its surroundings. */
  async storeCapture(root: string, tree: Seen, sink: Sink): Promise<CaptureId> {
    const reader = this.#readerAt(root)
    if (reader) this.#outer = await reader.read(!!seenAt(tree, GIT))
    return storeCapture(sink, tree.id, this.#source as Source, await sealTimes(tree, sink), this.#outer)
  }

  /** Keeps the stat cache for the next time that this folder is opened, and lets gc have what only this held. */
  async close(): Promise<void> {
    const known = this.known
    this.known = undefined
    await Promise.all([this.gcLease.release(), known && saveStatCache(this.store, this.key, known)])
  }
}
