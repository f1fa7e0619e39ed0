import type { Cancellation } from '../../async/waiting.js'
import type { SessionParts } from '../parts.js'
import type { Operation, Replayer } from './replayer.js'
import type { Masker } from './secrets.js'

/** What a step, a sleep or a question needs from the turn that it is in. */
export interface StepHost {
  readonly session: SessionParts
  readonly turnId: string
  readonly replayer: Replayer
  readonly masker: Masker
  /** Once true, nothing more may be recorded: the turn is left as a crash would leave it. */
  readonly isAbandoned: boolean
  /** Cancelled when the turn is abandoned, or ends with calls open. */
  readonly cancellation: Cancellation
  /** Resolves once this owner has ended the turn, or let go of it. */
  readonly ended: Promise<void>
  /** The attempts that have started and have no outcome yet. */
  readonly attempts: Set<Promise<unknown>>
  /** Undefined if an attempt may start now. Otherwise, a promise of when. */
  permit(operation: Operation): Promise<void> | undefined
  /** Fails the turn in a way that its code cannot catch. */
  fail(error: unknown): void
}
