import { unescape } from 'node:querystring'
import { StoreError } from '../../errors.js'

/** How to reach JetStream. Each can also be given in the location, as in `nats://host?namespace=a&creds=/b.creds`. */
export interface NatsOptions {
  /** Keeps stores apart on one server: lower-case letters, digits, `_` and `-`. Default `default`. */
  namespace?: string
  user?: string
  pass?: string
  token?: string
  /** The path of a `.creds` file. */
  creds?: string
  /** The path of a file that holds an nkey seed. */
  nkey?: string
  /** Requires TLS. Paths of PEM files: the authority to trust, and a client certificate with its key. */
  tls?: { ca?: string; cert?: string; key?: string }
  /** Copies of a new store's data. Default 3 in a cluster, else 1. */
  replicas?: number
  /** The JetStream domain that holds the store, where that is not the server's own, as from a leaf node to its hub. */
  domain?: string
  /** The most bytes that a new store may hold. By default it has no limit, unless its account requires one. */
  maxBytes?: number
}

/** A location and its options, checked. */
export interface Target extends NatsOptions {
  servers: string[]
  namespace: string
  /** Without credentials. */
  location: string
}

const PARAMETERS = ['namespace', 'creds', 'nkey', 'ca', 'cert', 'key', 'replicas', 'domain', 'maxBytes']
const MIN_BYTES = 4 * 1024 * 1024

// No message repeats any of the location: a password with a stray `?` or `,` could be anywhere in it.
const refuse = (fault: string) => new StoreError('invalid_location', fault)

export function parseTarget(location: string, options: NatsOptions): Target {
  const [addresses = '', ...query] = location.trim().split('?')
  const parameters = new URLSearchParams(query.join('?'))
  const unknown = [...parameters.keys()].find((name) => !PARAMETERS.includes(name))
  if (unknown !== undefined) {
    // Before an `@`, it may be the rest of a password.
    const named = /^[\w-]{1,32}$/.test(unknown) && !query.join().includes('@') ? `, "${unknown}"` : ''
    throw refuse(
      `The location of the store has an unknown parameter${named}. These are known: ${PARAMETERS.join(', ')}.`,
    )
  }
  const given = Object.fromEntries(parameters)
  const urls = addresses.split(',').map(parseServer)

  // Stream names become folder names, and on macOS those would not tell `A` from `a`.
  const namespace = options.namespace ?? given.namespace ?? 'default'
  if (typeof namespace !== 'string' || !/^[a-z\d_-]{1,64}$/.test(namespace)) {
    throw refuse('That namespace is not valid. Use 1 to 64 lower-case letters, digits, _ and -.')
  }
  const replicas = options.replicas ?? (given.replicas === undefined ? undefined : Number(given.replicas))
  if (replicas !== undefined && ![1, 2, 3, 4, 5].includes(replicas)) throw refuse('replicas must be from 1 to 5.')
  const maxBytes = options.maxBytes ?? (given.maxBytes === undefined ? undefined : Number(given.maxBytes))
  if (maxBytes !== undefined && !(Number.isSafeInteger(maxBytes) && maxBytes >= MIN_BYTES)) {
    throw refuse(`maxBytes must be a whole number of bytes, ${MIN_BYTES} or more.`)
  }
  const domain = options.domain ?? given.domain
  if (domain !== undefined && (typeof domain !== 'string' || !/^[\w-]{1,64}$/.test(domain))) {
    throw refuse('That domain is not valid. Use 1 to 64 letters, digits, _ and -.')
  }

  const { ca, cert, key } = { ...given, ...options.tls }
  const secure = options.tls || ca || cert || key || urls.some((url) => url.protocol === 'tls:')
  const servers = urls.map((url) => `${url.hostname}:${url.port || 4222}`)
  const { user, pass, token } = options.user || options.token ? options : loginIn(urls, options.pass)
  const where = new URLSearchParams({ ...(namespace !== 'default' && { namespace }), ...(domain && { domain }) })
  const suffix = where.size > 0 ? `?${where.toString()}` : ''
  return {
    servers,
    namespace,
    location: `${secure ? 'tls' : 'nats'}://${servers.join(',')}${suffix}`,
    user,
    pass,
    token,
    creds: options.creds ?? given.creds,
    nkey: options.nkey ?? given.nkey,
    tls: secure ? { ca, cert, key } : undefined,
    replicas,
    domain,
    maxBytes,
  }
}

function parseServer(address: string): URL {
  const whole = /^\s*\w+:\/\/|@/.test(address) ? address : `nats://${address.trim()}`
  const url = URL.canParse(whole) ? new URL(whole) : undefined
  if (url?.hostname && /^(nats|tls):$/.test(url.protocol) && url.pathname.length <= 1 && !url.hash) return url
  throw refuse(
    'The location of the store is not a list of NATS servers. Write nats://user:password@host:port,host:port, ' +
      'with any special character of the password percent-encoded.',
  )
}

/** As in NATS's own tools, a name with no password is a token. */
function loginIn(urls: URL[], pass: string | undefined): NatsOptions {
  const url = urls.find(({ username }) => username)
  if (!url) return {}
  const user = unescape(url.username)
  return pass || url.password ? { user, pass: pass ?? unescape(url.password) } : { token: user }
}
