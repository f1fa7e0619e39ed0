import { BelayError, LifecycleError, SessionError } from '../index.js'
import { toJson } from './json.js'

/** A request that the server itself turns down. */
export class HttpError extends BelayError<
  'unauthorized' | 'foreign_host' | 'foreign_origin' | 'route_not_found' | 'body_too_large' | 'server_closed'
> {}

/** Any other kind of error is a conflict with the state that a session is in. */
const STATUSES: [status: number, kinds: RegExp][] = [
  [400, /^(invalid_.*|.*_seed|ambiguous_name|unstorable_value|limit_exceeded)$/],
  [401, /^unauthorized$/],
  [403, /^foreign_/],
  [404, /_not_found$/],
  [413, /^body_too_large$/],
  [422, /^(turn_failed|interrupted|crash_loop|binary_file)$/],
  [429, /^overloaded$/],
  [500, /^(damaged|newer_format|internal|(allocation|materialize|checkpoint|loop)_failed)$/],
  [503, /^(store_.*|server_closed|session_suspended)$/],
]

export function describeError(error: unknown): { kind: string; message: string } {
  // An id or a root that is taken is the client's to mend, and reads the same with or without a supervisor.
  if (error instanceof LifecycleError && error.cause instanceof SessionError) return describeError(error.cause)
  if (error instanceof BelayError) return { kind: error.kind, message: error.message }
  console.error(error)
  return { kind: 'internal', message: "The server met an unexpected error. It is in the server's log." }
}

export const json = (value: unknown, status = 200) =>
  new Response(toJson(value), { status, headers: { 'content-type': 'application/json' } })

export function errorResponse(thrown: unknown): Response {
  const error = describeError(thrown)
  const response = json({ error }, STATUSES.find(([, kinds]) => kinds.test(error.kind))?.[0] ?? 409)
  if (response.status === 401) response.headers.set('www-authenticate', 'Bearer')
  return response
}
