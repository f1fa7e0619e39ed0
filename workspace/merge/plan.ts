import { readFile } from 'node:fs/promises'
import { availableParallelism } from 'node:os'
import { inLanes } from '../../async/iterables.js'
import { ignore } from '../../async/waiting.js'
import { SnapshotError } from '../../errors.js'
import { entryAt } from '../browse.js'
import type { Scan } from '../capture/scan.js'
import { type Edit, isFolder, isSame, isSameContent } from '../compare.js'
import { childPath, listPaths, native, parentOf, pathsOf } from '../format/names.js'
import type { Entry, SnapshotRef } from '../format/pages.js'
import { findRenames } from '../renames.js'
import { everyEntry, seenAt } from '../seen.js'
import { type Contents, MAX_MERGED_BYTES } from './contents.js'

// Works out what a folder needs for some changes to join its owner's. It writes nothing.

const CONFLICT = Symbol('conflict')
type Outcome = Entry | undefined | typeof CONFLICT

/** By path, the lines that conflict, between markers. It is empty where the conflict is not about lines. */
type Conflicts = Map<string, string>

export interface MergeInput {
  readonly root: string
  readonly wanted: readonly Edit[]
  /** Has the folders that the wanted paths are in. */
  readonly ref: SnapshotRef
  readonly contents: Contents
  /** Whether lines that conflict are to be written between markers. */
  readonly markers: boolean | undefined
  /** Scans the wanted paths, and these too. */
  look(more: readonly string[]): Promise<Scan>
  /** The renames among some of the folder's own changes. It has to scan the whole folder. */
  findOwnRenames(this: void, isRelevant: (edit: Edit) => boolean): Promise<Map<string, string>>
}

export function conflictError(root: string, conflicts: Conflicts, remedy = 'Set those changes aside, and try again.') {
  const paths = [...conflicts.keys()].sort()
  const message = `${listPaths(paths)} changed in ${JSON.stringify(root)} too, so nothing was written. ${remedy}`
  const lines = Object.fromEntries([...conflicts].filter(([, text]) => text))
  return Object.assign(new SnapshotError('conflict', message), { paths, lines })
}

/** Merges one path whole: the edit, and what is `found` on disk. A mode that only the user changed stays. */
function mergeWhole({ before, after }: Edit, found: Entry | undefined): Outcome {
  const matches = (entry: Entry | undefined) => (isFolder(entry) ? isFolder(found) : isSameContent(found, entry))
  if (!found && isFolder(before) && isFolder(after)) return undefined
  // A path that changes between folder and file is absent for a moment, in which an earlier try may have been killed.
  if (!found && isFolder(before) !== isFolder(after)) return after
  if (!matches(before)) return matches(after) ? found : CONFLICT
  if (!after || !found || after.type !== found.type) return after
  const mode = after.mode === before?.mode ? found.mode : after.mode
  return isFolder(found) ? { ...found, mode } : { ...after, mode }
}

/** The edits that add a path which nothing is in the way of, so that they can be made before all others. */
export function additionsIn(edits: readonly Edit[]): Edit[] {
  const blocked = new Set(pathsOf(edits.filter(({ before }) => before && !isFolder(before))))
  const isFree = (path: string): boolean => !path || (!blocked.has(path) && isFree(parentOf(path)))
  return edits.filter(({ path, before }) => !before && isFree(path))
}

/** The renames that matter: those of files that both sides have changed. */
async function renamesIn({ wanted, contents: { store }, findOwnRenames }: MergeInput, { tree }: Scan) {
  const contested = wanted.filter(
    ({ path, before, after }) => before && !isFolder(before) && !isFolder(after) && !isSame(before, seenAt(tree, path)),
  )
  const theirs = await findRenames(store, [...contested, ...additionsIn(wanted)])
  const missing = new Set(pathsOf(contested).filter((path) => !seenAt(tree, path) && !theirs.has(path)))
  const taken = new Set(pathsOf(wanted))
  const isRelevant = ({ path, before }: Edit) => (before ? missing.has(path) : !taken.has(path))
  const ours = missing.size > 0 ? await findOwnRenames(isRelevant) : new Map<string, string>()
  return { theirs, ours }
}

/** What each path is to hold. */
async function outcomesOf(input: MergeInput, { tree }: Scan, renames: Awaited<ReturnType<typeof renamesIn>>) {
  const { root, wanted, contents } = input
  const outcomes = new Map<string, Outcome>(
    wanted.map((edit) => [edit.path, mergeWhole(edit, seenAt(tree, edit.path))]),
  )
  const editAt = new Map(wanted.map((edit) => [edit.path, edit]))
  const lines: Conflicts = new Map()

  /** Merges the file that the folder has at `from`, into `to`. */
  async function mergeFile(
    from: string,
    to: string,
    base: Entry | undefined,
    theirs: Entry | undefined,
  ): Promise<Outcome> {
    const ours = seenAt(tree, from)
    if (!ours || !theirs || isFolder(ours) || isFolder(theirs)) return CONFLICT
    if (ours.type === 'file') {
      if (ours.size > MAX_MERGED_BYTES) return CONFLICT
      const bytes = await readFile(native(childPath(root, from))).catch(ignore)
      if (!bytes || contents.add(bytes).id !== ours.id) return CONFLICT
    }
    const merged = await contents.merge(ours, base, theirs, to)
    if (merged?.conflict !== undefined) lines.set(to, merged.conflict)
    return merged && (merged.conflict === undefined || input.markers) ? merged.entry : CONFLICT
  }

  const renamedTo = new Set(renames.theirs.values())
  await inLanes(wanted, availableParallelism(), async ({ path, before, after }) => {
    const [theirs, ours] = [renames.theirs.get(path), renames.ours.get(path)]
    if (theirs !== undefined) {
      // If the old path has gone, both sides may have made this rename.
      const merged = await mergeFile(seenAt(tree, path) ? path : theirs, theirs, before, editAt.get(theirs)?.after)
      const isInTheWay =
        merged !== CONFLICT && seenAt(tree, path) && !isSameContent(seenAt(tree, theirs) ?? merged, merged)
      const isAboutLines = lines.has(theirs)
      outcomes.set(path, merged === CONFLICT && !isAboutLines ? CONFLICT : undefined)
      if (merged !== CONFLICT || isAboutLines) outcomes.set(theirs, isInTheWay ? CONFLICT : merged)
    } else if (ours !== undefined) {
      outcomes.set(path, undefined).set(ours, await mergeFile(ours, ours, before, after))
    } else if (outcomes.get(path) === CONFLICT && !renamedTo.has(path)) {
      outcomes.set(path, await mergeFile(path, path, isFolder(before) ? undefined : before, after))
    }
  })
  return { outcomes, lines }
}

/** The edits that the folder needs, and the files among them that get markers. Throws `conflict` otherwise. */
export async function planMerge(input: MergeInput) {
  const first = await input.look([])
  const renames = await renamesIn(input, first)
  const more = [...renames.ours.values()]
  const found = more.length > 0 ? await input.look(more) : first
  const { tree, leftOut } = found
  const { outcomes, lines } = await outcomesOf(input, found, renames)

  const edits = new Map<string, Edit>()
  const conflicts: Conflicts = new Map()
  const refuse = (path: string) => void conflicts.set(path, lines.get(path) ?? '')
  const unsaved = new Set(pathsOf(leftOut.filter(({ reason }) => reason !== 'draft')))

  /** Recreates a parent folder that the user removed. A link or a file in its place is a conflict. */
  async function makeRoomIn(path: string): Promise<void> {
    const found = seenAt(tree, path)
    if (isFolder(edits.has(path) ? edits.get(path)?.after : found)) return
    if (found || unsaved.has(path)) return refuse(path)
    await makeRoomIn(parentOf(path))
    edits.set(path, { path, before: undefined, after: await entryAt(input.contents.store, input.ref, path) })
  }

  for (const [path, after] of outcomes) {
    const before = seenAt(tree, path)
    if (after === CONFLICT || unsaved.has(path)) refuse(path)
    else if (!isSame(before, after)) {
      if (after) await makeRoomIn(parentOf(path))
      edits.set(path, { path, before, after })
    }
  }
  // A file can replace a folder only if the edits also remove everything in that folder.
  for (const { path, before, after } of edits.values()) {
    const folder = after && !isFolder(after) && isFolder(before) && seenAt(tree, path)
    if (!folder) continue
    for (const inner of everyEntry(folder, path)) if (!edits.has(inner.path)) refuse(inner.path)
    for (const inner of unsaved) if (inner.startsWith(`${path}/`)) refuse(inner)
  }
  if (conflicts.size > 0) throw conflictError(input.root, conflicts)
  return { edits: [...edits.values()], marked: [...lines.keys()].sort(), found, more }
}
