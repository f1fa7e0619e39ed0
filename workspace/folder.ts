import { UsageError } from '../errors.js'
import type { Store } from '../store-adapters/store.js'
import {
  boundaryOf,
  checkFolderArgument,
  ensureFolder,
  findFolder,
  followLinks,
  realFolder,
  refreshExclusions,
  type Skipped,
} from './boundary.js'
import { type ScanOptions, scan } from './capture/scan.js'
import { loadStatCache, removeStatCache, saveStatCache } from './capture/stat-cache.js'
import type { LeftOut } from './capture/survey.js'
import { type Blinds, type Change, changesIn, compare, compareRefs, type Edit } from './compare.js'
import { catalogOf } from './content/catalog.js'
import { DISCARD } from './content/framer.js'
import { Hold } from './content/hold.js'
import { PackWriter } from './content/pack-writer.js'
import { protect, protectStored, rememberWhole } from './content/protect.js'
import { damagedAt, readRoot } from './content/trees.js'
import { actOn } from './disk/actions.js'
import { expectEntries } from './disk/pool.js'
import { lstat, unlessGone } from './disk/reading.js'
import { childPath, cleanPath, namesIn } from './format/names.js'
import type { SnapshotRef } from './format/pages.js'
import { pacedEach } from './pacing.js'
import { materialize, type SeedOptions } from './restore/materialize.js'
import { type RewriteOptions, rewrite, withoutBlocked } from './restore/rewrite.js'
import { checkContent } from './restore/write-files.js'
import { GIT, Rules } from './rules.js'
import { everyEntry, loadTree, type Seen, type Watched } from './seen.js'

export interface FolderOptions {
  /** A person's folder: what is written or captured there is fsynced, and restores leave every `.git` alone. */
  readonly personal?: boolean | undefined
  /** Also leaves out what `.gitignore` files and `.git/info/exclude` ignore. */
  readonly gitignore?: boolean | undefined
}

export interface CaptureOptions extends Watched {
  /** Looks only at these files and folders, and takes the rest to be as last seen. */
  readonly paths?: readonly string[] | undefined
  /** A ref that the caller keeps from gc. A look at `paths` that still finds it there asks the store nothing. */
  readonly kept?: SnapshotRef | undefined
  /** Told of each entry that is left out although no rule excludes it. */
  readonly onSkipped?: ((skipped: Skipped) => void) | undefined
}

export interface RestorePlan {
  readonly changes: Change[]
  /** Resolves to the ref of what the folder then holds. After a failure it can be called again. */
  apply(): Promise<SnapshotRef>
}

/** What the folder held when it was last captured or seeded. */
interface Known {
  readonly tree: Seen
  readonly signature: string
  /** An epoch in which all of it was in the store. */
  readonly epoch?: number | undefined
  readonly leftOut?: readonly LeftOut[]
}

/** For a smaller change, asking what other processes have stored costs more than storing it twice. */
const WORTH_A_REFRESH = 64 * 1024
/** A capture starts again if gc, or damage, took content that it relied on. */
const MAX_ATTEMPTS = 4

const restoreBlinds = (rules: Rules, personal: boolean | undefined): Blinds => ({
  rules: [rules, rules],
  ignoredBy: 'either',
  git: !!personal,
})

/** A folder that is captured again and again. Call one method at a time. */
export class Folder implements AsyncDisposable {
  readonly #store: Store
  readonly #key: { root: string; personal: boolean; gitignore: boolean }
  readonly #hold: Hold
  #known: Known | undefined

  constructor(store: Store, root: string, { personal = false, gitignore = false }: FolderOptions) {
    this.#store = store
    this.#key = { root: checkFolderArgument(root), personal, gitignore }
    this.#hold = new Hold(store)
  }

  /** Writes a snapshot into the folder, which must be empty or absent. If it fails, it takes back what it wrote. */
  async seed(ref: SnapshotRef, options: SeedOptions = {}): Promise<void> {
    const { root: dir, personal, gitignore } = this.#key
    const top = await readRoot(this.#store, ref)
    expectEntries(top.size)
    const epoch = await protectStored(this.#hold, [ref])
    const { root } = ensureFolder(dir)
    const { rules, signature } = boundaryOf(this.#store, root, gitignore)
    const tree = await loadTree(this.#store, top, rules.names)
    await materialize(this.#store, root, tree, { ...options, durable: personal })
    // The snapshot may have been made without git's rules, so they have yet to be applied.
    this.#known = { tree, epoch, signature: gitignore ? '' : signature }
  }

  /** Stores what the folder holds now. The snapshot is durable on return, and safe from gc until `close`. */
  async capture({ paths, onSkipped, ...rest }: CaptureOptions = {}): Promise<SnapshotRef> {
    const root = realFolder(this.#key.root)
    const trees = paths?.flatMap((path) => followLinks(root, cleanPath(path)))
    const { tree, leftOut = [] } = await this.#capture(root, trees && { trees }, rest)
    for (const { path, reason } of leftOut) if (reason !== 'draft') onSkipped?.({ path, reason })
    return tree.id
  }

  async #capture(
    root: string,
    scope: Pick<ScanOptions, 'trees' | 'entries'> | undefined,
    { kept, ...watched }: Watched & Pick<CaptureOptions, 'kept'> = {},
  ): Promise<Known> {
    const store = this.#store
    const catalog = catalogOf(store)
    if (!this.#known) scope = undefined
    if (!scope) await refreshExclusions(store)
    const boundary = boundaryOf(store, root, this.#key.gitignore)
    let before: Known | undefined = this.#known ?? (await loadStatCache(store, this.#key, boundary.rules.names))

    for (let attempt = 1; ; attempt++) {
      watched.signal?.throwIfAborted()
      if (before?.epoch === undefined) await catalog.refresh()
      const since = before ? before.epoch : catalog.epoch
      const sink = new PackWriter(this.#hold)
      const { tree, folders, leftOut } = await scan(root, {
        ...watched,
        ...(scope ?? { trees: [''] }),
        before: before?.tree,
        boundary,
        boundaryChanged: !!before && before.signature !== boundary.signature,
        sink,
        beforeReading: (bytes) => (bytes > WORTH_A_REFRESH && before ? catalog.refresh() : undefined),
        durable: this.#key.personal,
      }).finally(sink.settled)
      await sink.finish(tree.id)

      const isAsKept = scope && since !== undefined && tree.id === kept && tree.id === before?.tree.id
      const protection = isAsKept ? { epoch: since } : await protect(this.#hold, [tree.id], since)
      if (!protection.fault) {
        rememberWhole(catalog, protection.epoch, folders)
        const all = [...((scope && before?.leftOut) ?? []), ...leftOut]
        const latest = [...new Map(all.map((each) => [each.path, each])).values()]
        return (this.#known = { tree, signature: boundary.signature, epoch: protection.epoch, leftOut: latest })
      }
      if (attempt === MAX_ATTEMPTS) throw damagedAt(protection.fault.paths)
      before = scope = undefined
    }
  }

  /** What it takes to get from the last capture to `ref`. Touches nothing, and rejects if needed content is damaged. */
  async planRestore(ref: SnapshotRef): Promise<RestorePlan> {
    const store = this.#store
    const known = this.#known
    if (!known) throw new UsageError('invalid_argument', 'Capture the folder before planning a restore.')
    const { personal, gitignore } = this.#key
    const root = realFolder(this.#key.root)
    await protectStored(this.#hold, [ref])
    const blinds = restoreBlinds(boundaryOf(store, root, gitignore).rules, personal)
    const spared = new Set(known.leftOut?.map(({ path }) => path))
    const isOnDisk = (path: string) => !!unlessGone(childPath(root, path), lstat)
    const edits = await compare(store, [known.tree, await readRoot(store, ref)], { ...blinds, spared, isOnDisk })
    await checkContent(store, edits)

    const apply = async () => {
      await this.#rewrite(root, known, edits, { durable: personal })
      return (await this.#capture(root, { entries: edits.map(({ path }) => path) })).tree.id
    }
    return { changes: changesIn(withoutBlocked(root, edits)), apply }
  }

  async #rewrite(
    root: string,
    known: Known,
    edits: readonly Edit[],
    options: Pick<RewriteOptions, 'durable' | 'lenient'>,
  ) {
    const { tree: seen } = await scan(root, {
      before: known.tree,
      entries: edits.map(({ path }) => path),
      sink: DISCARD,
    })
    const drafts = known.leftOut?.filter(({ reason }) => reason === 'draft').map(({ path }) => path) ?? []
    await rewrite(this.#store, root, edits, { ...options, seen, drafts })
  }

  /** Removes what the last capture saved and has not changed since, and then the folder if that leaves it empty. */
  async clear(): Promise<void> {
    const root = findFolder(this.#key.root)
    const known = this.#known
    this.#known = undefined
    if (root && known) {
      const edits: Edit[] = []
      await pacedEach(everyEntry(known.tree), ({ path, entry }) => {
        const isSpared = !path || (this.#key.personal && namesIn(path).includes(GIT))
        if (!isSpared) edits.push({ path, before: entry, after: undefined })
      })
      await this.#rewrite(root, known, edits, { lenient: true })
    }
    if (root) await actOn(root, 'removeFolder', [''], (path) => [path])
    await removeStatCache(this.#store, this.#key)
  }

  /** Keeps the stat cache for the next time that this folder is opened, and lets gc have what only this held. */
  async close(): Promise<void> {
    const known = this.#known
    this.#known = undefined
    await Promise.all([
      this.#hold.release(),
      known && saveStatCache(this.#store, this.#key, known.tree, known.signature),
    ])
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close()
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
  const rules = Rules.of(options.gitignore ? '' : undefined)
  return changesIn(await compareRefs(store, from, to, restoreBlinds(rules, options.personal)))
}
