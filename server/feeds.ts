import { setImmediate } from 'node:timers/promises'
import { readEvents, type SessionEvent, type Store, subscribe } from '../index.js'
import { endOf, type Identity, incarnationOf, removed } from './incarnations.js'

const CHUNK_BYTES = 64 * 1024
const RECENT_BYTES = 1024 * 1024
/** Each write to a client has a fixed cost, so with more clients, events are batched for longer. */
const batchingDelay = (clients: number) => Math.min(clients / 20, 100)

type Encode = (event: SessionEvent) => string

const keyOf = ({ id, incarnation }: Identity) => `${id}.${incarnation}`

/** The frames of some events, up to `last`. */
interface Chunk {
  readonly last: number
  readonly bytes: Buffer
}

/** One subscription to one session, encoded once for all its clients. It keeps only the latest chunks. */
class Feed {
  /** The last seq that has been published. */
  head: number
  clients = 0
  hasEnded = false
  failure: unknown
  readonly waiting = new Set<() => void>()
  /** Each chunk by the seq that it comes after, oldest first. */
  private readonly recent = new Map<number, Chunk>()
  private recentBytes = 0
  private readonly stopping = new AbortController()

  constructor(store: Store, session: Identity, after: number, frameOf: Encode) {
    this.head = after
    void this.run(store, session, frameOf)
  }

  private async run(store: Store, session: Identity, frameOf: Encode) {
    let text = ''
    let last = 0
    let timer: NodeJS.Timeout | undefined
    const flush = () => {
      clearTimeout(timer)
      if (text) this.publish({ last, bytes: Buffer.from(text) })
      text = ''
      timer = undefined
    }
    try {
      const { id, incarnation } = session
      for await (const event of subscribe(store, id, { after: this.head, incarnation, signal: this.stopping.signal })) {
        text += frameOf(event)
        last = event.seq
        if (text.length >= CHUNK_BYTES) flush()
        else timer ??= setTimeout(flush, batchingDelay(this.clients))
      }
    } catch (error) {
      this.failure = error
    }
    flush()
    this.hasEnded = true
    for (const wake of this.waiting) wake()
  }

  private publish(chunk: Chunk) {
    const newest = this.head
    this.recent.set(newest, chunk)
    this.head = chunk.last
    this.recentBytes += chunk.bytes.length
    for (const [after, { bytes }] of this.recent) {
      // The newest stays whatever its size, so that a very large event is in memory once and not once a client.
      if (this.recentBytes <= RECENT_BYTES || after === newest) break
      this.recent.delete(after)
      this.recentBytes -= bytes.length
    }
    for (const wake of this.waiting) wake()
  }

  /** What comes right after a seq, if that is still at hand. */
  chunkAfter(seq: number): Chunk | undefined {
    const pieces: Buffer[] = []
    let last = seq
    for (let size = 0, chunk; size < CHUNK_BYTES && (chunk = this.recent.get(last)); last = chunk.last) {
      size += chunk.bytes.length
      pieces.push(chunk.bytes)
    }
    return pieces[0] && { last, bytes: pieces[1] ? Buffer.concat(pieces) : pieces[0] }
  }

  stop() {
    this.stopping.abort()
  }
}

/** Serves sessions' events as frames. A client that falls behind its feed reads from the store, at its own pace. */
export class Feeds {
  private readonly feeds = new Map<string, Feed>()

  constructor(
    private readonly store: Store,
    private readonly encode: Encode,
  ) {}

  /**
   * A frame has two ids. A standard client sends the last one back when it reconnects, so that one includes the
   * incarnation. The first is for clients that read the seq from the start of the frame.
   */
  private frameOf({ incarnation }: Identity, event: SessionEvent): string {
    return `id: ${event.seq}\nid: ${event.seq}.${incarnation}\ndata: ${this.encode(event)}\n\n`
  }

  /** With an incarnation of 0, it waits for the first session to have the id. */
  async *follow({ id, incarnation }: Identity, after: number, signal: AbortSignal): AsyncGenerator<Buffer, void> {
    if (incarnation === 0) for await (const _ of subscribe(this.store, id, { signal })) break
    if (signal.aborted) return
    const session = { id, incarnation: incarnation || (await incarnationOf(this.store, id)) }
    const [feed, stored] = await this.join(session)
    let resume = () => {}
    const wake = () => resume()
    feed.waiting.add(wake)
    signal.addEventListener('abort', wake)
    try {
      for (let at = after; !signal.aborted; ) {
        const chunk = at >= stored ? feed.chunkAfter(at) : undefined
        const to = Math.max(feed.head, stored)
        if (chunk) yield chunk.bytes
        else if (at < to) yield* this.read(session, at, to)
        else if (feed.failure) throw feed.failure
        else if (feed.hasEnded) return
        else await new Promise<void>((resolve) => (resume = resolve))
        at = chunk?.last ?? Math.max(at, to)
      }
    } finally {
      feed.waiting.delete(wake)
      if (--feed.clients === 0) this.retire(keyOf(session), feed)
    }
  }

  private async join(session: Identity): Promise<[Feed, stored: number]> {
    const key = keyOf(session)
    const earlier = this.feeds.get(key)
    const published = earlier?.head ?? 0
    const stored = await endOf(this.store, session)
    // A journal shorter than its feed was replaced by an older copy of itself.
    if (earlier && stored < published) earlier.failure ??= removed(session.id)
    if (earlier?.hasEnded || earlier?.failure) this.retire(key, earlier)
    const feed = this.feeds.get(key) ?? new Feed(this.store, session, stored, (event) => this.frameOf(session, event))
    this.feeds.set(key, feed)
    feed.clients++
    return [feed, stored]
  }

  private retire(key: string, feed: Feed) {
    if (this.feeds.get(key) === feed) this.feeds.delete(key)
    feed.stop()
  }

  private async *read(session: Identity, after: number, to: number) {
    let [text, last] = ['', after]
    const take = async () => {
      const bytes = Buffer.from(text)
      text = ''
      // Throws if the session was removed while it was read.
      await endOf(this.store, session)
      return bytes
    }
    try {
      for await (const event of readEvents(this.store, session.id, { after, to })) {
        text += this.frameOf(session, event)
        last = event.seq
        if (text.length < CHUNK_BYTES) continue
        yield await take()
        // An embedded store and a fast client never yield to the event loop, which would starve other requests.
        await setImmediate()
      }
    } finally {
      // After a failure too, so that the client gets the events that come before the damage.
      if (text) yield await take()
    }
    if (last < to) throw removed(session.id)
  }
}
