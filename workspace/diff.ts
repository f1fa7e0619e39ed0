import { checkOptions, is, type Rules as OptionRules } from '../options.js'
import type { Store } from '../store-adapters/store.js'
import { type CaptureId, readCapture } from './capture/stored.js'
import { type Blinds, type Change, changesIn, compareRefs, type Pair } from './compare.js'
import { cleanPath } from './format/names.js'
import type { SnapshotRef } from './format/pages.js'
import type { OuterRules } from './git/ignores.js'
import { gitInSnapshot } from './git/stored.js'
import { captureOf } from './kept.js'
import { Rules } from './rules.js'

// Two snapshots as a person compares them: without what git ignores.

/** A capture knows the rules that were around a snapshot's folder. By default, each is that of `captureOf`. */
export interface Captures {
  /** The capture of the first snapshot. */
  readonly baseCapture?: CaptureId | undefined
  /** The capture of the second. */
  readonly capture?: CaptureId | undefined
}

export type OuterPair = Pair<OuterRules | undefined>

/** A snapshot of whose surroundings nothing is known is taken to have had the other's. */
export async function outerRulesOf(store: Store, [a, b]: Pair<SnapshotRef>, given: Captures): Promise<OuterPair> {
  async function around(ref: SnapshotRef, capture: CaptureId | undefined) {
    capture ??= await captureOf(store, ref)
    return capture === undefined ? undefined : (await readCapture(store, ref, capture)).outer
  }
  const [first, second] = [await around(a, given.baseCapture), await around(b, given.capture)]
  return [first ?? second, second ?? first]
}

/** The rules of two snapshots, git's included. */
export const gitRulesOf = (store: Store, [a, b]: Pair<SnapshotRef>, outer: OuterPair): Pair<Rules> => [
  Rules.of(gitInSnapshot(store, a, outer[0])),
  Rules.of(gitInSnapshot(store, b, outer[1])),
]

/** Hides `.git`, and what git ignores in both snapshots. */
export const ignoredIn = (store: Store, refs: Pair<SnapshotRef>, outer: OuterPair): Blinds => ({
  git: true,
  ignoredBy: 'every',
  rules: gitRulesOf(store, refs, outer),
})

export interface DiffOptions extends Captures {
  /** Only these files and folders. */
  readonly paths?: readonly string[] | undefined
  /** Hides `.git`, and what git ignores. */
  readonly hideIgnored?: boolean | undefined
}

export const DIFF_OPTIONS: OptionRules<DiffOptions> = {
  paths: is.strings,
  hideIgnored: is.boolean,
  baseCapture: is.string,
  capture: is.string,
}

/** The files and links that differ between two snapshots, sorted by path. */
export async function diff(store: Store, a: SnapshotRef, b: SnapshotRef, options: DiffOptions = {}): Promise<Change[]> {
  const { hideIgnored, paths } = checkOptions('diff', options, DIFF_OPTIONS)
  const blinds = {
    ...(hideIgnored && ignoredIn(store, [a, b], await outerRulesOf(store, [a, b], options))),
    paths: paths?.map(cleanPath),
  }
  return changesIn(await compareRefs(store, a, b, blinds))
}
