import type { SessionState } from 'belay/events'
import type { Outline, Row } from '../outline.js'
import { go } from '../route.js'

/** What every part of a session's page is drawn from. */
export interface Moment {
  readonly outline: Outline
  /** The state at the event being looked at. */
  readonly state: SessionState
  readonly head: SessionState
  /** The turn, step or note that the event belongs to. */
  readonly row: Row | undefined
  /** Whether the view moves on with each new event. */
  readonly isFollowing: boolean
  /** Whether a process is running the session now, so that whatever is open is still taking time. */
  readonly isRunning: boolean
}

export const seek = ({ head }: Moment, seq: number) => go({ at: Math.min(Math.max(seq, 1), head.seq) })
export const followLatest = () => go({ at: undefined })
