import { describeError } from './errors.js'
import { toJson } from './json.js'
import type { Settings } from './settings.js'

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

  // Nothing is taken before the first read, since the answer to a HEAD is neither read nor cancelled.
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
