import { comesNext, type LogEnd, lastOf } from '../guard.js'
import { type Pages, readItems, readPages } from '../live.js'
import type { Batch } from '../port.js'
import { Notices } from './notices.js'
import { type Message, type Stream, settle } from './stream.js'

/** A message starts with the batch's `first` and `last` in six bytes each, and its `incarnation` in four. */
const PREFIX_BYTES = 16
/** Logs whose ends are remembered. Forgetting one costs its next append one more round trip. */
const MAX_TAILS = 8192
/** Reading past this many entries is cheaper than searching further. */
const NEAR_ENOUGH = 64
/** The most logs that `newestFirst` holds at once. */
const MAX_WINDOW_LOGS = 256
const FIRST_WINDOW = 16

/** Where a log ends, and the stream's sequence of that batch. */
type Tail = LogEnd & { seq: number; isFirst: boolean }
export type Placed = Batch & { id: string; seq: number }
/** Where a reader is: a sequence of the stream, or, until that is found, `entry N` of its log. */
type Place = number | `entry ${number}`

/**
 * The logs that share one stream. A log's first batch goes to a `first` subject and the others to a `next` one,
 * so that the server can list the logs by subject, and making one is still a single publish.
 */
export class Partition {
  readonly stream: Stream
  readonly notices: Notices
  readonly #births: string
  readonly #tails = new Map<string, Tail>()

  constructor(stream: Stream) {
    this.stream = stream
    this.notices = new Notices(stream)
    this.#births = `${stream.root}.first.>`
  }

  append(id: string, batch: Batch): Promise<boolean> {
    const { first, last, incarnation, bytes } = batch
    const data = Buffer.allocUnsafe(PREFIX_BYTES + bytes.length)
    data.writeUIntBE(first, 0, 6)
    data.writeUIntBE(last, 6, 6)
    data.writeUInt32BE(incarnation, 12)
    data.set(bytes, PREFIX_BYTES)
    const subject = this.#subject(first === 1 ? 'first' : 'next', id)

    return settle(this.stream, async (again) => {
      let tail = first === 1 ? undefined : this.#tails.get(id)
      if (again || !comesNext(tail, batch)) tail = await this.tail(id, first - 1, incarnation)
      if (!comesNext(tail, batch)) return { outcome: false }
      // The server stores headers with the message, so the long one is sent only when the subject changes.
      const within = tail?.isFirst ? this.#filter(id) : undefined
      const seq = await this.stream.publish(subject, data, { expected: tail?.seq ?? 0, within })
      if (seq === undefined) return undefined
      this.#remember(id, batch, seq)
      return { outcome: true }
    })
  }

  /** If a log seems to end before `atLeast`, a replaced leader may have answered. So a confirmed one is asked again. */
  async tail(id: string, atLeast = 0, incarnation?: number): Promise<Tail | undefined> {
    const known = this.#tails.get(id)?.seq ?? 0
    const message = await this.stream.last(this.#filter(id))
    if ((message?.seq ?? 0) < known) {
      await this.stream.suspectLoss()
      this.#tails.delete(id)
    }
    const tail = message && this.#remember(id, batchIn(this.stream, message), message.seq)
    if (!this.stream.clustered || lastOf(tail, incarnation) >= atLeast) return tail
    await this.stream.confirmLeader()
    return this.tail(id)
  }

  async *read(id: string, after: number): AsyncIterable<Batch[]> {
    for await (const messages of readPages(this.#batches(id), `entry ${after}`)) {
      const batches = messages.map((message) => batchIn(this.stream, message)).filter(({ last }) => last > after)
      if (batches.length > 0) yield batches
    }
  }

  async *follow(id: string, after: number, signal?: AbortSignal): AsyncIterable<Batch> {
    const { notifier } = this.notices
    const messages = notifier.follow(this.#filter(id), this.#batches(id), `entry ${after}`, { signal, holds: true })
    for await (const message of messages) {
      const batch = batchIn(this.stream, message)
      if (batch.last > after) yield batch
    }
  }

  async *followAll(afterSeq: number, signal: AbortSignal): AsyncIterable<Placed> {
    const filter = `${this.stream.root}.>`
    const messages = this.notices.notifier.follow(filter, this.stream.pages(filter), afterSeq, { signal, holds: true })
    for await (const message of messages)
      yield { ...batchIn(this.stream, message), id: idIn(message.subject), seq: message.seq }
  }

  /** JetStream reads only forwards, so this reads windows further and further back, sized by what the last one held. */
  async *newestFirst(beforeSeq: number): AsyncIterable<{ id: string; seq: number; time: string }> {
    for (let end = beforeSeq, width = FIRST_WINDOW; end > 1; ) {
      const start = Math.max(1, end - width)
      const pages = this.stream.pages(this.#births, { size: Math.min(width, 64), removable: true })
      const found = []
      for await (const { subject, seq, time } of readItems(pages, start - 1)) {
        if (seq >= end || found.length > MAX_WINDOW_LOGS) break
        found.push({ id: idIn(subject), seq, time })
      }
      const overflow = found[MAX_WINDOW_LOGS]
      if (overflow) {
        end = (await this.#lastBirth(overflow.seq, end)) + 1
        width = FIRST_WINDOW
        continue
      }
      yield* found.reverse()
      end = start
      if (found.length < MAX_WINDOW_LOGS / 4) width *= 4
    }
  }

  /** Where the newest log before `end` begins, given where a `known` one does. */
  async #lastBirth(known: number, end: number): Promise<number> {
    if (end - known <= 1) return known
    const middle = Math.floor((known + end) / 2)
    const birth = await this.stream.next(this.#births, middle - 1)
    return birth && birth.seq < end ? this.#lastBirth(birth.seq, end) : this.#lastBirth(known, middle)
  }

  async ids(start: string): Promise<string[]> {
    const found = []
    const filter = start.length < 2 ? this.#births : `${this.stream.root}.first.${start.slice(0, 2)}.*`
    for await (const subject of this.stream.subjects(filter)) {
      if (idIn(subject).startsWith(start)) found.push(idIn(subject))
    }
    return found
  }

  async remove(id: string): Promise<void> {
    this.#tails.delete(id)
    // In a cluster, an append that was let in just before a purge can land just after it.
    while (await this.stream.purge(this.#filter(id)));
  }

  #filter(id: string) {
    return this.#subject('*', id)
  }

  /** Subjects match only by whole tokens, so the start of the id is one, for `ids` to filter by. */
  #subject(kind: string, id: string) {
    return `${this.stream.root}.${kind}.${id.slice(0, 2)}.${id}`
  }

  #remember(id: string, { first, last, incarnation }: Batch, seq: number): Tail {
    const tail = { last, incarnation, seq, isFirst: first === 1 }
    this.#tails.delete(id)
    this.#tails.set(id, tail)
    if (this.#tails.size > MAX_TAILS) this.#tails.delete(this.#tails.keys().next().value as string)
    return tail
  }

  #batches(id: string): Pages<Message, Place> {
    // A batch by wildcard costs the server time for every subject in the stream, so the two subjects are read apart.
    const later = this.stream.pages(this.#subject('next', id))
    const pageAfter = async (seq: number) => {
      if (seq > 0) return later.page(seq)
      const [first, rest] = await Promise.all([this.stream.last(this.#subject('first', id)), later.page(0)])
      if (!first) return { items: [], next: 0, done: true }
      const items = [first, ...rest.items.filter((message) => message.seq > first.seq)]
      return { items, next: Math.max(first.seq, rest.next), done: rest.done }
    }
    return {
      page: async (at) => {
        const page = await pageAfter(typeof at === 'number' ? at : await this.#seek(id, Number(at.split(' ')[1])))
        const last = page.items.at(-1)
        // Whoever resumes a session reads it to its end and then appends.
        if (last && last.data.length >= PREFIX_BYTES) this.#remember(id, batchIn(this.stream, last), last.seq)
        return page
      },
    }
  }

  /** A sequence of the stream such that no batch up to it is past `after`, and few beyond it are not. */
  async #seek(id: string, after: number): Promise<number> {
    if (after <= NEAR_ENOUGH) return 0
    const tail = await this.tail(id)
    if (!tail || tail.last <= after) return tail?.seq ?? 0
    let low = { seq: 0, last: 0 }
    let high = { seq: tail.seq, last: tail.last }
    // Guessing by proportion finds the place at once in an even log. Halving in between bounds the worst case.
    for (let guess = true; after - low.last > NEAR_ENOUGH && high.seq - low.seq > 1; guess = !guess) {
      const share = guess ? (after - NEAR_ENOUGH / 2 - low.last) / (high.last - low.last) : 0.5
      const probe = low.seq + Math.max(1, Math.floor((high.seq - low.seq) * share))
      const message = await this.stream.next(this.#filter(id), probe - 1)
      if (!message) break
      const { last } = batchIn(this.stream, message)
      if (last <= after) low = { seq: message.seq, last }
      else high = { seq: probe, last }
    }
    return low.seq
  }
}

const idIn = (subject: string) => subject.slice(subject.lastIndexOf('.') + 1)

function batchIn(stream: Stream, message: Message): Batch {
  const { data } = message
  if (data.length < PREFIX_BYTES) throw stream.foreign(message, 'a batch')
  return {
    first: data.readUIntBE(0, 6),
    last: data.readUIntBE(6, 6),
    incarnation: data.readUInt32BE(12),
    bytes: data.subarray(PREFIX_BYTES),
  }
}
