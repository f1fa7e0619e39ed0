import { SnapshotError } from '../errors.js'
import { checkOptions, is, type Rules } from '../options.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { entryAt } from './browse.js'
import { linksIn } from './capture/source.js'
import { type Captured, type Origin, readCapture } from './capture/stored.js'
import { compareRefs, type Edit, isFolder, isSame, type Pair } from './compare.js'
import { GcLease } from './content/gc-lease.js'
import { checkRef } from './content/trees.js'
import { type Captures, ignoredIn, type OuterPair, outerRulesOf } from './diff.js'
import { checkFolderArgument, realFolder } from './disk/folders.js'
import { Folder } from './folder.js'
import { cleanPath, quotePath } from './format/names.js'
import type { SnapshotRef } from './format/pages.js'
import { captureOf, isUndo } from './kept.js'
import { Contents } from './merge/contents.js'
import { type Ledger, listLedgers, settledBase } from './merge/ledger.js'
import { overlay } from './merge/overlay.js'
import { conflictError } from './merge/plan.js'
import { type Merge, type Merged, mergeInto } from './merge/write.js'
import { findRenames } from './renames.js'

// The ways in which stored changes reach a person's folder. Each chooses the edits, and `mergeInto` does the rest.

export interface MergeOptions {
  /** Checks for conflicts and lists the changes, but writes nothing. */
  readonly dryRun?: boolean | undefined
  /** Also brings over the paths that git ignores. */
  readonly includeIgnored?: boolean | undefined
  /** Only these files and folders. */
  readonly paths?: readonly string[] | undefined
  /** Writes lines that conflict between markers, instead of failing. */
  readonly markers?: boolean | undefined
}

export const MERGE_OPTIONS: Rules<MergeOptions> = {
  dryRun: is.boolean,
  includeIgnored: is.boolean,
  paths: is.strings,
  markers: is.boolean,
}

export interface ApplyOptions extends MergeOptions, Captures {}

export interface Applied extends Merged {
  /** The files and folders that differ too, and were passed over because an ignore rule covers them. */
  readonly ignored: string[]
}

export const targetFolder = (dir: string) => realFolder(checkFolderArgument(dir))

const withLease = (store: Store, work: (gcLease: GcLease) => Promise<Applied>) =>
  store.retryEach(() => {
    const gcLease = new GcLease(store)
    return work(gcLease).finally(() => gcLease.release())
  })

/** The merge of what changed between two snapshots. */
async function between(
  store: Store,
  refs: Pair<SnapshotRef>,
  root: string,
  options: ApplyOptions,
  origin?: Origin,
): Promise<Merge & { ignored: string[] }> {
  refs.forEach(checkRef)
  const [baseRef, ref] = refs
  const { capture = origin ? undefined : await captureOf(store, ref), dryRun, markers } = options
  const { source } = origin ?? (capture === undefined ? {} : await readCapture(store, ref, capture))
  const outer: OuterPair = origin ? [origin.outer, origin.outer] : await outerRulesOf(store, refs, options)
  const ignored: string[] = []
  const wanted = await compareRefs(store, baseRef, ref, {
    ...ignoredIn(store, refs, outer),
    ...(options.includeIgnored && { ignoredBy: undefined }),
    paths: options.paths?.map(cleanPath),
    onIgnored: (path) => ignored.push(path),
  })
  async function findOwnRenames(isRelevant: (edit: Edit) => boolean) {
    const folder = new Folder(store, root, { gitignore: true })
    try {
      const edits = await compareRefs(store, baseRef, await folder.capture(), { git: true })
      return await findRenames(store, edits.filter(isRelevant))
    } finally {
      await folder.close()
    }
  }
  const links = source && linksIn(root, source)
  const contents = new Contents(store)
  return { root, ref, wanted, ignored, links, contents, dryRun, markers, findOwnRenames, keepsUndo: !origin }
}

const carryOut = async (gcLease: GcLease, merge: Merge & { ignored: string[] }): Promise<Applied> => ({
  ...(await mergeInto(gcLease, merge)),
  ignored: merge.ignored,
})

const settled = async (gcLease: GcLease, root: string, ledger: Ledger): Promise<Ledger> => ({
  ...ledger,
  base: await settledBase(gcLease, root, ledger),
})

/** An undo reverts every path, ignored or not, and has link targets exactly as they were on disk. */
async function undoing(gcLease: GcLease, [baseRef, ref]: Pair<SnapshotRef>, root: string, options: MergeOptions) {
  const { store } = gcLease
  const { dryRun, markers } = options
  const paths = options.paths?.map(cleanPath)
  const wanted = await compareRefs(store, baseRef, ref, { git: true, paths })
  const [latest] = (await listLedgers(store, root))
    .flatMap(({ value: ledger }) => {
      const move = ledger.moves.findLast(({ undo }) => undo[0] === baseRef && undo[1] === ref)
      return move ? { ledger, move } : []
    })
    .reverse()
  const entry = latest && {
    ledger: await settled(gcLease, root, latest.ledger),
    edits: await compareRefs(store, latest.move.to, latest.move.from, { paths }),
    toggles: latest.move.toggles,
  }
  const [contents, findOwnRenames] = [new Contents(store), async () => new Map<string, string>()]
  return {
    root,
    ref,
    wanted,
    ignored: [],
    links: undefined,
    contents,
    dryRun,
    markers,
    findOwnRenames,
    keepsUndo: true,
    entry,
  }
}

/** Writes what changed between two snapshots into a person's folder, merged with their own edits. */
export async function applyChanges(
  store: Store,
  baseRef: SnapshotRef,
  ref: SnapshotRef,
  dir: string,
  options: ApplyOptions = {},
): Promise<Applied> {
  checkStore(store)
  checkOptions('applyChanges', options, { ...MERGE_OPTIONS, baseCapture: is.string, capture: is.string })
  const refs = [baseRef, ref] as const
  refs.forEach(checkRef)
  const root = targetFolder(dir)
  return withLease(store, async (gcLease) => {
    const undoes = await isUndo(store, baseRef, ref)
    return carryOut(
      gcLease,
      await (undoes ? undoing(gcLease, refs, root, options) : between(store, refs, root, options)),
    )
  })
}

/** `applyChanges` for a folder that the caller has just captured, so that no undo has to be kept. */
export async function applyToSaved(store: Store, baseRef: SnapshotRef, ref: SnapshotRef, dir: string, origin: Origin) {
  const merge = await between(store, [baseRef, ref], targetFolder(dir), {}, origin)
  const gcLease = new GcLease(store)
  return mergeInto(gcLease, merge).finally(() => gcLease.release())
}

/** A mistyped path must not pass for one that has no changes. */
async function checkPaths(store: Store, [baseRef, ref]: Pair<SnapshotRef>, { paths = [] }: MergeOptions) {
  for (const path of paths) {
    if ((await entryAt(store, ref, path)) ?? (await entryAt(store, baseRef, path))) continue
    throw new SnapshotError(
      'file_not_found',
      `The session has no ${quotePath(path)}. Give a path from the project's top.`,
    )
  }
}

interface Onward extends MergeOptions {
  /** Takes the changes since these files, and not since the ledger's base. */
  readonly from?: Captured | undefined
  /** For a ledger that began as another session's: the files that it had come to, and those that the two share. */
  readonly back?: Pair<SnapshotRef> | undefined
}

/** Brings a folder from what its ledger says that it has had, to `target`. */
export function applyOnward(store: Store, given: Ledger, target: Captured, root: string, options: Onward) {
  const { from, back } = options
  return withLease(store, async (gcLease) => {
    const had = await settledBase(gcLease, root, given)
    const base = back ? await overlay(gcLease, had, await compareRefs(store, ...back, {})) : had
    const captures = { baseCapture: from?.capture, capture: target.capture }
    const refs = [from?.ref ?? base, target.ref] as const
    await checkPaths(store, refs, options)
    const merge = await between(store, refs, root, { ...options, ...captures })
    return carryOut(gcLease, { ...merge, entry: { ledger: { ...given, base }, edits: merge.wanted } })
  })
}

/** Joins the edits that take back several changes, newest first. Someone else's edits may lie between them. */
async function joined(contents: Contents, root: string, lists: readonly (readonly Edit[])[]): Promise<Edit[]> {
  const edits = new Map<string, Edit>()
  for (const edit of lists.flat()) {
    const { path, before, after } = edit
    const later = edits.get(path)
    const follows = !later || (isFolder(before) ? isFolder(later.after) : isSame(later.after, before))
    const merged = !follows && later.after && after && (await contents.merge(later.after, before, after, path))
    if (!follows && (!merged || merged.conflict !== undefined))
      throw conflictError(root, new Map([[path, '']]), 'That was between two steps, so undo them one at a time.')
    edits.set(path, { path, before: (later ?? edit).before, after: merged ? merged.entry : after })
  }
  // A folder must come before what is in it.
  return [...edits.values()].sort((a, b) => (a.path < b.path ? -1 : 1))
}

/**
 * Takes changes back out of a folder, and keeps all else. `changes` are pairs of before and after, newest first.
 * The ledger remembers `seq` as reverted.
 */
export function revertChanges(
  store: Store,
  changes: readonly Pair<Captured>[],
  root: string,
  options: MergeOptions & { ledger: Ledger; seq: number | undefined },
) {
  const { ledger, seq } = options
  return withLease(store, async (gcLease) => {
    const merges = []
    for (const [before, after] of changes) {
      const captures = { baseCapture: after.capture, capture: before.capture }
      merges.push(await between(store, [after.ref, before.ref], root, { ...options, ...captures }))
    }
    const oldest = merges.at(-1) as (typeof merges)[number]
    const wanted = await joined(
      oldest.contents,
      root,
      merges.map(({ wanted }) => wanted),
    )
    const toggles = options.paths || ledger.reverted.some((each) => each === seq) ? undefined : seq
    const entry = { ledger: await settled(gcLease, root, ledger), edits: [], toggles }
    return carryOut(gcLease, {
      ...oldest,
      wanted,
      entry,
      ignored: [...new Set(merges.flatMap(({ ignored }) => ignored))],
    })
  })
}
