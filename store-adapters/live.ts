import { setMaxListeners } from 'node:events'
import { itemsOf } from '../async/iterables.js'
import { keepAlive } from '../async/waiting.js'
import { isOutage } from '../errors.js'

/** Stored items, read a page at a time from a position that only rises. */
export interface Pages<T, At = number> {
  /** The next items past `at`. `done` says that there were no more, which saves asking again. */
  page(at: At): Promise<{ items: T[]; next: At; done: boolean }>
}

/** A reader who has finished one page will likely go on, so from then on each page is fetched during the one before. */
export async function* readPages<T, At>(pages: Pages<T, At>, from: At): AsyncIterable<T[]> {
  for (let page = await pages.page(from), isFirst = true; ; isFirst = false) {
    const ahead = isFirst || page.done ? undefined : pages.page(page.next)
    // Its failure surfaces in its turn, or never if the reader stops first.
    ahead?.catch(() => {})
    if (page.items.length > 0) yield page.items
    if (page.done) return
    page = await (ahead ?? pages.page(page.next))
  }
}

export const readItems = <T, At>(pages: Pages<T, At>, from: At) => itemsOf(readPages(pages, from))

/** The followers of one topic. */
interface Audience {
  readonly wakers: Set<() => void>
  readonly stopListening: () => void
  /** Reads in flight since the last notification, by position: a thousand followers in step cost one read. */
  reads: Map<unknown, Promise<unknown>>
}

interface Following {
  signal?: AbortSignal | undefined
  /** Whether waiting keeps the process alive. */
  holds: boolean
}

const RETRY_MS = 250

/**
 * Turns pages into live iterables. A notification is only a hint to read again, so nothing is queued for a slow
 * follower, and one too many does no harm.
 */
export class Notifier {
  readonly #audiences = new Map<string, Audience>()
  readonly #listen: (topic: string) => () => void
  #closed = false

  /** `listen` is called when a topic gets its first follower, and what it returns when the last one leaves. */
  constructor(listen: (topic: string) => () => void = () => () => {}) {
    this.#listen = listen
  }

  notify(topic: string): void {
    const audience = this.#audiences.get(topic)
    if (!audience) return
    audience.reads = new Map()
    for (const wake of audience.wakers) wake()
  }

  notifyAll(): void {
    for (const topic of this.#audiences.keys()) this.notify(topic)
  }

  close(): void {
    this.#closed = true
    this.notifyAll()
  }

  async *follow<T, At>(topic: string, pages: Pages<T, At>, from: At, { signal, holds }: Following): AsyncIterable<T> {
    let isNotified = false
    let resume = () => {}
    const wake = () => {
      isNotified = true
      resume()
    }
    const ended = () => this.#closed || signal?.aborted
    const audience = this.#join(topic, wake)
    if (signal) setMaxListeners(0, signal) // Many followers may share one, which Node would take for a leak.
    signal?.addEventListener('abort', wake)
    try {
      for (let at = from; !ended(); ) {
        isNotified = false
        const page = await shareRead(audience.reads, pages, at).catch((error: unknown) => {
          if (!isOutage(error)) throw error
          setTimeout(wake, RETRY_MS).unref()
          return { items: [], next: at, done: true }
        })
        for (const item of page.items) {
          if (ended()) return
          yield item
        }
        at = page.next
        if (isNotified || !page.done) continue
        if (holds) keepAlive(1)
        await new Promise<void>((resolve) => (resume = resolve))
        if (holds) keepAlive(-1)
      }
    } finally {
      signal?.removeEventListener('abort', wake)
      this.#leave(topic, audience, wake)
    }
  }

  #join(topic: string, wake: () => void): Audience {
    let audience = this.#audiences.get(topic)
    if (!audience) {
      audience = { wakers: new Set(), reads: new Map(), stopListening: this.#listen(topic) }
      this.#audiences.set(topic, audience)
    }
    audience.wakers.add(wake)
    return audience
  }

  #leave(topic: string, audience: Audience, wake: () => void) {
    audience.wakers.delete(wake)
    if (audience.wakers.size > 0) return
    this.#audiences.delete(topic)
    audience.stopListening()
  }
}

function shareRead<T, At>(reads: Audience['reads'], pages: Pages<T, At>, at: At) {
  let read = reads.get(at) as ReturnType<typeof pages.page> | undefined
  if (!read) {
    read = pages.page(at).finally(() => reads.delete(at))
    reads.set(at, read)
  }
  return read
}

/** A log's topic is its id, and a record's topics are its prefixes. This one is notified for every log. */
export const ALL_LOGS = '*'
