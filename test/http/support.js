import { once } from 'node:events'
import { createServer } from 'node:http'
import { createHandler } from 'belay/http'
import * as assert from 'uvu/assert'
import { startBelay } from '../support/cli.js'

export const TOKEN = 'token-for-tests'

/** The frames of an event stream, as `{ id, lastEventId, event, data }`. A comment is `{ comment: true }`. */
export async function* framesOf(response, { comments = false } = {}) {
  assert.is(response.headers.get('content-type'), 'text/event-stream')
  let rest = ''
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    const blocks = (rest + text).split('\n\n')
    rest = blocks.pop()
    for (const block of blocks) {
      const field = (name) => block.match(`(?:^|\\n)${name}: (.*)`)?.[1]
      const lastEventId = block.match(/(?<=^id: ).*/gm)?.at(-1)
      if (block !== ':') yield { id: field('id'), lastEventId, event: field('event'), data: JSON.parse(field('data')) }
      else if (comments) yield { comment: true }
    }
  }
}

/** Frames up to the first that `isLast` accepts, or to the end of the stream. The stream stays open. */
export async function take(frames, isLast = () => false) {
  const taken = []
  for (let next; !(next = await frames.next()).done; ) {
    taken.push(next.value)
    if (isLast(next.value)) break
  }
  return taken
}

/** Calls the API under a URL. `json` expects success, and `refuses` a status with an error of a kind. */
export function clientOf(url, token = TOKEN, send = (request) => fetch(request)) {
  const call = (path, body, headers) =>
    send(
      new Request(`${url}api/${path}`, {
        ...(body !== undefined && { method: 'POST', body: typeof body === 'string' ? body : JSON.stringify(body) }),
        headers: { authorization: `Bearer ${token}`, ...headers },
      }),
    )
  return Object.assign(call, {
    url,
    async json(...args) {
      const response = await call(...args)
      const body = await response.json()
      assert.ok(response.ok, `${args[0]}: ${body.error?.message}`)
      return body
    },
    async refuses(status, kind, ...args) {
      const response = await call(...args)
      assert.is(response.status, status, `${args[0]} gave ${response.status}, not ${status}`)
      const { error } = await response.json()
      assert.is(error.kind, kind, error.message)
      return error
    },
    frames: async (path, headers) => framesOf(await call(path, undefined, headers)),
  })
}

/** Serves a store from this process until the store closes. */
export async function serve(store, options) {
  const handler = createHandler({ store, token: TOKEN, ...options })
  // A server that times out idle connections can close one just as it is used again.
  const server = createServer({ keepAliveTimeout: 0 }, handler.listener).listen(0, '127.0.0.1')
  await once(server, 'listening')
  store.onClose(() => server.close().closeAllConnections())
  const url = `http://127.0.0.1:${server.address().port}${options?.basePath ?? ''}/`
  return Object.assign(clientOf(url), { handler })
}

/** The real command, on any free port unless `args` name one. */
export async function startServer(store, args = [], env = { BELAY_TOKEN: TOKEN }) {
  const running = startBelay(['serve', '--port', 0, ...args], { store, env })
  const [link, url, port, token] = await running.shows(/(http:\/\/127\.0\.0\.1:(\d+)\/)(?:#token=(\S+))?(?=\n)/)
  function stop(signal = 'SIGTERM') {
    running.child.kill(signal)
    return running.done
  }
  return { ...running, link, url, port, stop, api: clientOf(url, token) }
}
