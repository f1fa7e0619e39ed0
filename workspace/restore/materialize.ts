import { chmodSync, lstatSync } from 'node:fs'
import { rmdir } from 'node:fs/promises'
import { dirname } from 'node:path'
import { hasCode, hasKind } from '../../errors.js'
import { checkOptions, is } from '../../options.js'
import { checkStore, type Store } from '../../store-adapters/store.js'
import { warnOf } from '../../store-adapters/warnings.js'
import { scan } from '../capture/scan.js'
import type { Links } from '../capture/source.js'
import { type CaptureId, loadCaptured } from '../capture/stored.js'
import { tornFilesIn } from '../capture/times.js'
import { isFolder, isSameContent } from '../compare.js'
import { readObject } from '../content/objects.js'
import { actOn, byDepth, syncPaths } from '../disk/actions.js'
import {
  checkFolderArgument,
  ensureFolder,
  findFolder,
  folderNotEmpty,
  isEmpty,
  isHere,
  removeIfEmpty,
  removeTree,
} from '../disk/folders.js'
import { listNames, lstat, unlessGone } from '../disk/reading.js'
import { letSettle } from '../disk/stamps.js'
import { draftOf, type Written } from '../disk/writing.js'
import { idOf } from '../format/bytes.js'
import { childPath, isWithin, native, parentOf, pathsOf } from '../format/names.js'
import { type Entry, isChunk, type SnapshotRef, totalSize } from '../format/pages.js'
import { captureOf } from '../kept.js'
import { paced, pacedEach } from '../pacing.js'
import { everyEntry, type Located, type ProgressOptions, type Seen, seenAt } from '../seen.js'
import { rewrite } from './rewrite.js'
import { writeFiles } from './write-files.js'

// Cleaning up after a killed seed must not remove equal files that the user has put there since. So a seed is first
// written into a staging folder with a name of Belay's. It moves out once the period of its writing is recorded.

const STAGE = draftOf('seed')

/** By the file system's own clock. */
type Period = readonly [from: number, to: number]

/** Makes the staging folder. Resolves to a function that gives the period from then until its call. */
async function openStage(root: string): Promise<() => Period> {
  const made = await actOn(root, 'makeFolder', [STAGE], (path) => [path, 0o700])
  if (!made.get(STAGE)) throw folderNotEmpty(root)
  const stage = native(childPath(root, STAGE))
  const { ctimeMs: from, mode } = lstatSync(stage)
  return () => {
    chmodSync(stage, mode)
    return [from, lstatSync(stage).ctimeMs]
  }
}

const removeStage = (root: string) => removeTree(childPath(root, STAGE))

/** Large files take many writes, so they get their names only once they are whole. */
const isDrafted = ({ entry }: Located) => entry.type === 'file' && !isChunk(entry)

async function entriesIn(tree: Seen): Promise<Located[]> {
  const entries: Located[] = []
  await pacedEach(everyEntry(tree), (located) => located.path && entries.push(located))
  return entries
}

/** Stamps entries as they are written. Nobody else uses the folder yet, so a stamp need only settle by the end. */
class Stamper {
  #unsettled: { entry: Seen; settlesAt: number }[] = []

  readonly note = ({ entry }: Located, [stamp, settlesAt]: Written) => {
    entry.stamp = stamp
    if (this.#unsettled.push({ entry, settlesAt }) % 4096 === 0) this.#dropSettled()
  }

  finish(): void {
    this.#dropSettled()
    for (const { entry } of this.#unsettled) entry.stamp = -Math.abs(entry.stamp)
  }

  #dropSettled(): void {
    const now = Date.now()
    this.#unsettled = this.#unsettled.filter(({ settlesAt }) => settlesAt >= now)
  }
}

export interface CheckoutOptions extends ProgressOptions {
  /** Which capture of the ref to take the times from. By default, that of `captureOf`. */
  readonly capture?: CaptureId | undefined
}

export interface SeedOptions extends CheckoutOptions {
  /** If set, the seed is written into the staging folder, and moves out once this has recorded the period. */
  readonly onStaged?: ((written: Period) => Promise<unknown>) | undefined
}

/** Writes a tree into an empty folder, and gives its entries their stamps. If it fails, it takes back what it wrote. */
export async function materialize(
  store: Store,
  root: string,
  tree: Seen,
  { onStaged, ...options }: SeedOptions & { durable?: boolean; links?: Links | undefined },
): Promise<void> {
  const entries = await entriesIn(tree)
  if (!isEmpty(root)) throw folderNotEmpty(root)
  const levels = byDepth(entries.filter(({ entry }) => isFolder(entry)))
  const drafted = entries.filter(isDrafted)
  const stamper = new Stamper()
  const expectAll = (answers: Map<Located, Written | boolean>) => {
    for (const [located, answer] of answers) {
      if (!answer) throw folderNotEmpty(root)
      if (answer !== true) stamper.note(located, answer)
    }
  }
  const period = onStaged && (await openStage(root))
  const into = period ? childPath(root, STAGE) : root
  try {
    for (const level of levels) {
      options.signal?.throwIfAborted()
      expectAll(await actOn(into, 'makeFolder', level, ({ path, entry }) => [path, entry.mode]))
    }
    await writeFiles(store, into, entries, isDrafted, {
      ...options,
      timeOf: ({ entry }) => entry.time,
      onWritten: stamper.note,
    })
    expectAll(await actOn(into, 'renameDraft', drafted, ({ path }) => [path, 0]))
    if (period) {
      await onStaged(period())
      const outermost = entries.filter(({ path }) => !parentOf(path))
      expectAll(await actOn(into, 'moveUp', outermost, ({ path }) => [path]))
      await removeStage(root)
    }
    const settling = letSettle(totalSize(drafted.map(({ entry }) => entry)))
    // Folders get their modes and times last, since writing needs a writable folder and changes its time.
    for (const level of levels.reverse())
      expectAll(await actOn(root, 'finishFolder', level, ({ path, entry }) => [path, [entry.mode, entry.time]]))
    if (options.durable) await syncPaths(root, ['', '..', ...pathsOf(entries)])
    await settling
    options.signal?.throwIfAborted()
  } catch (error) {
    const warn = warnOf(store, 'cleanup_failed', `Some of what was written into ${root} is still there`)
    if (period) await removeStage(root).catch(warn)
    // If another writer got there too, what looks like ours may be theirs.
    const isContested =
      hasKind(error, 'folder_not_empty') || (hasKind(error, 'write_failed') && hasCode(error.cause, 'EEXIST'))
    if (!isContested) await takeBack(store, root, entries).catch(warn)
    throw error
  }
  stamper.finish()
}

/** Writes a snapshot into an empty or absent folder, as `cp -a` would. If it fails, it leaves nothing behind. */
export async function checkout(store: Store, ref: SnapshotRef, dir: string, options: CheckoutOptions = {}) {
  checkStore(store)
  const { signal } = checkOptions('checkout', options, {
    capture: is.string,
    signal: is.signal,
    onProgress: is.function,
  })
  return store.retryEach(() => writeOut(store, ref, dir, options), { signal })
}

async function writeOut(store: Store, ref: SnapshotRef, dir: string, options: CheckoutOptions) {
  const { capture = await captureOf(store, ref), signal, onProgress } = options
  const absolute = checkFolderArgument(dir)
  const { tree } = await loadCaptured(store, { ref, capture })
  const { root, made } = ensureFolder(absolute)
  try {
    await materialize(store, root, tree, { signal, onProgress })
    return { tornFiles: tornFilesIn(tree) }
  } catch (error) {
    for (let path = absolute; made && path.length >= made.length; path = dirname(path))
      await rmdir(path).catch(() => {})
    throw error
  }
}

/** Whether a file is what a write of `wanted` leaves if it is cut short. */
async function isBeginningOf(store: Store, found: Entry, wanted: Entry): Promise<boolean> {
  if (found.type !== 'file' || wanted.type !== 'file' || found.size >= wanted.size || !isChunk(wanted)) return false
  const whole = found.size === 0 ? Buffer.alloc(0) : await readObject(store, wanted.id)
  return !!whole && idOf(whole.subarray(0, found.size)) === found.id
}

/** Removes what writing these entries has left on disk, and nothing that differs from them. */
async function takeBack(store: Store, root: string, entries: readonly Located[]): Promise<void> {
  const { tree: seen } = await scan(root, { entries: pathsOf(entries) })
  const edits = []
  for (const { path, entry } of entries) {
    const found = seenAt(seen, path)
    const isOurs =
      found &&
      ((isFolder(found) && isFolder(entry)) ||
        isSameContent(found, entry) ||
        (entry.target?.startsWith('/') && isWithin(found.target ?? '', root)) ||
        (await isBeginningOf(store, found, entry)))
    if (isOurs) edits.push({ path, before: found, after: undefined })
  }
  const drafts = entries
    .filter((each) => isDrafted(each) && isFolder(seenAt(seen, parentOf(each.path))))
    .map(({ path }) => draftOf(path))
  await rewrite(store, root, edits, { seen, drafts, lenient: true })
}

/** Removes what a seed of `ref` wrote into a folder, however far it got. All else stays, as does the folder. */
export async function unseed(store: Store, dir: string, ref: SnapshotRef): Promise<void> {
  const root = findFolder(checkFolderArgument(dir))
  if (!root || isEmpty(root)) return
  const { tree } = await loadCaptured(store, { ref })
  await takeBack(store, root, await entriesIn(tree))
}

/** Whether every file and link at or below a path was made in that period, and not written to since. */
async function isAllFrom(path: string, period: Period): Promise<boolean> {
  const stats = await paced(() => unlessGone(path, lstat))
  if (!stats) return true
  const [from, to] = period
  const made = stats.birthtimeMs || stats.ctimeMs
  if (!stats.isDirectory()) return from <= made && made <= to && stats.mtimeMs <= to
  for (const name of unlessGone(path, listNames) ?? [])
    if (!(await isAllFrom(childPath(path, name), period))) return false
  return true
}

/** A folder that was being seeded. */
export interface Seeding {
  readonly root: string
  /** Whether the folder was made for the purpose, and holds nothing else. */
  readonly isOwn: boolean
  /** Set once the folder is known to belong to this start. Until then nothing has been written into it. */
  readonly identity?: string | undefined
  readonly seed?: string | undefined
  /** In a person's folder: when the seed was written. Until this is set, all of it is in the stage. */
  readonly written?: Period | undefined
}

/**
 * Removes what a seed wrote, however far it got, and nothing else. Unless it `isRecent`, the user may have begun to
 * work in the folder since. If any file there is theirs, everything stays.
 */
export async function undoSeeding(store: Store, seeding: Seeding, { isRecent = false } = {}): Promise<void> {
  const { root, isOwn, identity, seed, written } = seeding
  if (identity === undefined) return isOwn ? removeIfEmpty(root) : undefined
  if (!isHere({ root, identity })) return
  if (!isOwn) await removeStage(root)
  const isSeed = isOwn || isRecent || (written && (await isAllFrom(root, written)))
  if (seed !== undefined && isSeed) await unseed(store, root, seed)
  if (isOwn) await removeTree(root)
}
