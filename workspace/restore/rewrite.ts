import { SnapshotError } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import { warnOf } from '../../store-adapters/warnings.js'
import type { Links } from '../capture/source.js'
import { type Change, changesIn, type Edit, isFolder, isSame } from '../compare.js'
import { actOn, byDepth, syncPaths } from '../disk/actions.js'
import { listNames, unlessGone } from '../disk/reading.js'
import type { Stamp } from '../disk/stamps.js'
import { draftOf, isDraft } from '../disk/writing.js'
import { childPath, lastName, listPaths, parentOf, pathsOf } from '../format/names.js'
import type { Entry } from '../format/pages.js'
import { GITIGNORE } from '../git/repository.js'
import { pacedEach } from '../pacing.js'
import { BELAYIGNORE } from '../rules.js'
import { type Seen, seenAt } from '../seen.js'
import { writeFiles } from './write-files.js'

const changedMeanwhile = (root: string, paths: readonly string[]) =>
  new SnapshotError(
    'conflict',
    `${listPaths(paths)} in ${JSON.stringify(root)} changed after being saved, and stayed as found. ` +
      'Stop what writes there, and try again.',
  )

export interface RewriteOptions {
  /** A scan of the edits' paths, made just now. An entry is touched only if it was found as `before`, and stays so. */
  readonly seen: Seen
  /** Drafts to remove, which an earlier try left when it was killed. */
  readonly drafts?: readonly string[]
  readonly durable?: boolean
  readonly links?: Links | undefined
  /** The times to give to paths, edited or not. Without one, what is written has the present time. */
  readonly times?: ReadonlyMap<string, number>
  /** Whether to break a file's hard links before setting its time. pnpm links one file into many projects. */
  readonly breaksLinks?: boolean
  /** Whether to go on past an entry that has changed, leaving it. Otherwise that is a `conflict`. */
  readonly lenient?: boolean
}

export const isRuleFile = ({ path }: Edit) => [BELAYIGNORE, GITIGNORE].includes(lastName(path))
const failed = <T extends { path: string }>(answers: Map<T, unknown>) =>
  [...answers].filter(([, answer]) => !answer).map(([{ path }]) => path)

/** Leaves out the edits that `rewrite` would drop: a file cannot replace a folder that keeps an excluded entry. */
export function withoutBlocked(root: string, edits: readonly Edit[]): Edit[] {
  const going = new Map(edits.map(({ path, before }) => [path, before]))
  const stays = (path: string): boolean =>
    isFolder(going.get(path))
      ? !!unlessGone(childPath(root, path), listNames)?.some((name) => !isDraft(name) && stays(childPath(path, name)))
      : !going.has(path)
  return edits.filter(({ path, after }) => !after || isFolder(after) || !stays(path))
}

/** What these edits would change in a folder, and what the files that they replace would lose. */
export async function changesTo(root: string, edits: readonly Edit[]): Promise<Change[]> {
  const changes = changesIn(edits)
  const replaced = changes.filter(({ change }) => change === 'modified')
  const losses = await actOn(root, 'predictLosses', replaced, ({ path }) => [path])
  return changes.map((change) => (losses.get(change)?.length ? { ...change, loses: losses.get(change) } : change))
}

/**
 * Carries out edits in a folder. Killed at any point, it leaves each file whole, old or new, or else absent.
 * An entry that no snapshot holds stays where it is, with the folders around it, and edits that it blocks are dropped.
 */
export async function rewrite(
  store: Store,
  root: string,
  wanted: readonly Edit[],
  options: RewriteOptions,
): Promise<void> {
  const { seen, drafts = [], durable, links, times = [] } = options
  const refuse = (paths: string[]) => {
    if (paths.length > 0 && !options.lenient) throw changedMeanwhile(root, paths)
  }
  const isAs = (entry: Entry | undefined, path: string, found = seenAt(seen, path)) =>
    isFolder(entry) ? isFolder(found) : isSame(entry, found)
  const edits: Edit[] = []
  const changed: string[] = []
  await pacedEach(wanted, (edit) => {
    if (isAs(edit.before, edit.path)) edits.push(edit)
    // Otherwise an earlier try may have got this far, or half way from a file to a folder or back.
    else if (edit.after && isFolder(edit.before) !== isFolder(edit.after) && !seenAt(seen, edit.path))
      edits.push({ ...edit, before: undefined })
    else if (!isAs(edit.after, edit.path)) changed.push(edit.path)
    else if (isFolder(edit.after)) edits.push({ ...edit, before: edit.after })
  })
  refuse(changed)

  const going = edits.filter(({ before }) => before && !isFolder(before))
  const stamps = await actOn(root, 'checkStamp', going, ({ path }) => [path, seenAt(seen, path)?.stamp ?? 0])
  const stampOf = (edit: Edit): Stamp => stamps.get(edit) || 0
  refuse(failed(stamps))

  const parents = new Set([...edits.map(({ path }) => parentOf(path)), ...drafts.map(parentOf)])
  const existing = [...parents].filter((path) => isFolder(seenAt(seen, path)))
  const modes = new Map<string, number>()
  for (const [path, mode] of await actOn(root, 'unlock', existing, (path) => [path]))
    if (mode !== false) modes.set(path, mode)
  const blocked = new Set<string>()
  function isFree({ path }: Edit) {
    if (blocked.has(parentOf(path))) blocked.add(path)
    return !blocked.has(path)
  }

  const removeFiles = async (some: Edit[]) =>
    refuse(failed(await actOn(root, 'removeFile', some, (edit) => [edit.path, stampOf(edit)])))

  async function removeFolders(some: Edit[]) {
    for (const level of byDepth(some).reverse()) {
      for (const [{ path }, removed] of await actOn(root, 'removeFolder', level, ({ path }) => [path])) {
        if (removed) modes.delete(path)
        else blocked.add(path)
      }
    }
  }

  async function makeFolders(some: Edit[]) {
    for (const level of byDepth(some)) {
      const fresh = level.filter((edit) => isFree(edit) && !isFolder(edit.before))
      const made = await actOn(root, 'makeFolder', fresh, ({ path, after }) => [path, (after as Entry).mode])
      for (const path of failed(made)) blocked.add(path)
      for (const { path, after } of level.filter(isFree)) modes.set(path, (after as Entry).mode)
    }
  }

  async function replaceFiles(some: Edit[]) {
    const files = some.filter(isFree).map((edit) => ({ edit, path: edit.path, entry: edit.after as Entry }))
    const removeDrafts = (some: typeof files) => actOn(root, 'removeDraft', some, ({ path }) => [draftOf(path)])
    await removeDrafts(files)
    try {
      await writeFiles(store, root, files, () => true, { links })
      if (durable) {
        const written = files.map(({ path }) => draftOf(path))
        await syncPaths(root, written)
      }
      const adopted = await actOn(root, 'renameDraft', files, ({ edit }) => [edit.path, stampOf(edit)])
      refuse(failed(adopted))
    } catch (error) {
      await removeDrafts(files).catch(warnOf(store, 'cleanup_failed', `Drafts of files are left in ${root}`))
      throw error
    }
  }

  async function carryOut(some: Edit[]) {
    await removeFiles(some.filter(({ before, after }) => before && !isFolder(before) && (!after || isFolder(after))))
    await removeFolders(some.filter(({ before, after }) => isFolder(before) && !isFolder(after)))
    await makeFolders(some.filter(({ after }) => isFolder(after)))
    await replaceFiles(some.filter(({ after }) => after && !isFolder(after)))
  }

  async function setTimes() {
    const timed = new Map([...times].filter(([path]) => !blocked.has(path)))
    const mayBeShared = options.breaksLinks ? [...timed.keys()] : []
    for (const [path, wasShared] of await actOn(root, 'breakHardLink', mayBeShared, (path) => [path])) {
      // Replacing a file has changed its folder's time.
      const folder = wasShared && !timed.has(parentOf(path)) && seenAt(seen, parentOf(path))
      if (folder && parentOf(path)) timed.set(parentOf(path), folder.time)
    }
    await actOn(root, 'setTime', [...timed], (pathAndTime) => pathAndTime)
  }

  // Rule files change last, unless their folder goes. A second try after a kill then excludes the same paths.
  const removed = new Set(pathsOf(edits.filter(({ after }) => !isFolder(after))))
  const isLast = (edit: Edit) =>
    isRuleFile(edit) && !isFolder(edit.before) && !isFolder(edit.after) && !removed.has(parentOf(edit.path))
  try {
    await actOn(root, 'removeDraft', drafts, (path) => [path])
    await carryOut(edits.filter((edit) => !isLast(edit)))
    await carryOut(edits.filter(isLast))
    await setTimes()
  } finally {
    for (const level of byDepth([...modes].map(([path, mode]) => ({ path, mode }))).reverse()) {
      await actOn(root, 'setMode', level, ({ path, mode }) => [path, mode])
    }
  }
  if (durable) await syncPaths(root, new Set([...parents, ...modes.keys()]))
}
