import { SessionError } from '../errors.js'
import { randomSegment, segmentOf } from '../store-adapters/records.js'

/** An id becomes a folder's name and part of a subject, so it may hold nothing that means something in either. */
export const isSessionId = (id: unknown): id is string => typeof id === 'string' && /^[A-Za-z0-9][\w-]{0,127}$/.test(id)

export const describeBadId = (id: unknown) =>
  `${JSON.stringify(id)} is not a session id. Use up to 128 letters, digits, - and _, beginning with a letter or digit.`

export function checkSessionId(id: string): void {
  if (!isSessionId(id)) throw new SessionError('invalid_session_id', describeBadId(id))
}

export const sessionNotFound = (id: string) =>
  new SessionError('session_not_found', `Session ${id} is not in this store. List the ones that are with "belay ls".`)

export const sessionExists = (id: string) =>
  new SessionError('session_exists', `Session ${id} exists already. Resume it, or choose another id.`)

export const newSessionId = () => randomSegment(10)

/**
 * The same key always gives the same id, which is how any process can tell that it has been sent before.
 * As JSON, because UTF-8 would make all lone surrogates alike.
 */
export const turnIdFor = (key: string | undefined) =>
  key === undefined ? randomSegment(6) : segmentOf(JSON.stringify(key)).slice(0, 24)

export const newIncarnation = (): number => Number.parseInt(randomSegment(4), 16) || 1
