import { setMaxListeners } from 'node:events'
import { checkOptions, SessionError, UsageError } from '../errors.js'
import { fold } from '../events/fold.js'
import { blankState } from '../events/state.js'
import type { SessionEvent } from '../events/types.js'
import type { Batch } from '../store-adapters/port.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { openBatch, openRuns, past } from './batches.js'
import { partsOf, unbundle } from './bundles.js'
import { checkSessionId, sessionNotFound } from './ids.js'
import { patiently } from './patience.js'

function checkSeq(name: string, seq: number, least = 0): void {
  if (Number.isSafeInteger(seq) && seq >= least) return
  throw new UsageError('invalid_argument', `${name} must be a whole number from ${least} up, not ${String(seq)}.`)
}

export interface ReadOptions {
  /** Begin after this seq. */
  after?: number
  /** End with this seq. */
  to?: number
}

/** The stored events of a session, many at a time. */
export async function* readRuns(store: Store, id: string, options: ReadOptions = {}) {
  checkStore(store)
  const { after = 0, to } = checkOptions(options)
  checkSessionId(id)
  checkSeq('after', after)
  if (to !== undefined) checkSeq('to', to, 1)
  let isEmpty = true
  for await (const events of openRuns(store, id, store.logs.read(id, after), after, to)) {
    isEmpty = false
    yield events
  }
  if (isEmpty && (await store.logs.last(id)) === 0) throw sessionNotFound(id)
}

/** The stored events of a session. */
export async function* readEvents(store: Store, id: string, options?: ReadOptions) {
  for await (const events of readRuns(store, id, options)) yield* events
}

export async function readEvent(store: Store, id: string, seq: number): Promise<SessionEvent | undefined> {
  for await (const [event] of readRuns(store, id, { after: seq - 1, to: seq })) return event
  return undefined
}

/** The state at `to`, or at the end, folded from the first event. `visit` sees each event on the way. */
export async function foldJournal(store: Store, id: string, to?: number, visit?: (event: SessionEvent) => void) {
  let state = blankState(id)
  for await (const events of readRuns(store, id, { to })) {
    state = fold(state, events)
    if (visit) events.forEach(visit)
  }
  if (to === undefined || to === state.seq) return state
  throw new SessionError('seq_not_found', `Session ${id} has no event ${to}. Its last one is ${state.seq}.`)
}

/** A follower outlasts an outage, also one that comes between a batch and its large value. */
const openFollowed = (store: Store, id: string, batch: Batch, next?: number, signal?: AbortSignal) =>
  patiently(store, async () => (await openBatch(store, id, batch, next)).events, { signal })

export interface SubscribeOptions {
  /** Begin after this seq. */
  after?: number
  /** Ends the subscription, without an error. */
  signal?: AbortSignal
}

/**
 * The stored events, then each new one once it is durable. It waits for a session that does not exist yet, and fails
 * within two leases of the removal of one that did.
 */
export async function* subscribe(store: Store, id: string, options: SubscribeOptions = {}) {
  checkStore(store)
  const { after = 0, signal } = checkOptions(options)
  checkSessionId(id)
  checkSeq('after', after)
  let next = after + 1
  const watch = watchForRemoval(store, id, () => next - 1, signal)
  try {
    for await (const batch of unbundle(store.logs.follow(id, after, watch.signal), after)) {
      for (const event of past(await openFollowed(store, id, batch, next, signal), after)) {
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

/** A store does not tell followers of a removal, so a quiet one asks. The signal also aborts when `outer` does. */
function watchForRemoval(store: Store, id: string, seen: () => number, outer: AbortSignal | undefined) {
  const controller = new AbortController()
  const abort = () => controller.abort()
  let before = seen()
  const look = async () => {
    const isQuiet = before === (before = seen())
    if (isQuiet && before > 0 && (await store.logs.last(id)) === 0) abort()
  }
  const timer = setInterval(() => void look().catch(() => {}), store.lease).unref()
  // Many subscribers may share one signal, which Node would take for a leak.
  if (outer) setMaxListeners(0, outer)
  if (outer?.aborted) abort()
  outer?.addEventListener('abort', abort)
  const stop = () => {
    clearInterval(timer)
    outer?.removeEventListener('abort', abort)
  }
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
  const { after, signal } = checkOptions(options)
  const start: Cursor = after === 'now' ? [await store.logs.cursor(), []] : parseCursor(after)
  let [place] = start
  const partly = new Map(start[1])
  for await (const batch of store.logs.followAll(place ?? undefined, signal)) {
    for (const part of partsOf(batch)) {
      const events = await openFollowed(store, batch.id, part, undefined, signal)
      for (const event of past(events, partly.get(batch.id) ?? 0)) {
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
