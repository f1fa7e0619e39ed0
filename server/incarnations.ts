import { SessionError, type SessionState, type Store } from '../index.js'

/** An id can be used again once its session has been removed. This is one session, and none before or after it. */
export type Identity = Pick<SessionState, 'id' | 'incarnation'>

export const removed = (id: string) =>
  new SessionError(
    'session_not_found',
    `Session ${id} was removed. If another has its id now, read that from the start.`,
  )

const MAX_REMEMBERED = 10_000

/** Remembers the sessions that a server has streamed, for the clients that come back with a seq alone. */
export class Streamed {
  /** The first incarnation under each id, least recent first. */
  private readonly first = new Map<string, number>()

  /** Notes a stream, and says whether there has been one of another session with its id. */
  note({ id, incarnation }: Identity): { isReused: boolean } {
    const first = this.first.get(id) || incarnation
    this.first.delete(id)
    this.first.set(id, first)
    if (this.first.size > MAX_REMEMBERED) this.first.delete(this.first.keys().next().value as string)
    return { isReused: first !== incarnation }
  }
}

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
