import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { createConnection, type Socket } from 'node:net'
import type * as Nats from 'nats'
import { hasCode, messageOf, StoreError } from '../../errors.js'
import type { Target } from './options.js'

// Importing a CommonJS package makes Node parse it twice, and this is on the start-up path of every command.
const require = createRequire(import.meta.url)
export const nats = require('nats') as typeof Nats
const { NodeTransport } = require('nats/lib/src/node_transport') as typeof import('nats/lib/src/node_transport.js')
const internals = require('nats/lib/src/nats-base-client') as typeof import('nats/lib/src/nats-base-client.js')

const CONNECT_MS = 3000

/** Looks up a message's headers in their raw text. The client's own parser takes a third of the time of a long read. */
export function headersOf(message: Nats.Msg): (name: string) => string {
  const { _rdata: raw, _msg } = message as InstanceType<typeof internals.MsgImpl>
  const text = Buffer.from(raw.buffer, raw.byteOffset, Math.max(_msg.hdr, 0)).toString('latin1')
  return (name) => {
    const line = text.lastIndexOf(`\n${name}: `)
    return line < 0 ? '' : text.slice(line + name.length + 3, text.indexOf('\r', line))
  }
}

/** The client's own transport, with two faults mended. */
class Transport extends NodeTransport {
  #host = ''
  isSecure = false

  // The original cannot give up on a server that is frozen or cut off, and its socket then keeps the process alive.
  override async dial({ hostname, port }: { hostname: string; port: number }): Promise<Socket> {
    this.#host = hostname
    this.socket = createConnection({ host: hostname, port, noDelay: true })
    await once(this.socket, 'connect')
    return this.socket
  }

  override close(error?: Error): Promise<void> {
    this.#hangUp()
    return super.close(error)
  }

  override disconnect(): void {
    this.#hangUp()
    super.disconnect()
  }

  #hangUp() {
    if (this.connected) this.socket?.destroy()
    else this.socket?.on('error', () => {}).destroy(new Error('The server did not answer.'))
  }

  // The original checks the certificate of a server that was named by its address against "localhost".
  override async startTLS() {
    this.options = { ...this.options, tls: { ...this.options.tls, host: this.#host } as Nats.TlsOptions }
    const socket = await super.startTLS()
    this.isSecure = true
    return socket
  }
}

/** Tries each server once. After that first success it reconnects for ever. */
export async function connect(target: Target, isRetry = false): Promise<Nats.NatsConnection> {
  const { servers, user, pass, token, tls, location } = target
  const options: Nats.ConnectionOptions = {
    servers,
    user,
    pass,
    token,
    name: 'belay',
    timeout: CONNECT_MS,
    maxReconnectAttempts: -1,
    reconnectTimeWait: 100,
    ignoreAuthErrorAbort: true,
    // Notices a frozen server in about six seconds, where the default takes six minutes.
    pingInterval: 2000,
    maxPingOut: 2,
    ...(tls && { tls: { ca: readSecret(tls.ca), cert: readSecret(tls.cert), key: readSecret(tls.key) } }),
    ...authenticatorOf(target),
  }
  let latest: Transport | undefined
  internals.setTransportFactory({ factory: () => (latest = new Transport()) })
  try {
    return await internals.NatsConnectionImpl.connect(options)
  } catch (error) {
    // When a server rejects the client's certificate, the client reports only that it timed out.
    const cause = (hasCode(error, 'TIMEOUT') && latest?.closeError) || error
    const said = (cause as { reason?: string }).reason ?? messageOf(cause)
    if (hasCode(cause, 'AUTHORIZATION_VIOLATION', 'AUTHENTICATION_EXPIRED', 'ACCOUNT_EXPIRED', 'BAD_CREDS')) {
      throw new StoreError('store_refused', `${location} refused the login (${said}). Check the credentials.`, {
        cause,
      })
    }
    // A server that stops resets the connection. After the handshake, so can one that rejects the client's certificate,
    // but only that one does so twice.
    const isReset = hasCode(cause, 'ECONNRESET', 'EPIPE')
    if (isReset && latest?.isSecure && !isRetry) return connect(target, true)
    const isRejected = isReset ? latest?.isSecure : tls && cause !== error
    if (isRejected || /TLS|SSL|CERT|UNABLE_TO|SERVER_OPT_NA/.test(codeOf(cause))) {
      const next = 'Check that it serves TLS, and the ca, cert and key options.'
      throw new StoreError('store_refused', `No secure connection to ${location} (${said}). ${next}`, { cause })
    }
    const next = 'Start nats-server with JetStream, or check the address.'
    throw new StoreError('store_unavailable', `Cannot reach ${location} (${said}). ${next}`, { cause })
  }
}

const codeOf = (error: unknown) => (error as { code?: string }).code ?? ''

function authenticatorOf({ creds, nkey }: Target): Pick<Nats.ConnectionOptions, 'authenticator'> {
  const path = creds ?? nkey
  if (path === undefined) return {}
  const text = `${readSecret(path)}`
  const authenticator = creds
    ? nats.credsAuthenticator(Buffer.from(`${text}\n`))
    : nats.nkeyAuthenticator(Buffer.from(text))
  try {
    // The client would find out in the middle of connecting, and report only a timeout.
    authenticator('nonce')
    return { authenticator }
  } catch (cause) {
    const message = `${path} does not hold ${creds ? 'NATS credentials' : 'an nkey seed'}. Check the path.`
    throw new StoreError('invalid_location', message, { cause })
  }
}

function readSecret(path: string | undefined): string | undefined {
  try {
    return (
      path &&
      readFileSync(path, 'utf8')
        .replace(/[ \t]*(\r\n?|\n)/g, '\n')
        .trim()
    )
  } catch (cause) {
    // The path is left out, in case the secret itself was passed in its place.
    throw new StoreError(
      'invalid_location',
      `Cannot read a creds, nkey or TLS file (${codeOf(cause)}). Check their paths.`,
    )
  }
}
