import { BelayError, LifecycleError, SessionError } from '../index.js'
import { toJson } from './json.js'
import type { Settings } from './settings.js'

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
  // Report a taken id or root as itself, as without a supervisor, and not as a failed start.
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

const HEARTBEAT = Buffer.from(':\n\n')

/** A body that takes from its source only as the client reads. The first piece is awaited, so errors get a status. */
export async function bodyFrom(source: AsyncIterable<Uint8Array>): Promise<ReadableStream<Uint8Array>> {
  const pieces = source[Symbol.asyncIterator]()
  let first: IteratorResult<Uint8Array> | undefined = await pieces.next()
  return new ReadableStream({
    async pull(controller) {
      const { done, value } = first ?? (await pieces.next())
      first = undefined
      if (done) controller.close()
      else controller.enqueue(value)
    },
    async cancel() {
      await pieces.return?.()
    },
  })
}

export const frameOf = (type: string, data: unknown) => Buffer.from(`event: ${type}\ndata: ${toJson(data)}\n\n`)

/**
 * Server-Sent Events, taken from `follow` only as the client reads. Its signal aborts when the client leaves or the
 * server closes. A failure is the last event.
 */
export function eventStream(
  follow: (signal: AbortSignal) => AsyncGenerator<Uint8Array, void>,
  { closing, heartbeat }: Settings,
): Response {
  const ending = new AbortController()
  const frames = follow(ending.signal)
  let beating: NodeJS.Timeout | undefined
  let stopListening: (() => void) | undefined
  let controller: ReadableStreamDefaultController<Uint8Array>

  function release() {
    clearInterval(beating)
    stopListening?.()
    ending.abort()
    frames.return().catch(() => {})
  }

  function finish() {
    if (!ending.signal.aborted) controller.close()
    release()
  }

  // Start only at the first read. The response to a HEAD is neither read nor cancelled, and would leak.
  function begin() {
    if (closing.reason) return finish()
    stopListening = closing.onCancel(finish)
    beating = setInterval(() => controller.desiredSize === 0 && controller.enqueue(HEARTBEAT), heartbeat).unref()
    return controller.enqueue(HEARTBEAT)
  }

  async function pull() {
    if (!beating) return begin()
    try {
      const { done, value } = await frames.next()
      if (done || ending.signal.aborted) return finish()
      return controller.enqueue(value)
    } catch (error) {
      if (!ending.signal.aborted) controller.enqueue(frameOf('error', describeError(error)))
      return finish()
    }
  }

  function start(given: typeof controller) {
    controller = given
  }

  return new Response(new ReadableStream({ start, pull, cancel: release }, { highWaterMark: 0 }), {
    headers: { 'content-type': 'text/event-stream', 'x-accel-buffering': 'no' },
  })
}
