import { createHash, timingSafeEqual } from 'node:crypto'
import type { MiddlewareHandler } from 'hono'
import { UsageError } from '../index.js'
import { HttpError } from './responses.js'
import type { HandlerOptions } from './settings.js'

const LOOPBACK = ['localhost', '127.0.0.1', '[::1]']

const HEADERS = Object.entries({
  'cache-control': 'no-store',
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'no-referrer',
  'x-content-type-options': 'nosniff',
})
const DEFAULT_POLICY = "default-src 'none'; frame-ancestors 'none'; sandbox"

/** Adds security headers. A response with no policy of its own can run and load nothing if a browser shows it. */
export const harden: MiddlewareHandler = async (c, next) => {
  await next()
  const { headers } = c.res
  for (const [name, value] of HEADERS) headers.set(name, value)
  if (!headers.has('content-security-policy')) headers.set('content-security-policy', DEFAULT_POLICY)
}

const parse = (url: string) => (URL.canParse(url) ? new URL(url) : undefined)

export function checkAccess({ token, hosts = [], origins = [] }: Pick<HandlerOptions, 'token' | 'hosts' | 'origins'>) {
  if (typeof token !== 'string' || !/^[!-~]+$/.test(token)) {
    throw new UsageError('invalid_argument', 'The token must be ASCII without spaces. Try "openssl rand -hex 32".')
  }
  const misspelt =
    origins.find((origin) => parse(origin)?.origin !== origin) ??
    hosts.find((host) => parse(`http://${host}`)?.hostname !== host)
  if (misspelt !== undefined) {
    const examples = 'Write an origin like http://localhost:5173, and a host like belay.example.com.'
    throw new UsageError('invalid_argument', `${JSON.stringify(misspelt)} cannot be allowed. ${examples}`)
  }
}

/** Refuses requests from other sites' pages: those that come cross-origin, and those that use DNS rebinding. */
export function refuseForeign(hosts: readonly string[], origins: readonly string[]): MiddlewareHandler {
  return (c, next) => {
    const { host = new URL(c.req.url).host, origin } = c.req.header()
    if (![...LOOPBACK, ...hosts].includes(parse(`http://${host}`)?.hostname ?? '')) {
      throw new HttpError('foreign_host', `This server does not answer as ${host}. Use localhost, or allow that host.`)
    }
    // The scheme is not compared, because a proxy in front may end TLS.
    if (origin !== undefined && parse(origin)?.host !== host.toLowerCase() && !origins.includes(origin)) {
      throw new HttpError('foreign_origin', `Pages from ${origin} may not use this server. Allow that origin first.`)
    }
    return next()
  }
}

// Digests have one length, so comparing them tells nothing of the token's.
const digestOf = (text: string) => createHash('sha256').update(text).digest()

export function requireToken(token: string): MiddlewareHandler {
  const expected = digestOf(token)
  return (c, next) => {
    const [, given = ''] = /^Bearer +(.+)$/i.exec(c.req.header('authorization') ?? '') ?? []
    if (timingSafeEqual(digestOf(given), expected)) return next()
    throw new HttpError('unauthorized', 'Send the token of this server, as "Authorization: Bearer TOKEN".')
  }
}
