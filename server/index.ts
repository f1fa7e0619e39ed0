import type { IncomingMessage, ServerResponse } from 'node:http'
import { Readable } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import type { ReadableStream } from 'node:stream/web'
import { getRequestListener } from '@hono/node-server'
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response'
import { Hono } from 'hono'
import { cors } from 'hono/cors'
import { Cancellation } from '../async/waiting.js'
import { checkOptions } from '../options.js'
import { actingRoutes } from './acting.js'
import { fileRoutes } from './files.js'
import { checkAccess, harden, refuseForeign, requireToken } from './guard.js'
import { addPage } from './page.js'
import { readingRoutes } from './reading.js'
import { errorResponse, HttpError } from './responses.js'
import { DEFAULT_BODY_BYTES, HANDLER_OPTIONS, type HandlerOptions } from './settings.js'

export type { Clipped } from './brief.js'
export type { BlamedRange } from './files.js'
export type { SessionPage, SessionSummary } from './listing.js'
export type { HandlerOptions }

export interface Handler {
  /** For any server that speaks `Request` and `Response`. */
  readonly fetch: (request: Request) => Promise<Response>
  /** The same, for `node:http`. */
  readonly listener: (request: IncomingMessage, response: ServerResponse) => void
  /** Ends the event streams and the calls that wait for a turn, so that a server can close. Sessions go on. */
  readonly close: () => void
}

function listenerFor(fetch: Handler['fetch']): Handler['listener'] {
  // The adapter's own way to write a body keeps a promise for every chunk, too many for a stream that runs for days.
  const listen = getRequestListener(
    async (request, bindings) => {
      const { status, headers, body } = await fetch(request)
      const outgoing = (bindings.outgoing as ServerResponse).writeHead(status, Object.fromEntries(headers))
      // Either end failing cuts the connection, which is all that can be said once the status has gone.
      await pipeline(body ? Readable.fromWeb(body as ReadableStream) : [], outgoing).catch(() => {})
      return RESPONSE_ALREADY_SENT
    },
    { overrideGlobalObjects: false },
  )
  return (request, response) => void listen(request, response)
}

/** The HTTP API and the inspector, over one store. */
export function createHandler(options: HandlerOptions): Handler {
  const {
    store,
    token,
    basePath = '',
    hosts = [],
    origins = [],
  } = checkOptions('createHandler', options, HANDLER_OPTIONS)
  const { maxBodyBytes = DEFAULT_BODY_BYTES, heartbeat = 15_000 } = options
  checkAccess(options)

  const closing = new Cancellation()
  const settings = { ...options, maxBodyBytes, heartbeat, closing }
  const base = basePath.replace(/\/$/, '')
  const app = new Hono().use(harden, refuseForeign(hosts, origins))
  if (origins.length > 0) app.use(cors({ origin: [...origins], maxAge: 600 }))
  app.use(`${base}/api/*`, requireToken(token), (_, next) => {
    if (closing.reason) throw closing.reason
    return next()
  })
  for (const routes of [readingRoutes, actingRoutes, fileRoutes]) app.route(`${base}/api`, routes(settings))
  addPage(app, base)
  app.onError(errorResponse)
  app.notFound(({ req }) =>
    errorResponse(new HttpError('route_not_found', `There is no ${req.method} ${req.path}. See docs/http.md.`)),
  )

  const fetch = async (request: Request) => app.fetch(request)
  function close() {
    forgetStore()
    closing.cancel(new HttpError('server_closed', 'The server is closing. Sessions go on: ask again when it is back.'))
  }
  const forgetStore = store.onClose(close)
  return { fetch, listener: listenerFor(fetch), close }
}
