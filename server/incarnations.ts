import { SessionError, type SessionState, type Store } from '../index.js'

/** An id can be used again after its session is removed. With the incarnation, it names exactly one session. */
export type Identity = Pick<SessionState, 'id' | 'incarnation'>

export const removed = (id: string) =>
  new SessionError(
    'session_not_found',
    `Session ${id} was removed. If another has its id now, read that from the start.`,
  )

/** The incarnation of the session that has this id now, or 0. It decodes no event, so it works despite damage. */
export async function incarnationOf(store: Store, id: string): Promise<number> {
  const last = await store.logs.last(id)
  if (last > 0) for await (const [batch] of store.logs.read(id, last - 1)) if (batch) return batch.incarnation
  return 0
}

/** The session's last seq. It throws if the session has gone, so a call after a read shows that the read was of it. */
export async function endOf(store: Store, { id, incarnation }: Identity): Promise<number> {
  const last = await store.logs.last(id, incarnation)
  if (last === 0) throw removed(id)
  return last
}
