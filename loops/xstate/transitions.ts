import type { StateValue } from 'xstate'
import type { SessionEvent } from '../../index.js'

export const TRANSITION = 'transition'

export interface Transition {
  /** Its place in the journal. `replay(store, id, { to: seq })` gives the session and its files at that moment. */
  readonly seq: number
  readonly at: number
  readonly turnId: string
  /** The machine's id, or a child machine's actor id. */
  readonly actor: string
  /** The type of the event that caused it. */
  readonly event: string
  readonly state: StateValue
}

/** The transitions among a session's events, stored (`readEvents`) or live (`subscribe`). */
export async function* transitionsIn(events: AsyncIterable<SessionEvent>): AsyncGenerator<Transition> {
  for await (const event of events) {
    if (event.type !== 'turn.emitted' || event.name !== TRANSITION || event.stepId !== undefined) continue
    const { seq, at, turnId, data } = event
    yield { seq, at, turnId, ...(data as Pick<Transition, 'actor' | 'event' | 'state'>) }
  }
}
