import { messageOf, SessionError } from '../errors.js'
import { packValue } from '../events/codec.js'
import { fold } from '../events/fold.js'
import { ruleBrokenBy } from '../events/invariants.js'
import type { SessionState } from '../events/state.js'
import type { Fact, SessionEvent } from '../events/types.js'
import type { Store } from '../store-adapters/store.js'
import { appendBatch, sealBatch } from './batches.js'
import { sessionExists } from './ids.js'
import type { StateCache } from './state-cache.js'

/** How long progress waits for other events, so that tokens do not cost an fsync each. */
const PROGRESS_DELAY = 15
export const MAX_PROGRESS_BYTES = 256 * 1024 * 1024
/** Roughly what an event takes in memory, apart from its data. */
const EVENT_BYTES = 256

export interface JournalListener {
  /** Events have their place, but are not durable yet. */
  recorded(events: readonly SessionEvent[]): void
  /** `ms` is how long the append took. */
  committed(events: readonly SessionEvent[], state: SessionState, ms: number): void
  /** Nothing more will become durable soon, or with `session_lost`, ever. */
  failed(this: void, error: SessionError): void
  /** A batch has found its place taken, which may be long after `failed`. */
  overtaken(): void
}

type Waiter = { seq: number; resolve: () => void; reject: (error: unknown) => void }

export const suspended = (id: string, cause: unknown) =>
  new SessionError('session_suspended', `Session ${id} is suspended, and can be resumed: ${messageOf(cause)}`, {
    cause,
  })

/** The one writer of a session's journal. What is recorded in one tick becomes one append. */
export class Journal {
  /** The state with all that was recorded, durable or not. */
  state: SessionState
  failure: SessionError | undefined
  private pending: SessionEvent[] = []
  private waiters: Waiter[] = []
  private preparations: (() => Promise<unknown>)[] = []
  private flushing = false
  private progressBytes = { waiting: 0, sent: 0 }
  private progressTimer: NodeJS.Timeout | undefined

  constructor(
    private readonly store: Store,
    readonly cache: StateCache,
    private readonly listener: JournalListener,
  ) {
    this.state = cache.state
  }

  get isLost(): boolean {
    return this.failure?.kind === 'session_lost' || this.failure?.kind === 'session_exists'
  }

  /** Records facts that will be stored together or not at all. */
  record(...facts: Fact[]): void {
    this.recordAll(facts)
  }

  recordAll(facts: readonly Fact[]): void {
    this.place(facts)
    this.schedule()
  }

  /** Whether so much progress waits to be stored that no more should be made. */
  get isBackedUp(): boolean {
    return this.progressBytes.waiting + this.progressBytes.sent > MAX_PROGRESS_BYTES
  }

  /** Records a fact that nobody waits for. */
  recordProgress(fact: Fact<'turn.emitted' | 'service.emitted'>): void {
    const { data } = fact
    this.progressBytes.waiting += EVENT_BYTES + (typeof data === 'string' ? data : packValue(data)).length
    this.place([fact])
    this.progressTimer ??= setTimeout(() => this.schedule(), PROGRESS_DELAY)
  }

  /** Has something else stored before the next append. It is repeated if the store fails. */
  prepare(preparation: () => Promise<unknown>): void {
    this.preparations.push(preparation)
  }

  /** Resolves once all that has been recorded is durable. */
  durable(): Promise<void> {
    const { seq } = this.state
    if (this.failure) return Promise.reject(this.failure)
    if (seq === this.cache.state.seq) return Promise.resolve()
    this.schedule()
    return new Promise((resolve, reject) => this.waiters.push({ seq, resolve, reject }))
  }

  /** Stops for good, as there is another writer. It first waits for a batch in flight, which may have been stored. */
  async markFenced(): Promise<void> {
    await this.durable().catch(() => {})
    this.lose()
  }

  private lose() {
    const { id, seq } = this.cache.state
    this.fail(
      seq === 0
        ? sessionExists(id)
        : new SessionError('session_lost', `Session ${id} was taken over or removed. This process has stopped on it.`),
    )
  }

  private place(facts: readonly Fact[]) {
    const { id: sessionId, seq } = this.state
    const at = Date.now()
    const events = facts.map((fact, index) => ({ sessionId, seq: seq + index + 1, at, ...fact }))
    let { state } = this
    for (const event of events) {
      const rule = ruleBrokenBy(event, state)
      if (rule)
        throw new Error(
          `Belay has a bug: ${event.type} at seq ${event.seq} of session ${sessionId} breaks the rule that ${rule}.`,
        )
      state = fold(state, [event])
    }
    this.state = state
    for (const event of events) this.pending.push(event)
    this.listener.recorded(events)
  }

  private schedule() {
    clearTimeout(this.progressTimer)
    this.progressTimer = undefined
    if (this.flushing || this.isLost || this.pending.length === 0) return
    this.flushing = true
    setImmediate(() => void this.flush().catch((error: unknown) => this.fail(suspended(this.state.id, error))))
  }

  private async flush() {
    const { store, state, pending: events, preparations } = this
    this.pending = []
    this.preparations = []
    this.progressBytes = { waiting: 0, sent: this.progressBytes.waiting }
    const began = performance.now()
    const batch = sealBatch(state, events)
    const append = async () => {
      for (const prepare of preparations) await prepare()
      return await appendBatch(store, state.id, batch)
    }
    // Callers give up on a long outage, but the batch does not: the journal then ends by saying that its owner let go.
    const onStall = (error: unknown) => this.fail(suspended(state.id, error))
    if (!(await store.retry(append, { onStall }))) {
      this.lose()
      return this.listener.overtaken()
    }

    this.cache.committed(batch, events, state)
    this.flushing = false
    this.progressBytes.sent = 0
    while (this.waiters[0] && this.waiters[0].seq <= state.seq) this.waiters.shift()?.resolve()
    this.listener.committed(events, state, performance.now() - began)
    if (!this.progressTimer) this.schedule()
  }

  private fail(error: SessionError) {
    const isFirst = !this.failure
    if (isFirst || error.kind !== 'session_suspended') this.failure = error
    for (const { reject } of this.waiters.splice(0)) reject(error)
    if (isFirst) this.listener.failed(error)
  }
}
