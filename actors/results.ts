import { handled } from '../async/waiting.js'
import { findMessage } from '../coordination/mailbox.js'
import { SessionError, StoreError, TurnError } from '../errors.js'
import { isUnfinished, type SessionState } from '../events/state.js'
import { reviveError, type StoredError } from '../events/stored-error.js'
import type { SessionEvent } from '../events/types.js'
import { copyValue } from '../events/value.js'
import { readEvent } from '../journal/read.js'
import type { StateCache } from '../journal/state-cache.js'
import { follow } from '../journal/subscribe.js'
import type { Store } from '../store-adapters/store.js'
import type { Submission } from './session.js'

export type TurnEnd = SessionEvent<'turn.completed' | 'turn.failed'>

export const isTurnEnd = (event: SessionEvent): event is TurnEnd =>
  event.type === 'turn.completed' || event.type === 'turn.failed'

/** Returns a turn's output or throws its error, the same wherever and whenever it is asked for. */
export function outputOf(end: TurnEnd): unknown {
  if (end.type === 'turn.completed') return copyValue(end.output)
  const cause = reviveError(end.error)
  if (cause instanceof TurnError && cause.kind !== 'turn_failed' && end.error.cause === undefined) throw cause
  throw new TurnError('turn_failed', `Turn ${end.turnId} failed: ${cause.message}`, { cause })
}

/** The event that ended a keyed turn, or that told something under a key. */
export function findKeyed(store: Store, cache: StateCache, key: string): Promise<SessionEvent | undefined> {
  return store.retry(async () => {
    const seq = await cache.seqOf(key)
    const event = seq === undefined ? undefined : await readEvent(store, cache.state.id, seq)
    const named = event && (isTurnEnd(event) ? event.turnId : event.type === 'turn.told' && event.key)
    return named === key ? event : undefined
  })
}

/** Whether a keyed turn has been sent before, and if it has ended, how. */
export async function findTurn(store: Store, cache: StateCache, turnId: string): Promise<TurnEnd | boolean> {
  if (isUnfinished(cache.state, turnId)) return true
  return ((await findKeyed(store, cache, turnId)) as TurnEnd | undefined) ?? false
}

export const failedSession = (id: string, error: StoredError | undefined) =>
  new SessionError('session_failed', `Session ${id} cannot run: ${error?.message} Start another.`, {
    cause: error && reviveError(error),
  })

export const parkedSession = (id: string, error: StoredError | undefined) =>
  new SessionError(
    'session_parked',
    `Session ${id} kept failing, and is parked until its next input: ${error?.message}`,
    {
      cause: error && reviveError(error),
    },
  )

/** Following a journal keeps the process alive, so `awaitResult` is called only for those who want the result. */
export function lazySubmission<Output>(turnId: string, awaitResult: () => Promise<Output>): Submission<Output> {
  let result: Promise<Output> | undefined
  return {
    turnId,
    get result() {
      return (result ??= handled(awaitResult()))
    },
  }
}

/** Follows the journal to a turn's end, whoever runs it. */
export async function followResult(store: Store, state: SessionState, turnId: string) {
  const { id, seq, incarnation } = state
  // A session that has only been asked for is to come for as long as the message that asks is there.
  const isToCome = async () => (await findMessage(store, state, 'spawn')) !== undefined
  for await (const event of follow(store, { id, seq, incarnation: incarnation || undefined, isToCome })) {
    if (isTurnEnd(event) && event.turnId === turnId) return outputOf(event)
    if (event.type === 'session.parked') throw parkedSession(id, event.error)
    if (event.type === 'session.entered' && event.state === 'failed') throw failedSession(id, event.error)
  }
  throw new StoreError('store_closed', `The store was closed before turn ${turnId} ended. The turn is not cancelled.`)
}
