import type { Store } from '../store-adapters/store.js'
import { boundaryOf, ensureFolder, findFolder, realFolder } from './boundary.js'
import { CapturedFolder, type FolderOptions, type Known } from './capture/folder.js'
import { scan } from './capture/scan.js'
import { sourceAt } from './capture/source.js'
import { removeStatCache } from './capture/stat-cache.js'
import { type CaptureId, loadCaptured, treesOf } from './capture/stored.js'
import { filesMarked } from './capture/times.js'
import { type Blinds, type Change, changesIn, compare, compareRefs, type Edit } from './compare.js'
import { DISCARD } from './content/framer.js'
import { protectStored } from './content/protect.js'
import { readRoot } from './content/trees.js'
import { gitRulesOf, type OuterPair, outerRulesOf } from './diff.js'
import { isLocked, refuseToLock, unlock, whileUnlocked } from './disk/locked.js'
import { expectEntries } from './disk/pool.js'
import { lstat, unlessGone } from './disk/reading.js'
import { childPath } from './format/names.js'
import type { SnapshotRef } from './format/pages.js'
import { TORN } from './format/times.js'
import { captureOf, findKept } from './kept.js'
import { removeTree } from './remove-tree.js'
import { materialize, type SeedOptions } from './restore/materialize.js'
import { changesTo, isRuleFile, type RewriteOptions, rewrite, withoutBlocked } from './restore/rewrite.js'
import { presentTimes, recordedTimes, waitUntilAfter } from './restore/times.js'
import { checkContent } from './restore/write-files.js'
import { Rules, ruleNames } from './rules.js'
import { entriesWhere } from './seen.js'

export interface RestorePlan {
  readonly changes: Change[]
  readonly tornFiles: string[]
  /** Resolves to the ref of what the folder then holds. After a failure it can be called again. */
  apply(): Promise<SnapshotRef>
}

const restoreBlinds = (
  store: Store,
  refs: readonly [SnapshotRef, SnapshotRef],
  outer: OuterPair,
  { gitignore, personal }: FolderOptions,
): Blinds => ({
  rules: gitignore ? gitRulesOf(store, refs, outer) : [Rules.of(undefined), Rules.of(undefined)],
  ignoredBy: 'either',
  git: !!personal,
})

/** A captured folder that is also written: seeded, restored and removed. A restore destroys only what a capture has saved. */
export class Folder extends CapturedFolder {
  /** Writes a snapshot into the folder, which must be empty or absent. If it fails, it takes back what it wrote. */
  async seed(ref: SnapshotRef, options: SeedOptions = {}): Promise<void> {
    const store = this.store
    const { root: dir, personal, gitignore } = this.key
    const { signal } = options
    const { tree, capture, source, epoch } = await store.retry(() => this.#loadSeed(ref, options), { signal })
    const { root } = ensureFolder(dir)
    const { signature } = boundaryOf(store, root, undefined)
    const writing = { ...options, links: this.linksIn(root), durable: personal }
    await store.retryEach(() => materialize(store, root, tree, writing), { signal })
    await (await this.lookAtGit(root))?.repositoryAt('')
    // The snapshot may have been made without git's rules, so they have yet to be applied.
    if (source) this.known = { tree, ref, capture, epoch, signature: gitignore ? '' : signature }
    // Only reading the files tells which paths they name.
    else await store.retry(() => this.capture({ signal }), { signal })
  }

  async #loadSeed(ref: SnapshotRef, { capture: given, signal }: SeedOptions) {
    const { store, key } = this
    expectEntries((await readRoot(store, ref)).size)
    const capture = given ?? (await captureOf(store, ref))
    // A new try of the whole would take a second lease if only the answer to the first was lost.
    const epoch = await store.retryEach(() => protectStored(this.gcLease, treesOf({ ref, capture })), { signal })
    const { tree, source, outer } = await loadCaptured(store, { ref, capture }, ruleNames(key.gitignore))
    this.inherit({ source: source ?? (await sourceAt(store, (await findKept(store, ref))?.source ?? key.root)), outer })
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
    const blinds = restoreBlinds(store, [planned.ref, ref], [this.outer, outer ?? this.outer], this.key)
    const isOnDisk = (path: string) => !!unlessGone(childPath(root, path), lstat)
    const editsFrom = ({ tree, leftOut }: Known) =>
      compare(store, [tree, target], { ...blinds, spared: new Set(leftOut?.map(({ path }) => path)), isOnDisk })
    const { plannedEdits, changes } = await whileUnlocked(root, this.#lockedIn(planned), async () => {
      const plannedEdits = await editsFrom(planned)
      return { plannedEdits, changes: await changesTo(root, withoutBlocked(root, plannedEdits)) }
    })
    if (!this.options.own) refuseToLock(plannedEdits)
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
        links: this.linksIn(root, source),
        durable: personal,
        breaksLinks: !personal,
      })
      this.inherit({ source, outer })
      if (excludesSome) await waitUntilAfter(times.values())
      const entries = [...edits.map(({ path }) => path), ...times.keys()]
      return (await this.rescan(root, { entries, tornIn: target })).ref
    }
    return { changes, tornFiles: [...filesMarked(target, TORN)], apply }
  }

  #lockedIn({ tree }: Known) {
    return this.options.own ? entriesWhere(tree, isLocked).filter(({ path }) => path) : []
  }

  /** What is known of the folder once nothing in it shuts Belay out. A restore then puts the modes back, as edits. */
  async #unlocked(root: string): Promise<Known> {
    const known = this.expectKnown()
    const locked = this.#lockedIn(known)
    unlock(root, locked)
    return locked.length > 0 ? this.rescan(root, { entries: locked.map(({ path }) => path) }) : known
  }

  async #rewrite(root: string, known: Known, edits: readonly Edit[], options: Omit<RewriteOptions, 'seen' | 'drafts'>) {
    const { tree: seen } = await scan(root, {
      before: known.tree,
      entries: edits.map(({ path }) => path),
      links: this.linksIn(root),
      sink: DISCARD,
    })
    const drafts = known.leftOut?.filter(({ reason }) => reason === 'draft').map(({ path }) => path) ?? []
    await rewrite(this.store, root, edits, { ...options, seen, drafts })
  }

  /** Removes a folder of Belay's own, with what is excluded from it too. Capture it first. */
  async remove(): Promise<void> {
    const root = findFolder(this.key.root)
    this.known = undefined
    if (root) await removeTree(root)
    await removeStatCache(this.store, this.key)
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
  return changesIn(await compareRefs(store, from, to, restoreBlinds(store, [from, to], outer, options)))
}
