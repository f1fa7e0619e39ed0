import type { Msg, MsgHdrs, NatsConnection } from 'nats'
import { BelayError, messageOf, StoreError } from '../../errors.js'
import { randomSegment } from '../records.js'
import type { Majority } from './majority.js'
import type { Target } from './options.js'

/** A request fails after this many ticks. Ticks, not time: a process that was frozen must first read its answers. */
const PATIENCE_TICKS = 10
const HASTY_TICKS = 2
const TICK_MS = 500
const REPEAT_MS = 25

interface Request {
  readonly subject: string
  /** Takes one answer, and says whether it was the last. */
  take(answer: Msg): boolean
  resolve(): void
  reject(error: unknown): void
  ticks: number
}

/**
 * Requests and answers over one connection. The client's own `request` builds an Error for every call, cannot take a
 * batch of answers, and waits out its timeout when the connection is already known to be lost.
 */
export class Link {
  readonly location: string
  /** What the subjects of JetStream's API start with. */
  readonly api: string
  readonly #domain: string | undefined
  readonly #connection: NatsConnection
  readonly #inbox: string
  readonly #pending = new Map<string, Request>()
  readonly #ticker = setInterval(() => this.#tick(), TICK_MS).unref()
  #requests = 0
  #patience = PATIENCE_TICKS
  /** Why nothing can be sent just now. */
  #obstacle: StoreError | undefined
  /** Why nothing will ever be sent again. */
  #ending: StoreError | undefined
  /** Set in a cluster. */
  majority: Majority | undefined
  onReconnect = () => {}

  constructor(connection: NatsConnection, { location, namespace, domain }: Target) {
    this.location = location
    this.api = domain ? `$JS.${domain}.API` : '$JS.API'
    this.#domain = domain
    this.#connection = connection
    this.#inbox = `_INBOX.belay.${namespace}.${randomSegment()}.`
    this.listen(`${this.#inbox}*`, (answer) => this.#receive(answer))
    void this.#watchStatus()
  }

  async request(subject: string, data: Uint8Array | string, headers?: MsgHdrs): Promise<Msg> {
    let only: Msg | undefined
    const take = (answer: Msg) => {
      only = answer
      return true
    }
    await this.requestMany(subject, data, take, headers)
    return only as Msg
  }

  requestMany(subject: string, data: Uint8Array | string, take: Request['take'], headers?: MsgHdrs): Promise<void> {
    return new Promise((resolve, reject) => {
      const obstacle = this.#ending ?? this.#obstacle
      if (obstacle) throw obstacle
      const reply = this.#inbox + (this.#requests++).toString(36)
      this.#connection.publish(subject, data, { reply, headers })
      this.#pending.set(reply, { subject, take, resolve, reject, ticks: 0 })
    })
  }

  /** Repeats a read until one of its tries has `heard` something. The first to end gives the outcome. */
  untilHeard<T>(read: (heard: () => void) => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      let isHeard = false
      let timer: NodeJS.Timeout | undefined
      const heard = () => {
        isHeard = true
        clearTimeout(timer)
      }
      const send = (wait: number) => {
        if (isHeard) return
        read(heard).finally(heard).then(resolve, reject)
        // An answer that is only queued behind others comes before that of a ping.
        const again = () => send(wait * 2)
        timer = setTimeout(() => void this.#connection.flush().then(again, () => {}), wait)
      }
      send(REPEAT_MS)
    })
  }

  /** Gives up on answers sooner while `action` runs, for a caller that is alone and will try again. */
  hastily<T>(action: () => Promise<T>): Promise<T> {
    this.#patience = HASTY_TICKS
    return action().finally(() => (this.#patience = PATIENCE_TICKS))
  }

  /** Returns a way to stop. */
  listen(subject: string, hear: (message: Msg) => void): () => void {
    const subscription = this.#connection.subscribe(subject, { callback: (error, message) => error ?? hear(message) })
    return () => subscription.unsubscribe()
  }

  /** Fails every request with this error, now and from now on. */
  end(error: StoreError): StoreError {
    this.#ending ??= error
    this.#block(this.#ending)
    return this.#ending
  }

  async close(): Promise<void> {
    clearInterval(this.#ticker)
    this.#block(this.unavailable('the connection was closed'))
    await this.#connection.close()
  }

  unavailable(why: string, options?: ErrorOptions): StoreError {
    const message = `The store at ${this.location} is not available (${why}). Check its servers, then try again.`
    return new StoreError('store_unavailable', message, options)
  }

  explain = (cause: unknown): BelayError =>
    cause instanceof BelayError ? cause : this.unavailable(messageOf(cause), { cause })

  #receive(answer: Msg) {
    const request = this.#pending.get(answer.subject)
    if (!request) return
    request.ticks = 0
    const unheard = answer.data.length === 0 && answer.headers?.code === 503
    if (!unheard && !request.take(answer)) return
    this.#pending.delete(answer.subject)
    if (!unheard) return request.resolve()
    const orDomain = this.#domain ? `, or no server that is linked has the domain ${this.#domain}` : ''
    request.reject(this.unavailable(`JetStream is off, starting, or electing a leader${orDomain}`))
  }

  #tick() {
    this.#fail(
      (request) => ++request.ticks > this.#patience,
      () => this.unavailable('no answer in time'),
    )
    const [oldest] = this.#pending.values()
    if (oldest && oldest.ticks > 1) this.majority?.doubt()
    if (!this.#obstacle && this.majority?.tick() === 'lost') this.#connection.reconnect().catch(() => {})
  }

  #fail(doomed: (request: Request) => boolean, error: () => StoreError) {
    for (const [reply, request] of this.#pending) {
      if (doomed(request) && this.#pending.delete(reply)) request.reject(error())
    }
  }

  #block(obstacle: StoreError) {
    this.#obstacle = obstacle
    this.#fail(
      () => true,
      () => obstacle,
    )
  }

  async #watchStatus() {
    for await (const { type, permissionContext: denied } of this.#connection.status()) {
      if (denied) {
        const next = "Check the user's permissions, and the namespace."
        const refusal = new StoreError('store_refused', `${this.location} denies access to ${denied.subject}. ${next}`)
        if (denied.subject.startsWith(this.#inbox)) this.#block(refusal)
        this.#fail(
          // The domain's own server takes the domain out of a subject before it checks permissions.
          ({ subject }) => [subject, subject.replace(this.api, '$JS.API')].includes(denied.subject),
          () => refusal,
        )
      } else if (String(type) === 'disconnect') {
        this.#block(this.unavailable('the connection was lost'))
      } else if (String(type) === 'reconnect') {
        this.#obstacle = undefined
        this.majority?.reset()
        this.onReconnect()
      }
    }
  }
}
