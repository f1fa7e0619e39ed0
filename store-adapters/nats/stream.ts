import { setTimeout as sleep } from 'node:timers/promises'
import type { ApiError, Msg, MsgHdrs, StreamInfo } from 'nats'
import { hasKind, StoreError } from '../../errors.js'
import type { Pages } from '../live.js'
import { headersOf, nats } from './connect.js'
import type { Link } from './link.js'
import type { Throttle } from './throttle.js'

/** The `err_code`s of JetStream that are answers, not trouble. */
export const CODES = {
  conflict: [10071, 10164],
  noMessage: [10037, 10043, 10057],
  noStream: [10059],
  streamExists: [10058],
}
const FULL = [10002, 10023, 10027, 10028, 10047]
const REFUSED = [10005, 10039, 10052, 10054, 10065, 10074, 10076, 10109, 10110, 10113, 10120]

const PAGE_BYTES = 1024 * 1024

export interface Message {
  readonly subject: string
  readonly seq: number
  /** When it was stored, by the server's clock, in RFC 3339. */
  readonly time: string
  readonly data: Buffer
  /** Whether it only marks that its subject was removed. */
  readonly tombstone: boolean
}

const TOMBSTONE = 'Belay-Removed'
export interface Publishing {
  /** The sequence of the last message on the subject, or on `within` if that is given. */
  expected?: number | undefined
  within?: string | undefined
  tombstone?: boolean
}

type Query = { seq?: number; next_by_subj?: string; last_by_subj?: string }
type BatchQuery = Query & { batch?: number; max_bytes?: number }
type Stored = { subject: string; seq: number; time: string; data?: string; hdrs?: string }

/**
 * One JetStream stream. It is read without consumers, so a reader leaves no state on the server, and gets only what
 * it asks for. Batched direct gets are fast, but in a cluster any replica may answer them, even one that lags.
 * So they are trusted only for what cannot change, and the leader is asked for the rest.
 */
export class Stream {
  readonly name: string
  /** What its subjects start with, and what those of the server's notices about new messages do. */
  readonly root: string
  readonly noticeRoot: string
  readonly link: Link
  readonly clustered: boolean
  readonly #throttle: Throttle

  constructor(link: Link, namespace: string, part: string, clustered: boolean, throttle: Throttle) {
    this.name = `belay-${namespace}-${part}`
    this.root = `belay.${namespace}.${part}`
    this.noticeRoot = `belay.${namespace}.stored.${part}`
    this.link = link
    this.clustered = clustered
    this.#throttle = throttle
  }

  /** Calls JetStream's API. Undefined if it fails with one of the `expected` codes. */
  async api<T>(verb: string, body: object, expected: number[] = []): Promise<T | undefined> {
    return this.#request(`$JS.API.STREAM.${verb}.${this.name}`, JSON.stringify(body), expected)
  }

  /** Resolves to the new sequence, or to undefined if it was certainly not stored because `expected` did not hold. */
  async publish(subject: string, data: Uint8Array, how: Publishing = {}): Promise<number | undefined> {
    const headers = how.expected !== undefined || how.tombstone ? nats.headers() : undefined
    if (how.expected !== undefined) headers?.append('Nats-Expected-Last-Subject-Sequence', String(how.expected))
    if (how.within) headers?.append('Nats-Expected-Last-Subject-Sequence-Subject', how.within)
    if (how.tombstone) headers?.append(TOMBSTONE, 'true')
    const stored = await this.#request<{ seq: number }>(subject, data, CODES.conflict, headers)
    if (stored) this.link.majority?.confirm()
    return stored?.seq
  }

  async lastSeq(): Promise<number> {
    return ((await this.api('INFO', {})) as StreamInfo).state.last_seq
  }

  async *subjects(filter: string): AsyncIterable<string> {
    for (let offset = 0, total = 1; offset < total; ) {
      const page = (await this.api('INFO', { subjects_filter: filter, offset })) as StreamInfo
      const subjects = Object.keys(page.state.subjects ?? {})
      yield* subjects
      offset += subjects.length
      total = subjects.length > 0 ? page.total : 0
    }
  }

  async purge(filter: string): Promise<number> {
    return (await this.api<{ purged: number }>('PURGE', { filter }))?.purged ?? 0
  }

  /**
   * A leader that has been replaced without knowing it answers reads from the past. This purge removes nothing, but
   * needs a majority as any write does, so the reads that follow it are current.
   */
  async confirmLeader(): Promise<void> {
    await this.purge(`${this.root}.nothing`)
  }

  async delete(seq: number): Promise<void> {
    await this.api('MSG.DELETE', { seq, no_erase: true }, CODES.noMessage)
  }

  /** The last message on a subject, from the leader. */
  last(subject: string): Promise<Message | undefined> {
    return this.#askLeader({ last_by_subj: subject })
  }

  /** The first message past `after`, from the leader. */
  next(filter: string, after: number): Promise<Message | undefined> {
    return this.#askLeader({ seq: after + 1, next_by_subj: filter })
  }

  /** The one message of a subject that is written only once. */
  async only(subject: string): Promise<Message | undefined> {
    const { items } = await this.#askAnyReplica({ last_by_subj: subject })
    return items[0] ?? this.last(subject)
  }

  /** The messages that match a filter. With `removable`, one that was just removed is sure not to show. */
  pages(filter: string, { size = 1024, removable = false } = {}): Pages<Message> {
    const batchAfter = (seq: number) =>
      this.#askAnyReplica({ seq: seq + 1, next_by_subj: filter, batch: size, max_bytes: PAGE_BYTES })
    return {
      page: async (after) => {
        if (!this.clustered) {
          const { items, done } = await batchAfter(after)
          return { items, done, next: items.at(-1)?.seq ?? after }
        }
        const first = await this.next(filter, after)
        if (!first) return { items: [], done: true, next: after }
        const { items } = await batchAfter(first.seq)
        const rest = removable ? await Promise.all(items.map(({ seq }) => this.#askLeader({ seq }))) : items
        const confirmed = rest.filter((message) => message !== undefined)
        return { items: [first, ...confirmed], done: false, next: (items.at(-1) ?? first).seq }
      },
    }
  }

  async #askLeader(query: Query): Promise<Message | undefined> {
    const found = await this.#throttle(() => this.api<{ message: Stored }>('MSG.GET', query, CODES.noMessage))
    if (!found) return undefined
    const { subject, seq, time, data = '', hdrs = '' } = found.message
    const tombstone = data === '' && Buffer.from(hdrs, 'base64').includes(TOMBSTONE)
    return { subject, seq, time, data: Buffer.from(data, 'base64'), tombstone }
  }

  /** For up to a minute after a server falls silent, its peers still pass it a share of these. So they are repeated. */
  #askAnyReplica(query: BatchQuery) {
    return this.#throttle(() => {
      const ask = (heard?: () => void) => this.#askReplica(query, heard)
      return this.clustered ? this.link.untilHeard(ask) : ask()
    })
  }

  async #askReplica(query: BatchQuery, heard?: () => void) {
    const items: Message[] = []
    let end: Msg['headers']
    const take = (answer: Msg) => {
      heard?.()
      const { data } = answer
      if (data.length === 0 && answer.headers?.code !== 0) {
        end = answer.headers
        return true
      }
      const header = headersOf(answer)
      // A gap here would be a message lost on its way, which can happen between the servers of a cluster.
      if (query.batch && Number(header('Nats-Last-Sequence')) !== (items.at(-1)?.seq ?? 0)) return true
      items.push({
        subject: header('Nats-Subject'),
        seq: Number(header('Nats-Sequence')),
        time: header('Nats-Time-Stamp'),
        data: Buffer.from(data.buffer, data.byteOffset, data.length),
        tombstone: data.length === 0 && header(TOMBSTONE) !== '',
      })
      return !query.batch
    }
    await this.link.requestMany(`$JS.API.DIRECT.GET.${this.name}`, JSON.stringify(query), take)
    if (end && end.code !== 204 && end.code !== 404) throw this.link.unavailable(end.status)
    return { items, done: end?.code === 404 || end?.get('Nats-Num-Pending') === '0' }
  }

  async #request<T>(subject: string, data: Uint8Array | string, expected: number[], headers?: MsgHdrs) {
    try {
      return this.#parse<T>(await this.link.request(subject, data, headers), expected)
    } catch (error) {
      if (hasKind(error, 'store_unavailable')) this.link.majority?.doubt()
      throw error
    }
  }

  #parse<T>(answer: Msg, expected: number[]): T | undefined {
    const body = answer.json<T & { error?: ApiError }>()
    if (!body.error) return body
    const { err_code: code = 0, description } = body.error
    if (expected.includes(code)) return undefined
    const options = { cause: body.error }
    const what = `The store at ${this.link.location}`
    if (FULL.includes(code) || /maximum (bytes|messages) exceeded|no space left/.test(description)) {
      const next = "Raise JetStream's limits, or remove sessions and run gc."
      throw new StoreError('store_full', `${what} is full (${description}). ${next}`, options)
    }
    if (!REFUSED.includes(code)) throw this.link.unavailable(description, options)
    const next =
      "Check that the account has JetStream, its limits, and that there is a server for each of the store's replicas."
    throw new StoreError('store_refused', `${what} refused a request (${description}). ${next}`, options)
  }
}

/**
 * Repeats a conditional write until it has an outcome. A cluster also reports a conflict while another write to the
 * subject is still in flight, and that one may yet fail: only what is stored can say who won.
 */
export async function settle<T>(stream: Stream, attempt: (again: boolean) => Promise<{ outcome: T } | undefined>) {
  for (let tries = 0; tries < 100; tries++) {
    if (tries > 1) await sleep(tries)
    const settled = await attempt(tries > 0)
    if (settled) return settled.outcome
  }
  throw stream.link.unavailable('another write is still in flight')
}

/** A name in a store as tokens of a subject, and back. */
export const tokensOf = (name: string) => name.replaceAll('/', '.')
export const nameIn = (subject: string, root: string) => subject.slice(root.length + 1).replaceAll('.', '/')
