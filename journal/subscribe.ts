import { setMaxListeners } from 'node:events'
import { hasKind, UsageError } from '../errors.js'
import type { SessionEvent } from '../events/types.js'
import { checkOptions, is } from '../options.js'
import type { Batch } from '../store-adapters/port.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { openBatch } from './batches.js'
import { partsOf, unbundle } from './bundles.js'
import { checkSessionId, sessionNotFound } from './ids.js'

/**
 * A batch's events past `after`, or undefined if its large value has gone with its session. A follower outlasts an
 * outage, also one that comes between a batch and that value.
 */
function openFollowed(store: Store, id: string, batch: Batch, after: number, next?: number, signal?: AbortSignal) {
  const open = async () => {
    try {
      return (await openBatch(store, id, batch, next)).events.filter(({ seq }) => seq > after)
    } catch (error) {
      if (hasKind(error, 'damaged') && (await store.logs.last(id, batch.incarnation)) === 0) return undefined
      throw error
    }
  }
  return store.retry(open, { signal })
}

export interface SubscribeOptions {
  /** Begin after this seq. */
  after?: number
  /** That of the session which `after` is from. Another session by the same id then counts as not found. */
  incarnation?: number
  /** Ends the subscription, without an error. */
  signal?: AbortSignal
}

/**
 * The stored events, then each new one once it is durable. It waits for a session that does not exist yet, and fails
 * within two leases of the removal of one that did.
 */
export async function* subscribe(store: Store, id: string, options: SubscribeOptions = {}) {
  checkStore(store)
  const {
    after = 0,
    incarnation,
    signal,
  } = checkOptions('subscribe', options, { after: is.whole(), incarnation: is.whole(), signal: is.signal })
  checkSessionId(id)
  yield* follow(store, { id, seq: after, incarnation, isToCome: () => after === 0 }, signal)
}

/** Where following begins. */
export interface Start {
  readonly id: string
  readonly seq: number
  /** Without it, that of the first batch to come. */
  readonly incarnation?: number | undefined
  /** Whether to wait on for a session that has no journal. */
  isToCome(): boolean | Promise<boolean>
}

export async function* follow(store: Store, start: Start, signal?: AbortSignal) {
  const { id, seq: after } = start
  let { incarnation } = start
  let next = after + 1
  let checked = next
  const isRemoved = async () => {
    const isQuiet = checked === next
    checked = next
    if (!isQuiet || (incarnation === undefined && (await start.isToCome()))) return false
    return (await store.logs.last(id, incarnation)) === 0
  }
  // A store does not tell followers of a removal, so a quiet one asks.
  const watch = abortWhen(store, isRemoved, signal)
  // The batch that has `after` tells which incarnation that was of.
  const from = incarnation === undefined ? Math.max(after - 1, 0) : after
  try {
    for await (const batch of unbundle(store.logs.follow(id, from, watch.signal), from)) {
      if (batch.incarnation !== (incarnation ??= batch.incarnation)) throw sessionNotFound(id)
      const events = batch.last > after ? await openFollowed(store, id, batch, after, next, signal) : []
      if (!events) throw sessionNotFound(id)
      for (const event of events) {
        if (signal?.aborted) return
        yield event
      }
      next = batch.last + 1
    }
    if (watch.signal.aborted && !signal?.aborted) throw sessionNotFound(id)
  } finally {
    watch.stop()
  }
}

/** A signal that aborts when `outer` does, or when a check that is made once a lease says so. */
function abortWhen(store: Store, check: () => Promise<boolean>, outer: AbortSignal | undefined) {
  const controller = new AbortController()
  const timer = setInterval(() => void look(), store.lease).unref()
  async function look() {
    if (store.isClosing()) stop()
    else if (await check().catch(() => false)) abort()
  }
  function stop() {
    clearInterval(timer)
    outer?.removeEventListener('abort', abort)
  }
  function abort() {
    stop()
    controller.abort()
  }
  // Many subscribers may share one signal, which Node would take for a leak.
  if (outer) setMaxListeners(0, outer)
  outer?.addEventListener('abort', abort)
  if (outer?.aborted) abort()
  return { signal: controller.signal, stop }
}

export interface SubscribeAllOptions {
  /** The `cursor` of the last event that was handled, or 'now'. By default, from the start. */
  after?: string
  signal?: AbortSignal
}

/** The store's place before a batch, and how far into their next batches some sessions have been read. */
type Cursor = [place: string | null, partly: [id: string, seq: number][]]

function parseCursor(text: string | undefined): Cursor {
  if (!text) return [null, []]
  try {
    const [place, partly] = JSON.parse(Buffer.from(text, 'base64url').toString()) as Cursor
    return [place, [...new Map(partly)]]
  } catch (cause) {
    throw new UsageError('invalid_argument', `"${text}" is not a cursor. Pass the cursor of an event.`, { cause })
  }
}

/** The events of every session, each session's in order, with a cursor to carry on from. */
export async function* subscribeAll(store: Store, options: SubscribeAllOptions = {}) {
  checkStore(store)
  const { after, signal } = checkOptions('subscribeAll', options, { after: is.string, signal: is.signal })
  const start: Cursor = after === 'now' ? [await store.logs.cursor(), []] : parseCursor(after)
  let [place] = start
  const partly = new Map(start[1])
  for await (const batch of store.logs.followAll(place ?? undefined, signal)) {
    for (const part of partsOf(batch)) {
      const events = await openFollowed(store, batch.id, part, partly.get(batch.id) ?? 0, undefined, signal)
      if (!events) partly.delete(batch.id)
      for (const event of events ?? []) {
        if (signal?.aborted) return
        partly.set(batch.id, event.seq)
        if (event.seq === batch.last) {
          partly.delete(batch.id)
          place = batch.cursor
        }
        const cursor = Buffer.from(JSON.stringify([place, [...partly]] satisfies Cursor)).toString('base64url')
        yield { ...event, cursor } as SessionEvent & { readonly cursor: string }
      }
    }
  }
}
