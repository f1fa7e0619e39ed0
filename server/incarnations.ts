import { SessionError, type SessionState, type Store } from '../index.js'

/** An id can be used again once its session has been removed. This is one session, and none before or after it. */
export type Identity = Pick<SessionState, 'id' | 'incarnation'>

export const removed = (id: string) =>
  new SessionError(
    'session_not_found',
    `Session ${id} was removed. If another has its id now, read that from the start.`,
  )

/** Of the session that has this id now, or 0. No event is opened, so a damaged session has one too. */
export async function incarnationOf(store: Store, id: string): Promise<number> {
  const last = await store.logs.last(id)
  if (last > 0) for await (const [batch] of store.logs.read(id, last - 1)) if (batch) return batch.incarnation
  return 0
}

/** Where its journal ends. Since it throws if the session has gone, it also vouches for what was read before it. */
export async function endOf(store: Store, { id, incarnation }: Identity): Promise<number> {
  const last = await store.logs.last(id, incarnation)
  if (last === 0) throw removed(id)
  return last
}
