import type { AttemptRecord } from '../events/timeline.js'

/** After so many crashes a step is a suspect, and runs apart from other suspects. */
const SUSPECT_FROM = 3
/** After so many more, with no other suspect beside it, it has the blame. */
const CRASHES_ALONE = 2

/** What the crashes in a step's earlier attempts say about it. `undecided` counts those that it shared as a suspect. */
export function judgeCrashes(attempts: readonly Pick<AttemptRecord, 'status' | 'accompanied'>[]) {
  const crashed = attempts.filter(({ status }) => status === 'crashed')
  const asSuspect = crashed.slice(SUSPECT_FROM)
  const undecided = asSuspect.filter(({ accompanied }) => accompanied).length
  const isGuilty = asSuspect.length - undecided >= CRASHES_ALONE
  const verdict = isGuilty ? 'guilty' : crashed.length >= SUSPECT_FROM ? 'suspect' : 'clear'
  return { verdict, crashes: crashed.length, undecided } as const
}
