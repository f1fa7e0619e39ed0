import { currentTurn, isAtRest, type SessionState } from '../events/state.js'

// Whether a session needs a worker, and what the work index should say about it. Pure.

/** A time to wake that means "at once". */
export const DUE_NOW = 0

/** When a session that nobody runs has work to do. After a crash any open turn counts, since only its code can tell. */
export function dueAt(state: SessionState): number | undefined {
  if (isAtRest(state)) return state.wakeAt
  return currentTurn(state) ? DUE_NOW : undefined
}

/** The same as its owner sees it on letting go, knowing whether the code only waits. It is journaled as `wakeAt`. */
export function nextWorkAt(state: SessionState, isIdle: boolean): number | undefined {
  if (!isIdle) return currentTurn(state) ? DUE_NOW : undefined
  const deadlines = [...state.asks, ...(state.turn?.sleeps ?? [])].flatMap(({ until }) => until ?? [])
  return deadlines.length > 0 ? Math.min(...deadlines) : undefined
}

/** What a supervisor has found out about one session. */
export interface Findings {
  /** Undefined if the session does not exist, has failed, or is of another loop. */
  readonly state: SessionState | undefined
  /** Of the last owner that its journal names. `none` if that has let go, and `silent` if it may yet wake. */
  readonly owner: 'none' | 'alive' | 'silent' | 'dead'
  /** Its entry in the work index: a time to wake, or an owner, who may not be the journal's. */
  readonly entry: { readonly wakeAt: number } | { readonly ownerId: string; readonly isAlive: boolean } | undefined
  /** `request` asks for a session that has no journal yet. */
  readonly mail: 'none' | 'some' | 'request'
  /** Whether the time of `dueAt` has come. */
  readonly isDue: boolean
  /** Whether its open turn is of a later version than this supervisor has. */
  readonly needsLaterVersion: boolean
  readonly hasExclusiveRoot: boolean
}

export type Decision =
  | { do: 'nothing' }
  | { do: 'resume' }
  | { do: 'leaveToOwner'; fixEntry: boolean; lookAgain: boolean }
  | { do: 'leaveToLaterVersion' }
  | { do: 'dropMail' }
  | { do: 'fence' }
  | { do: 'waitUntil'; at: number }
  | { do: 'setEntry'; wakeAt: number | undefined }

export function reconcile(findings: Findings): Decision {
  const { state, owner, entry, mail } = findings
  if (mail === 'request') return { do: 'resume' }
  if (!state && mail === 'some') return { do: 'dropMail' }
  if (owner === 'alive') {
    const namesOwner = !!entry && 'ownerId' in entry && entry.ownerId === state?.owner?.id
    // The owner reads its own mail, unless it lets go just now.
    return { do: 'leaveToOwner', fixEntry: !!entry && !namesOwner, lookAgain: mail === 'some' }
  }
  if (findings.needsLaterVersion) return { do: 'leaveToLaterVersion' }
  if (mail === 'some' || findings.isDue) return { do: 'resume' }
  if (!entry) return { do: 'nothing' }

  // A silent owner may wake and take an input, and a dead one's last append may still be on its way. Both trust the
  // entry, so they are fenced before it is dropped. Only a resume can tell whether a person's folder may be taken.
  if (owner !== 'none') return owner === 'silent' && findings.hasExclusiveRoot ? { do: 'resume' } : { do: 'fence' }

  // An owner registers just before the append that gives the session work, and corrects its own entry when it lets go.
  const wakeAt = state && dueAt(state)
  const isRight = 'ownerId' in entry ? entry.isAlive : entry.wakeAt === wakeAt
  if (!isRight) return { do: 'setEntry', wakeAt }
  return wakeAt === undefined ? { do: 'nothing' } : { do: 'waitUntil', at: wakeAt }
}
