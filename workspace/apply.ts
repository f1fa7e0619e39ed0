import { messageOf, SnapshotError } from '../errors.js'
import { checkOptions, is } from '../options.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { entryAt } from './browse.js'
import { type Scan, scan } from './capture/scan.js'
import { type Links, linksIn, type Source } from './capture/source.js'
import { type Origin, readCapture } from './capture/stored.js'
import { type Change, compareRefs, type Edit, isFolder, isSame, isSameContent } from './compare.js'
import { catalogOf } from './content/catalog.js'
import { GcLease } from './content/gc-lease.js'
import { PackWriter } from './content/pack-writer.js'
import { protectStored } from './content/protect.js'
import { checkRef } from './content/trees.js'
import { type Captures, ignoredIn, type OuterPair, outerRulesOf } from './diff.js'
import { checkFolderArgument, realFolder } from './disk/folders.js'
import { refuseToLock } from './disk/locked.js'
import { listPaths, parentOf, pathsOf } from './format/names.js'
import { EMPTY_REF, type Entry, type SnapshotRef } from './format/pages.js'
import { captureOf, isUndo, keepForUndo } from './kept.js'
import { changesTo, rewrite } from './restore/rewrite.js'
import { checkContent } from './restore/write-files.js'
import { everyEntry, seenAt } from './seen.js'

export interface ApplyOptions extends Captures {
  /** Checks for conflicts and lists the changes, but writes nothing. */
  readonly dryRun?: boolean | undefined
  /** Also brings over the paths that git ignores. */
  readonly includeIgnored?: boolean | undefined
}

export interface Applied {
  /** What was written. A path that already held the wanted result is not among it. */
  readonly changes: Change[]
  /** The files and folders that differ too, and were passed over because an ignore rule covers them. */
  readonly ignored: string[]
  /** `applyChanges(store, ...undo, dir)` takes the changes back. */
  readonly undo: readonly [baseRef: SnapshotRef, ref: SnapshotRef]
}

const CONFLICT = Symbol('conflict')
const NO_UNDO = [EMPTY_REF, EMPTY_REF] as const

/** Three-way merge of one path: the edit, and what is `found` on disk. A mode that only the user changed stays. */
function merge({ before, after }: Edit, found: Entry | undefined): Entry | undefined | typeof CONFLICT {
  const matches = (entry: Entry | undefined) => (isFolder(entry) ? isFolder(found) : isSameContent(found, entry))
  if (!found && isFolder(before) && isFolder(after)) return undefined
  // A path that changes between folder and file is absent for a moment, in which an earlier try may have been killed.
  if (!found && isFolder(before) !== isFolder(after)) return after
  if (!matches(before)) return matches(after) ? found : CONFLICT
  if (!after || !found || after.type !== found.type) return after
  const mode = after.mode === before?.mode ? found.mode : after.mode
  return isFolder(found) ? { ...found, mode } : { ...after, mode }
}

/** The edits that the folder still needs. Throws `conflict` if the user has changed any of the same paths. */
async function mergeAll(
  store: Store,
  ref: SnapshotRef,
  root: string,
  wanted: readonly Edit[],
  { tree, leftOut }: Scan,
): Promise<Edit[]> {
  const edits = new Map<string, Edit>()
  const conflicts = new Set<string>()
  const unsaved = new Set(pathsOf(leftOut.filter(({ reason }) => reason !== 'draft')))

  /** Recreates a parent folder that the user removed. A link or a file in its place is a conflict. */
  async function makeRoomIn(path: string): Promise<void> {
    const found = seenAt(tree, path)
    if (isFolder(edits.has(path) ? edits.get(path)?.after : found)) return
    if (found || unsaved.has(path)) return void conflicts.add(path)
    await makeRoomIn(parentOf(path))
    edits.set(path, { path, before: undefined, after: await entryAt(store, ref, path) })
  }

  for (const edit of wanted) {
    const { path } = edit
    const before = seenAt(tree, path)
    const after = unsaved.has(path) ? CONFLICT : merge(edit, before)
    if (after === CONFLICT) conflicts.add(path)
    else if (!isSame(before, after)) {
      if (after) await makeRoomIn(parentOf(path))
      edits.set(path, { path, before, after })
    }
  }
  // A file can replace a folder only if the edits also remove everything in that folder.
  for (const { path, before, after } of edits.values()) {
    const folder = after && !isFolder(after) && isFolder(before) && seenAt(tree, path)
    if (!folder) continue
    for (const inner of everyEntry(folder, path)) if (!edits.has(inner.path)) conflicts.add(inner.path)
    for (const inner of unsaved) if (inner.startsWith(`${path}/`)) conflicts.add(inner)
  }
  if (conflicts.size === 0) return [...edits.values()]
  const paths = [...conflicts].sort()
  const message = `${listPaths(paths)} changed in ${JSON.stringify(root)} too, so nothing was written.`
  throw Object.assign(new SnapshotError('conflict', `${message} Set those changes aside, and try again.`), { paths })
}

/** Reverts those of the edits that were carried out. What someone else has written meanwhile stays. */
async function revert(store: Store, root: string, edits: readonly Edit[], links: Links | undefined): Promise<void> {
  const { tree: seen } = await scan(root, { entries: pathsOf(edits), links })
  const back = edits.flatMap(({ path, before, after }) => {
    const found = seenAt(seen, path)
    const isOurs = !found || (isFolder(after) ? isFolder(found) : isSame(found, after))
    return isOurs && !isSame(found, before) ? [{ path, before: found, after: before }] : []
  })
  await rewrite(store, root, back, { seen, links, durable: true, lenient: true })
}

/** Writes what changed between two snapshots into a person's folder, around their own edits. */
export async function applyChanges(
  store: Store,
  baseRef: SnapshotRef,
  ref: SnapshotRef,
  dir: string,
  options: ApplyOptions = {},
): Promise<Applied> {
  checkStore(store)
  checkOptions('applyChanges', options, {
    dryRun: is.boolean,
    includeIgnored: is.boolean,
    baseCapture: is.string,
    capture: is.string,
  })
  return store.retryEach(async () => {
    const { capture = await captureOf(store, ref) } = options
    const source = capture === undefined ? undefined : (await readCapture(store, ref, capture)).source
    const outer = await outerRulesOf(store, [baseRef, ref], options)
    return applyTo(store, [baseRef, ref], dir, { ...options, source, outer }, true)
  })
}

/** `applyChanges` for a folder that the caller has just captured, so that no undo has to be kept. */
export const applyToSaved = (
  store: Store,
  baseRef: SnapshotRef,
  ref: SnapshotRef,
  dir: string,
  { source, outer }: Origin = {},
) => applyTo(store, [baseRef, ref], dir, { source, outer: [outer, outer] }, false)

async function applyTo(
  store: Store,
  [baseRef, ref]: Applied['undo'],
  dir: string,
  options: ApplyOptions & { source: Source | undefined; outer: OuterPair },
  keepsUndo: boolean,
): Promise<Applied> {
  for (const each of [baseRef, ref]) checkRef(each)
  const root = realFolder(checkFolderArgument(dir))
  const ignored: string[] = []
  const undoes = await isUndo(store, baseRef, ref)
  const wanted = await compareRefs(store, baseRef, ref, {
    // An undo must revert every path, so ignore rules do not apply to it.
    ...(undoes ? { git: true } : ignoredIn(store, [baseRef, ref], options.outer)),
    ...(options.includeIgnored && { ignoredBy: undefined }),
    onIgnored: (path) => ignored.push(path),
  })
  const replacesFolder = ({ before, after }: Edit) => isFolder(before) && after && !isFolder(after)
  // An undo stores link targets exactly as they were on disk, so they need no translation.
  const links = options.source && !undoes ? linksIn(root, options.source) : undefined
  const scope = {
    entries: pathsOf(wanted),
    trees: pathsOf(wanted.filter(replacesFolder)),
  }

  const found = await scan(root, { ...scope, links })
  const edits = await mergeAll(store, ref, root, wanted, found)
  refuseToLock(edits)
  await checkContent(store, edits)
  const changes = await changesTo(root, edits)
  if (options.dryRun || edits.length === 0) return { changes, ignored, undo: NO_UNDO }

  const gcLease = new GcLease(store)
  /** Stores what the edited paths hold now, as one end of the undo. */
  async function save(earlier?: SnapshotRef): Promise<Scan['tree']> {
    await catalogOf(store).refresh()
    const sink = new PackWriter(gcLease)
    const { tree } = await scan(root, { ...scope, sink }).finally(sink.settled)
    await sink.finish(tree.id)
    await protectStored(gcLease, [tree.id])
    if (keepsUndo) await keepForUndo(store, tree.id, root, earlier)
    return tree
  }
  try {
    await protectStored(gcLease, [ref])
    const saved = await save()
    const seen = links ? (await scan(root, { ...scope, links, before: found.tree })).tree : saved
    await rewrite(store, root, edits, { seen, links, durable: true }).catch(async (cause: unknown) => {
      await revert(store, root, edits, links).catch(() => {
        const left = `Some changes could not be taken back. What they replaced is in snapshot ${saved.id}.`
        throw new SnapshotError('write_failed', `${messageOf(cause)} ${left}`, { cause })
      })
      throw cause
    })
    return { changes, ignored, undo: [(await save(saved.id)).id, saved.id] }
  } finally {
    await gcLease.release()
  }
}
