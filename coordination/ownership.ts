import { setTimeout as sleep } from 'node:timers/promises'
import { ignore } from '../async/waiting.js'
import { SessionError } from '../errors.js'
import { currentTurn, isAtRest } from '../events/state.js'
import type { Fact, Owner, SessionEvent } from '../events/types.js'
import { appendBatch, type Identity, sealBatch } from '../journal/batches.js'
import { sessionExists } from '../journal/ids.js'
import type { StateCache } from '../journal/state-cache.js'
import { Journal, type JournalListener } from '../journal/writer.js'
import { DUE_NOW } from '../machines/reconcile.js'
import type { Store } from '../store-adapters/store.js'
import { heartbeatOf, OWNERS } from './heartbeat.js'
import { entryToWakeAt, indexEntryOf, setEntry } from './work-index.js'

// A session belongs to whoever appended its last claim. Every append names the seq that it expects to follow, so any
// append by someone else, be it a new claim or a `fence`, makes all of the former owner's fail.

export type OwnerListener = Omit<JournalListener, 'overtaken'>

/** This process's claim on one session, from before its first append until it lets go. */
export class Ownership {
  readonly journal: Journal
  readonly owner: Owner
  readonly #store: Store
  readonly #seqBefore: number
  #isRegistered = false
  /** Of the entry in the work index that this owner wrote last. */
  #revision: number | undefined

  /** Marks the session as this process's, so that no second start or resume in it gets as far as the journal. */
  constructor(store: Store, cache: StateCache, listener: OwnerListener) {
    const { id, seq } = cache.state
    const { owner, running } = heartbeatOf(store)
    if (running.has(id)) {
      throw seq === 0
        ? sessionExists(id)
        : new SessionError('session_busy', `Session ${id} is live in this process. Shut it down first.`)
    }
    running.set(id, this.#onLapse)
    this.#store = store
    this.#seqBefore = seq
    this.owner = owner
    this.journal = new Journal(store, cache, {
      recorded: (events) => {
        // Not with a claim: of several who race to resume, only the winner belongs in the work index.
        if (!this.#isRegistered && currentTurn(this.journal.state) && !events.some(isClaim)) this.register()
        listener.recorded(events)
      },
      committed: (events, state, ms) => {
        listener.committed(events, state, ms)
        if (this.journal.failure && this.#isRegistered && isAtRest(state)) this.#markDue()
      },
      failed: listener.failed,
      // A late batch may have put this owner in the work index in its successor's place.
      overtaken: () => this.#isRegistered && !this.#isHeld && this.#markDue(),
    })
  }

  /** Whether the journal has, or is about to have, this owner's first event. That must be its claim. */
  get hasClaimed(): boolean {
    return this.journal.state.seq > this.#seqBefore
  }

  get #isHeld(): boolean {
    return heartbeatOf(this.#store).running.get(this.journal.state.id) === this.#onLapse
  }

  /** Puts the session in the work index before its next append, so that it is found if this process dies. */
  register(): void {
    this.#isRegistered = true
    this.journal.prepare(() => this.#writeEntry())
  }

  /** The last act: leaves the work index saying when the session next needs an owner. */
  async release(wakeAt: number | undefined): Promise<void> {
    const [store, revision, { journal }] = [this.#store, this.#revision, this]
    if (!this.#isHeld) return
    heartbeatOf(store).running.delete(journal.state.id)
    await journal.cache.settled()
    if (revision === undefined || (journal.failure && !journal.isLost)) return
    const due = journal.isLost ? DUE_NOW : wakeAt
    try {
      const isSet = await store.retry(() => setEntry(store, journal.state, entryToWakeAt(due), revision))
      // Someone has changed the entry. If there is work, it must not be missed, so supervisors are sent to the journal.
      if (!isSet && !journal.isLost && due !== undefined)
        await store.retry(() => setEntry(store, journal.state, { wakeAt: DUE_NOW }))
    } catch (error) {
      this.#markDue()
      throw error
    }
  }

  async #writeEntry(expected?: number): Promise<boolean> {
    const written = await setEntry(this.#store, this.journal.state, { owner: this.owner }, expected)
    if (written) this.#revision = written.revision
    return !!written
  }

  /** For a session that is let go in a long outage. Supervisors skip entries whose owner is alive, so mark this one as due. */
  #markDue() {
    const mark = () => setEntry(this.#store, this.journal.state, { wakeAt: DUE_NOW })
    this.#store.retry(mark, { onStall: ignore }).catch(ignore)
  }

  /** Others may have taken this owner for gone, and then taken the session over, removed it, or dropped its entry. */
  readonly #onLapse = () => this.#store.retry(() => this.#verify()).catch(ignore)

  async #verify(): Promise<void> {
    const [store, { journal }] = [this.#store, this]
    for (let isListed = false; !isListed; ) {
      // Read before the journal, so that the entry of a successor that the journal did not show is not replaced.
      const entry = this.#isRegistered ? await store.records.get(indexEntryOf(journal.state)) : undefined
      const { id, incarnation, seq: stored } = journal.cache.state
      const last = await store.logs.last(id, incarnation)
      if (this.hasClaimed && stored > 0 && (last === 0 || last > journal.state.seq)) return journal.markFenced()
      isListed = !this.#isRegistered || !this.#isHeld || (await this.#writeEntry(entry?.revision ?? 0))
    }
  }
}

const isClaim = ({ type }: SessionEvent) => type === 'session.claimed'

/**
 * Appends to a journal without owning it, which ends any owner's claim. Resolves to false if the journal has gone on
 * past `seq`. It is done to stop a silent or dead owner, to park a session, and to remove one.
 */
export function fence(store: Store, session: Identity & { seq: number }, ...facts: Fact[]): Promise<boolean> {
  const { id: sessionId, seq } = session
  const events = facts.map((fact, index) => ({ sessionId, seq: seq + 1 + index, at: Date.now(), ...fact }))
  return appendBatch(store, sessionId, sealBatch(session, events))
}

/** Has an owner check that it still has a session, which it would otherwise learn only when it next wrote. */
export async function alertOwner(store: Store, id: string, owner: Owner): Promise<void> {
  const { owner: self, running } = heartbeatOf(store)
  if (owner.id !== self.id) {
    // Its next beat finds the record changed, and takes that for a lapse.
    // The write is repeated if a beat comes in between.
    for (let beat; (beat = await store.records.get(OWNERS + owner.id)); )
      if (await store.records.put(beat.name, beat.value, beat.revision)) break
    return
  }
  await running.get(id)?.()
  // The id is free in this process only once the session has unwound.
  for (const deadline = performance.now() + store.lease; running.has(id) && performance.now() < deadline; )
    await sleep(5)
}
