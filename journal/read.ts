import { SessionError } from '../errors.js'
import { fold } from '../events/fold.js'
import { blankState } from '../events/state.js'
import type { SessionEvent } from '../events/types.js'
import { checkOptions, is } from '../options.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { openRuns } from './batches.js'
import { checkSessionId, sessionNotFound } from './ids.js'

export interface ReadOptions {
  /** Begin after this seq. */
  after?: number
  /** End with this seq. */
  to?: number
}

/** The stored events of a session, many at a time. */
export async function* readRuns(store: Store, id: string, options: ReadOptions = {}) {
  checkStore(store)
  const { after = 0, to } = checkOptions('readEvents', options, { after: is.whole(), to: is.whole(1) })
  checkSessionId(id)
  let isEmpty = true
  for await (const events of openRuns(store, id, store.logs.read(id, after), after, to)) {
    isEmpty = false
    yield events
  }
  if (isEmpty && (await store.logs.last(id)) === 0) throw sessionNotFound(id)
}

/** The stored events of a session. */
export async function* readEvents(store: Store, id: string, options?: ReadOptions) {
  for await (const events of readRuns(store, id, options)) yield* events
}

export async function readEvent(store: Store, id: string, seq: number): Promise<SessionEvent | undefined> {
  for await (const [event] of readRuns(store, id, { after: seq - 1, to: seq })) return event
  return undefined
}

/** The state at `to`, or at the end, folded from the first event. `visit` sees each event on the way. */
export async function foldJournal(store: Store, id: string, to?: number, visit?: (event: SessionEvent) => void) {
  let state = blankState(id)
  for await (const events of readRuns(store, id, { to })) {
    state = fold(state, events)
    if (visit) events.forEach(visit)
  }
  if (to === undefined || to === state.seq) return state
  throw new SessionError('seq_not_found', `Session ${id} has no event ${to}. Its last one is ${state.seq}.`)
}
