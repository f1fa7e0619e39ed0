import type { AttemptRecord, StepRecord } from '../events/timeline.js'

// When a step runs, runs again, or is given up: after a crash, a failure or a timeout. Pure.

/** After so many crashes a step is a suspect, and runs apart from other suspects. */
const SUSPECT_FROM = 3
/** After so many more, with no other suspect beside it, it has the blame. */
const CRASHES_ALONE = 2

export interface StepRules {
  /** It must not run again once it may have had its effect. */
  readonly once?: boolean | undefined
  /** It only waits for others, and so cannot be why its process died. */
  readonly isBystander?: boolean | undefined
  /** The most that may fail. */
  readonly attempts: number
  readonly delay?: number | undefined
  readonly maxDelay?: number | undefined
}

type Earlier = { attempts: readonly Pick<AttemptRecord, 'status' | 'accompanied'>[]; until?: StepRecord['until'] }

export type NextAttempt =
  | { do: 'reportUnknownOutcome' }
  | { do: 'failTurn'; crashes: number }
  /** `undecided` is set for a suspect, and counts the crashes that it shared with other suspects. Each doubles its wait to run alone. */
  | { do: 'run'; number: number; failures: number; notBefore: number | undefined; undecided: number | undefined }

/** What a new owner does with a step that has no outcome, given the attempts that earlier owners recorded. */
export function nextAttempt({ once, isBystander }: StepRules, earlier: Earlier | undefined): NextAttempt {
  const past = earlier?.attempts ?? []
  const hasFailedLast = past.at(-1)?.status === 'failed'
  if (once && past.length > 0 && !hasFailedLast) return { do: 'reportUnknownOutcome' }

  const crashed = isBystander ? [] : past.filter(({ status }) => status === 'crashed')
  const asSuspect = crashed.slice(SUSPECT_FROM)
  const undecided = asSuspect.filter(({ accompanied }) => accompanied).length
  if (asSuspect.length - undecided >= CRASHES_ALONE) return { do: 'failTurn', crashes: crashed.length }
  return {
    do: 'run',
    number: past.length + 1,
    failures: past.filter(({ status }) => status === 'failed').length,
    notBefore: hasFailedLast ? earlier?.until : undefined,
    undecided: crashed.length >= SUSPECT_FROM ? undecided : undefined,
  }
}

/** `unstorable` is a result that cannot be journaled, and `cancelled` an interrupt or the caller's signal. */
export type Failure = 'thrown' | 'timeout' | 'unstorable' | 'cancelled'

/**
 * The milliseconds to wait before the next attempt, or undefined if this failure is the step's outcome. `failures`
 * counts it too. `ask` is the step's `retry.when`, which can refuse, or choose the wait.
 */
export function retryDelay(rules: StepRules, failure: Failure, failures: number, ask: () => boolean | number) {
  const { once, attempts, delay = 200, maxDelay = 30_000 } = rules
  // A `once` step that timed out may still be having its effect.
  const mayRepeat = failure === 'thrown' || (failure === 'timeout' && !once)
  const answer = mayRepeat && failures < attempts && ask()
  if (answer === false) return undefined
  return answer === true ? Math.min(delay * 2 ** Math.min(failures - 1, 64), maxDelay) : answer || 0
}
