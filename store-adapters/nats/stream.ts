import { setTimeout as sleep } from 'node:timers/promises'
import type { Msg, MsgHdrs, StreamInfo } from 'nats'
import type { Throttle } from '../../async/waiting.js'
import { hasKind, StoreError } from '../../errors.js'
import type { Pages } from '../live.js'
import { CODES, parseAnswer } from './answers.js'
import { headersOf, nats } from './connect.js'
import { type Layout, namesOf } from './layout.js'
import type { Link } from './link.js'
import { lostWrites, Watermark } from './losses.js'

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
type Found = { message: { subject: string; seq: number; time: string; data?: string; hdrs?: string } }

/**
 * One JetStream stream. It is read without consumers, so a reader leaves no state on the server, and gets only what
 * it asks for. Batched direct gets are fast, but a mirror may answer them, and in a cluster so may a replica that lags.
 * A mirror's answer is dropped, a replica's is trusted only for what cannot change, and the leader is asked for the rest.
 */
export class Stream {
  readonly name: string
  /** What its subjects start with, and what those of the server's notices about new messages do. */
  readonly root: string
  readonly noticeRoot: string
  readonly link: Link
  readonly clustered: boolean
  readonly watermark: Watermark
  /** The streams that must be known to have lost nothing before this one is used. */
  reliesOn: Stream[] = [this]
  /** Whether the last publish was refused for lack of room. */
  isFull = false
  /** Asked when a publish is refused for lack of room. With true, it is sent again. */
  makeRoom = async () => false
  readonly #throttle: Throttle

  constructor(link: Link, layout: Layout, part: string, throttle: Throttle) {
    const names = namesOf(layout, part)
    this.name = names.name
    this.root = names.root
    this.noticeRoot = names.noticeRoot
    this.link = link
    this.clustered = layout.clustered
    this.#throttle = throttle
    // A server of a cluster may not have set up its copy yet. One that is alone has lost a stream that it lacks.
    const absent = this.clustered ? [] : CODES.noStream
    const probe = {
      at: async (seq: number) => messageIn(await this.#api<Found>('MSG.GET', { seq }, CODES.noMessage)),
      lastSeq: async () => this.#fromLeader(await this.#api<StreamInfo>('INFO', {}, absent))?.state.last_seq ?? 0,
      catchUp: async () => this.clustered && this.confirmLeader().then(() => true),
    }
    this.watermark = new Watermark(probe, () => this.#lose())
  }

  async info(query = {}): Promise<StreamInfo> {
    return this.#fromLeader(await this.#read('INFO', query)) as StreamInfo
  }

  /** A replica that knows of no leader answers too, as after a partition, and may be far behind. */
  #fromLeader(info: StreamInfo | undefined): StreamInfo | undefined {
    if (this.clustered && info && !info.cluster?.leader) throw this.link.unavailable('a stream has no leader')
    return info
  }

  /** Resolves to the new sequence, or to undefined if it was certainly not stored because `expected` did not hold. */
  async publish(subject: string, data: Uint8Array, how: Publishing = {}): Promise<number | undefined> {
    const headers = how.expected !== undefined || how.tombstone ? nats.headers() : undefined
    if (how.expected !== undefined) headers?.append('Nats-Expected-Last-Subject-Sequence', String(how.expected))
    if (how.within) headers?.append('Nats-Expected-Last-Subject-Sequence-Subject', how.within)
    if (how.tombstone) headers?.append(TOMBSTONE, 'true')
    if (this.#isInDoubt) await this.#checkForLoss()
    const [known, sentAt] = [this.watermark.seq, performance.now()]
    let stored: { seq: number } | undefined
    try {
      stored = await this.#request(subject, data, CODES.conflict, headers)
    } catch (error) {
      if (hasKind(error, 'store_full') && (await this.makeRoom())) return this.publish(subject, data, how)
      throw error
    }
    if (!stored) return undefined
    if (stored.seq <= known) throw this.#lose()
    this.isFull = false
    this.watermark.note({ seq: stored.seq, subject, data })
    this.link.majority?.confirm(sentAt)
    return stored.seq
  }

  async lastSeq(): Promise<number> {
    const known = this.watermark.seq
    const { last_seq: last } = (await this.info()).state
    if (last < known) await this.suspectLoss()
    return last
  }

  /** For when something is missing. Rejects if it was lost, and not removed. */
  async suspectLoss(): Promise<void> {
    this.#doubt()
    await this.#checkForLoss()
  }

  async *subjects(filter: string): AsyncIterable<string> {
    for (let offset = 0, total = 1; offset < total; ) {
      const page = await this.info({ subjects_filter: filter, offset })
      const subjects = Object.keys(page.state.subjects ?? {})
      yield* subjects
      offset += subjects.length
      total = subjects.length > 0 ? page.total : 0
    }
  }

  async purge(filter: string): Promise<number> {
    await this.#checkForLoss()
    return (await this.#api<{ purged: number }>('PURGE', { filter }))?.purged ?? 0
  }

  /**
   * A leader that has been replaced without knowing it answers reads from the past. This purge removes nothing, but
   * needs a majority as any write does, so the reads that follow it are current.
   */
  async confirmLeader(): Promise<void> {
    const sentAt = performance.now()
    await this.#api('PURGE', { filter: `${this.root}.nothing` })
    this.link.majority?.confirm(sentAt)
  }

  /** Resolves to whether the message was there. */
  async delete(seq: number): Promise<boolean> {
    await this.#checkForLoss()
    return (await this.#api('MSG.DELETE', { seq, no_erase: true }, CODES.noMessage)) !== undefined
  }

  /** An error for a message that Belay did not write. */
  foreign({ seq, subject }: Message, what: string, options?: ErrorOptions): StoreError {
    const message = `Message ${seq} on ${subject} is not ${what}. Delete it from the stream ${this.name}.`
    return new StoreError('damaged', message, options)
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

  /**
   * The messages that match a filter. With `removable`, one that was just removed is sure not to show. With
   * `mostlyEmpty`, finding none takes one request and finding some takes two, instead of the other way round.
   */
  pages(filter: string, { size = 1024, removable = false, mostlyEmpty = false } = {}): Pages<Message> {
    const batchAfter = (seq: number) =>
      this.#askAnyReplica({ seq: seq + 1, next_by_subj: filter, batch: size, max_bytes: PAGE_BYTES })
    return {
      page: async (after) => {
        const none = { items: [], done: true, next: after }
        if (!this.clustered) {
          if (mostlyEmpty && !(await this.next(filter, after))) return none
          const { items, done } = await batchAfter(after)
          const last = items.at(-1)
          // An empty answer does not say who gave it, so only the leader can tell that there is nothing.
          if (last) return { items, done, next: last.seq }
        }
        const first = await this.next(filter, after)
        if (!first) return none
        const { items } = await batchAfter(first.seq)
        const mayLag = removable && this.clustered
        const rest = mayLag ? await Promise.all(items.map(({ seq }) => this.#askLeader({ seq }))) : items
        const confirmed = rest.filter((message) => message !== undefined)
        return { items: [first, ...confirmed], done: false, next: (items.at(-1) ?? first).seq }
      },
    }
  }

  async #askLeader(query: Query): Promise<Message | undefined> {
    const message = messageIn(await this.#throttle(() => this.#read<Found>('MSG.GET', query, CODES.noMessage)))
    if (message) this.watermark.note(message)
    return message
  }

  /** Asks the leader, and asks again if it may have been replaced without knowing it. */
  async #read<T>(verb: string, query: object, expected?: number[]): Promise<T | undefined> {
    if (this.#isInDoubt) await this.#checkForLoss()
    const answer = await this.#api<T>(verb, query, expected)
    if (!this.link.majority || this.link.majority.isRecent) return answer
    await this.confirmLeader()
    return this.#api<T>(verb, query, expected)
  }

  /** For up to a minute after a server falls silent, its peers still pass it a share of these. So they are repeated. */
  #askAnyReplica(query: BatchQuery) {
    return this.#throttle(async () => {
      if (this.#isInDoubt) await this.#checkForLoss()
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
      if (header('Nats-Stream') !== this.name) return true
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
    const subject = `${this.link.api}.DIRECT.GET.${this.name}`
    await this.link.requestMany(subject, JSON.stringify(query), take).catch((error: unknown) => this.#fail(error))
    if (end && end.code !== 204 && end.code !== 404) throw this.link.unavailable(end.status)
    const last = items.at(-1)
    if (last) this.watermark.note(last)
    return { items, done: end?.get('Nats-Num-Pending') === '0' }
  }

  /** Calls JetStream's API. Undefined if it fails with one of the `expected` codes. */
  #api<T>(verb: string, body: object, expected: number[] = []): Promise<T | undefined> {
    return this.#request(`${this.link.api}.STREAM.${verb}.${this.name}`, JSON.stringify(body), expected)
  }

  async #request<T>(subject: string, data: Uint8Array | string, expected: number[], headers?: MsgHdrs) {
    try {
      return parseAnswer<T>(this.link, this.name, await this.link.request(subject, data, headers), expected)
    } catch (error) {
      return this.#fail(error)
    }
  }

  #fail(error: unknown): never {
    if (hasKind(error, 'store_full')) this.isFull = true
    if (hasKind(error, 'store_unavailable')) {
      this.link.majority?.doubt()
      // The server that holds the stream can restart while the connection, to a leaf node or a peer, stays up.
      this.#doubt()
    }
    throw error
  }

  #doubt() {
    for (const { watermark } of this.reliesOn) watermark.doubt()
  }

  get #isInDoubt() {
    return this.reliesOn.some(({ watermark }) => watermark.isInDoubt)
  }

  async #checkForLoss() {
    await Promise.all(this.reliesOn.map(({ watermark }) => watermark.check()))
  }

  /** What this process remembers of the store is now wrong, so it must not use the store again. */
  #lose(): StoreError {
    return this.link.end(lostWrites(this.link.location, this.name))
  }
}

function messageIn(found: Found | undefined): Message | undefined {
  if (!found) return undefined
  const { subject, seq, time, data = '', hdrs = '' } = found.message
  const tombstone = data === '' && Buffer.from(hdrs, 'base64').includes(TOMBSTONE)
  return { subject, seq, time, data: Buffer.from(data, 'base64'), tombstone }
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
