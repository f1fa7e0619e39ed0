import { UsageError } from '../../errors.js'
import type { SessionState } from '../../events/state.js'
import type { SessionEvent } from '../../events/types.js'
import { foldJournal, readEvents } from '../../journal/read.js'
import type { Store } from '../../store-adapters/store.js'

/** A fork's memory follows its seed, `session.created` and `session.entered`. */
const OPENING_EVENTS = 4

/** Whether the next event belongs with this one: a step's outcome with its files, a rewind's memory with its target. */
const isFirstHalf = (event: SessionEvent) => 'cause' in event && (event.cause === 'step' || event.cause === 'rewind')

/** The state at a seq, or a little later if files and memory do not agree until then. */
export async function readMoment(store: Store, id: string, at: number | undefined): Promise<SessionState> {
  let isHalfDone = false
  const state = await foldJournal(store, id, at, (event) => (isHalfDone = isFirstHalf(event)))
  if (!isHalfDone && state.seq >= OPENING_EVENTS) return state
  const to = isHalfDone ? state.seq + 1 : OPENING_EVENTS
  for await (const { type, seq } of readEvents(store, id, { after: state.seq, to })) {
    if (isHalfDone || type === 'memory.changed') return foldJournal(store, id, seq)
  }
  return state
}

/** Where a rewind to `seq` arrives: the state at the last turn boundary by then. */
export async function readBoundary(store: Store, id: string, seq: number): Promise<SessionState> {
  if (seq === undefined) throw new UsageError('invalid_argument', 'rewind needs the seq to go back to.')
  const state = await readMoment(store, id, seq)
  if (!state.turn) return state
  let boundary = await foldJournal(store, id, state.turn.seq - 1)
  // What a person changed before a turn is journaled only once the turn first looks at its files.
  for await (const event of readEvents(store, id, { after: state.turn.seq })) {
    if (event.type === 'turn.started' || event.type === 'workspace.restoring') break
    if (event.type !== 'workspace.checkpointed') continue
    if (event.cause !== 'found' || event.turnId === undefined) break
    boundary = { ...boundary, ref: event.ref, capture: event.capture, tornFiles: event.tornFiles ?? [] }
  }
  return boundary
}
