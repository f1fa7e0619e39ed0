import { AsyncLocalStorage } from 'node:async_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { hasKind, isOutage, messageOf } from '../errors.js'
import type { StoreAdapter } from './port.js'
import type { Warn } from './warnings.js'

// The one place that waits for a store that is down, locked or full, and that says so.

/** A failure this soon after a call has given up belongs to the same wait: it is the caller of that call, or its unwinding. */
const SAME_WAIT_MS = 5000

export interface RetryOptions {
  /** Ends the waiting at the next failure. */
  readonly signal?: AbortSignal | undefined
  /** For work that makes room, and so must not wait for it. */
  readonly unlessFull?: boolean
  /** Called when patience runs out. With it, tries go on until the store closes, but keep no process alive. */
  readonly onStall?: (error: unknown) => void
}

type Scope = { readonly owner: Retries; options: RetryOptions | undefined }
const scopes = new AsyncLocalStorage<Scope>()
let openScopes = 0

/** The waiting of one open store. */
export class Retries {
  isClosing = false
  readonly #patience: number
  readonly #warn: Warn
  #waiters = 0
  #hasWarned = false
  #gaveUpAt = -Infinity

  constructor(patience: number, warn: Warn) {
    this.#patience = patience
    this.#warn = warn
  }

  /** Repeats `attempt`, backing off, for as long as the store's `patience`. */
  readonly retry = async <T>(attempt: () => Promise<T>, options: RetryOptions = {}): Promise<T> => {
    const began = performance.now()
    try {
      return await attempt()
    } catch (error) {
      return this.#wait(error, began, attempt, options)
    }
  }

  /**
   * Runs `work` once, and repeats each of its calls to the store. Other calls fail at once, as heartbeats and
   * the watching of owners need them to.
   */
  readonly retryEach = async <T>(work: () => Promise<T>, options: RetryOptions = this.current ?? {}): Promise<T> => {
    const scope: Scope = { owner: this, options }
    openScopes++
    try {
      return await scopes.run(scope, work)
    } finally {
      // Timers that the work has set are still in its scope.
      scope.options = undefined
      // Before Node 24, tracking scopes slows every promise of the process.
      if (--openScopes === 0) scopes.disable()
    }
  }

  /** The options of the `retryEach` that the caller is in. */
  get current(): RetryOptions | undefined {
    const scope = scopes.getStore()
    return scope?.owner === this ? scope.options : undefined
  }

  async #wait<T>(error: unknown, began: number, attempt: () => Promise<T>, options: RetryOptions): Promise<T> {
    const isSameWait = began - this.#gaveUpAt < Math.min(SAME_WAIT_MS, this.#patience)
    const deadline = isSameWait ? 0 : performance.now() + this.#patience
    this.#waiters++
    try {
      for (let delay = 5; ; delay = Math.min(delay * 2, 1000)) {
        if (!isOutage(error) || (options.unlessFull && hasKind(error, 'store_full'))) throw error
        const isLate = performance.now() >= deadline
        if (isLate) this.#gaveUpAt = performance.now()
        const stalled = isLate || options.signal?.aborted || this.isClosing
        if (!stalled) this.#sayWaiting(error)
        else if (options.onStall) options.onStall(error)
        else throw error
        await sleep(delay * (0.5 + Math.random() / 2), undefined, { ref: !stalled })
        try {
          const result = await attempt()
          this.#noteRecovery()
          return result
        } catch (next) {
          error = next
        }
      }
    } finally {
      if (--this.#waiters === 0) this.#hasWarned = false
    }
  }

  #sayWaiting(cause: unknown) {
    if (this.#hasWarned) return
    this.#hasWarned = true
    this.#warn('store_waiting', `Waiting up to ${this.#patience / 1000} s. ${messageOf(cause)}`, { cause })
  }

  #noteRecovery() {
    this.#gaveUpAt = -Infinity
    if (this.#hasWarned && this.#waiters === 1) this.#warn('store_recovered', 'The store works again. Going on.')
  }
}

type Ports = Pick<StoreAdapter, 'logs' | 'records' | 'blobs' | 'compact'>

/** The same port, whose calls are repeated inside `retryEach`. */
export function retryingPorts(adapter: Ports, retries: Retries): Ports {
  const { logs, records, blobs } = adapter

  function call<T>(attempt: () => Promise<T>): Promise<T> {
    const options = retries.current
    return options ? retries.retry(attempt, options) : attempt()
  }

  /** If a repeat is refused, that may be for the earlier try, whose answer was lost. `recheck` tells. */
  function write<T>(attempt: () => Promise<T>, recheck: () => Promise<T>): Promise<T> {
    let tries = 0
    return call(() => (tries++ === 0 ? attempt() : attempt().then((result) => result || recheck())))
  }

  /** After a failure, `open` goes on from the last item that was read. */
  function each<T>(open: (last?: T) => AsyncIterable<T>): AsyncIterable<T> {
    const options = retries.current
    return options ? resuming(open, (attempt) => retries.retry(attempt, options)) : open()
  }

  return {
    logs: {
      // `appendBatch` looks for its own batch when it is refused.
      append: (id, batch) => call(() => logs.append(id, batch)),
      last: (id, incarnation) => call(() => logs.last(id, incarnation)),
      read: (id, after) => each((page) => logs.read(id, page?.at(-1)?.last ?? after)),
      follow: (id, after, signal) => logs.follow(id, after, signal),
      followAll: (cursor, signal) => logs.followAll(cursor, signal),
      cursor: () => call(() => logs.cursor()),
      list: (cursor) => each((last) => logs.list(last?.cursor ?? cursor)),
      find: (start, limit) => call(() => logs.find(start, limit)),
      // Never repeated: by then the id may be another session's.
      remove: (id) => logs.remove(id),
    },
    records: {
      get: (name) => call(() => records.get(name)),
      put: (name, value, expected) =>
        write(
          () => records.put(name, value, expected),
          async () => {
            const found = await records.get(name)
            return found && Buffer.compare(found.value, value) === 0 ? found.revision : undefined
          },
        ),
      remove: (name, expected) =>
        write(
          () => records.remove(name, expected),
          async () => !(await records.get(name)),
        ),
      list: (prefix, since) => each((last) => records.list(prefix, last?.revision ?? since)),
      watch: (prefix, signal) => records.watch(prefix, signal),
    },
    blobs: {
      put: (name, bytes) => call(() => blobs.put(name, bytes)),
      get: (name, range) => call(() => blobs.get(name, range)),
      list(prefix) {
        // Blobs come in no set order, so a list starts again.
        const seen = new Set<string>()
        return each(async function* () {
          for await (const blob of blobs.list(prefix)) if (seen.size < seen.add(blob.name).size) yield blob
        })
      },
      remove: (name) => call(() => blobs.remove(name)),
    },
    compact: () => call(() => adapter.compact()),
  }
}

async function* resuming<T>(
  open: (last?: T) => AsyncIterable<T>,
  retry: (attempt: () => Promise<IteratorResult<T>>) => Promise<IteratorResult<T>>,
): AsyncIterable<T> {
  let items: AsyncIterator<T> | undefined
  let last: T | undefined
  async function next() {
    const source = items ?? open(last)[Symbol.asyncIterator]()
    items = undefined
    const result = await source.next()
    items = source
    return result
  }
  try {
    for (let result; !(result = await retry(next)).done; ) yield (last = result.value)
  } finally {
    await items?.return?.()
  }
}
