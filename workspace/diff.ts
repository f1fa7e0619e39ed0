import { isAbsolute } from 'node:path'
import { Lru } from '../async/lru.js'
import { checkOptions, is, type Rules as OptionRules } from '../options.js'
import type { Store } from '../store-adapters/store.js'
import { entryAt, readFile } from './browse.js'
import { type CaptureId, readCapture } from './capture/stored.js'
import { type Change, changesIn, compareRefs, type Filter, type Pair } from './compare.js'
import { childPath, cleanPath, namesIn } from './format/names.js'
import type { SnapshotRef } from './format/pages.js'
import { NO_OUTER_RULES, type OuterRules } from './git/ignores.js'
import { GIT, type ReadFile, type Repository, readRepository } from './git/repository.js'
import { captureOf } from './kept.js'
import { findRenames } from './renames.js'
import { type GitView, Rules } from './rules.js'

// Compares two snapshots for a user, which needs git's ignore rules as they were for each.

/** A capture records the git rules from outside a snapshot's folder. By default, each is that of `captureOf`. */
export interface Captures {
  /** The capture of the first snapshot. */
  readonly baseCapture?: CaptureId | undefined
  /** The capture of the second. */
  readonly capture?: CaptureId | undefined
}

export type OuterPair = Pair<OuterRules | undefined>

/** The git rules from outside each snapshot. If only one snapshot has them on record, they count for both. */
export async function outerRulesOf(store: Store, [a, b]: Pair<SnapshotRef>, given: Captures): Promise<OuterPair> {
  async function around(ref: SnapshotRef, capture: CaptureId | undefined) {
    capture ??= await captureOf(store, ref)
    return capture === undefined ? undefined : (await readCapture(store, ref, capture)).outer
  }
  const [first, second] = [await around(a, given.baseCapture), await around(b, given.capture)]
  return [first ?? second, second ?? first]
}

/** The cache weighs a repository by its tracked paths, plus a fixed amount. */
const MAX_CACHED_PATHS = 200_000
const REPOSITORY_WEIGHT = 100
/** Keyed by the id of the `.git` folder. Most of a session's snapshots share that, so few diffs parse git's index. */
const cached = new Lru<Repository>(MAX_CACHED_PATHS)

/** git's rules for a snapshot: those of the repositories that it holds, and those that were around it. */
function gitInSnapshot(store: Store, ref: SnapshotRef, outer = NO_OUTER_RULES): GitView {
  const read: ReadFile = async (path) => {
    const isInside = !isAbsolute(path) && !namesIn(path).includes('..') && !path.includes('\0')
    const isFile = isInside && (await entryAt(store, ref, path))?.type === 'file'
    return isFile ? readFile(store, ref, path) : Buffer.alloc(0)
  }
  async function repositoryAt(folder: string) {
    const git = await entryAt(store, ref, childPath(folder, GIT))
    // A `.git` file points elsewhere, so its id is no key for the cache.
    if (git?.type !== 'folder') return readRepository(read, folder)
    const known = cached.get(git.id)
    if (known) return known
    const repository = await readRepository(read, folder)
    cached.set(git.id, repository, REPOSITORY_WEIGHT + repository.tracked.length)
    return repository
  }
  return { outer, repositoryAt }
}

/** The rules of two snapshots, git's included. */
export const gitRulesOf = (store: Store, [a, b]: Pair<SnapshotRef>, outer: OuterPair): Pair<Rules> => [
  Rules.of(gitInSnapshot(store, a, outer[0])),
  Rules.of(gitInSnapshot(store, b, outer[1])),
]

/** Hides `.git`, and what git ignores in both snapshots. */
export const ignoredIn = (store: Store, refs: Pair<SnapshotRef>, outer: OuterPair): Filter => ({
  git: true,
  ignoredBy: 'every',
  rules: gitRulesOf(store, refs, outer),
})

export interface DiffOptions extends Captures {
  /** Only these files and folders. */
  readonly paths?: readonly string[] | undefined
  /** Hides `.git`, and what git ignores. */
  readonly hideIgnored?: boolean | undefined
  /** Finds the added files that are removed ones under a new name. */
  readonly renames?: boolean | undefined
}

export const DIFF_OPTIONS: OptionRules<DiffOptions> = {
  paths: is.strings,
  hideIgnored: is.boolean,
  renames: is.boolean,
  baseCapture: is.string,
  capture: is.string,
}

/** The files and links that differ between two snapshots, sorted by path. */
export async function diff(store: Store, a: SnapshotRef, b: SnapshotRef, options: DiffOptions = {}): Promise<Change[]> {
  const { hideIgnored, paths, renames } = checkOptions('diff', options, DIFF_OPTIONS)
  const filter = {
    ...(hideIgnored && ignoredIn(store, [a, b], await outerRulesOf(store, [a, b], options))),
    paths: paths?.map(cleanPath),
  }
  const edits = await compareRefs(store, a, b, filter)
  const sources = new Map(Array.from(renames ? await findRenames(store, edits) : [], ([from, to]) => [to, from]))
  return changesIn(edits).map((change) =>
    sources.has(change.path) ? { ...change, from: sources.get(change.path) } : change,
  )
}
