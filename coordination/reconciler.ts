import { setTimeout as sleep } from 'node:timers/promises'
import { type Countdown, countdownOf, ignore, whenDue } from '../async/waiting.js'
import { hasKind, isOutage, messageOf } from '../errors.js'
import { holderOf, type SessionState } from '../events/state.js'
import type { Owner, Workspace } from '../events/types.js'
import { findState } from '../journal/state-cache.js'
import { DUE_NOW, dueAt, type Findings, reconcile } from '../machines/reconcile.js'
import type { StoredRecord } from '../store-adapters/port.js'
import { listRebuildable, parseRebuildable, readRebuildable } from '../store-adapters/records.js'
import type { Store } from '../store-adapters/store.js'
import { deadlinesOf } from './deadlines.js'
import { CHECK_INTERVAL, FailureDetector } from './failure-detector.js'
import { judgeOwner } from './liveness.js'
import { addresseeOf, clearMailbox, mailboxesOfLoop, mailboxOf, typeOfMessage } from './mailbox.js'
import { fence } from './ownership.js'
import { needsLaterVersion, type Versioned } from './versions.js'
import { entryToWakeAt, type IndexEntry, indexEntryOf, indexOfLoop, isIndexEntry, setEntry } from './work-index.js'
import { supervisorsFor } from './workers.js'

const REVIEWS_AT_ONCE = 16
const LONGEST_PAUSE = 10_000

export interface ReconcilerListener {
  /** There is news of a session. Returns true if it is being seen to here, and needs no review. */
  isHandled(id: string, isMail: boolean): boolean
  isParked(id: string, state: SessionState | undefined): boolean
  hasRoom(): boolean
  isExclusive(workspace: Workspace): boolean
  /** A session has work to do and nobody to do it, or cannot be read. */
  found(id: string): void
}

/** Finds the sessions of one loop that need an owner, from the work index and the mail alone. */
export class Reconciler {
  private readonly ready = new Set<string>()
  private readonly later = new Map<string, Countdown>()
  private readonly reviewing = new Map<string, Promise<void>>()
  private readonly failureDetector: FailureDetector
  private readonly stopper = new AbortController()
  private alarm: { left: Countdown; callOff(): void } | undefined

  constructor(
    private readonly store: Store,
    private readonly loop: Versioned,
    private readonly listener: ReconcilerListener,
  ) {
    this.failureDetector = new FailureDetector(store, (ownerIds) => this.lookAtSessionsOf(ownerIds))
  }

  start(): void {
    const { name } = this.loop
    void this.keepWatching(indexOfLoop(name), (record) => {
      const { owner, wakeAt = DUE_NOW } = parseRebuildable(this.store, record, isIndexEntry).value ?? {}
      if (owner) this.failureDetector.watch(owner)
      else this.lookAt(addresseeOf(record.name), wakeAt)
    })
    void this.keepWatching(mailboxesOfLoop(name), (record) => {
      if (!this.listener.isHandled(addresseeOf(record.name), true)) this.look(addresseeOf(record.name))
    })
    this.failureDetector.scheduleCheck()
  }

  async stop(): Promise<void> {
    this.stopper.abort()
    this.alarm?.callOff()
    this.failureDetector.stop()
    await Promise.all(this.reviewing.values())
  }

  /** Has a session reviewed, now or later. Of several times, the earliest counts. */
  look(id: string, left: Countdown = () => 0): void {
    if (this.stopper.signal.aborted) return
    if (left() <= 0) {
      this.ready.add(id)
      return this.reviewMore()
    }
    if (left() < (this.later.get(id)?.() ?? Infinity)) this.later.set(id, left)
    this.setAlarm(left)
  }

  lookSoon(id: string): void {
    this.look(id, countdownOf(CHECK_INTERVAL))
  }

  private lookAt(id: string, time: number) {
    this.look(id, time === DUE_NOW ? undefined : deadlinesOf(this.store).countdown(id, time))
  }

  private setAlarm(left: Countdown) {
    if (this.alarm && this.alarm.left() <= left()) return
    this.alarm?.callOff()
    this.alarm = { left, callOff: whenDue(left, () => this.onAlarm()) }
  }

  private onAlarm() {
    let next = { ms: Infinity, left: undefined as Countdown | undefined }
    this.later.forEach((left, id) => {
      const ms = left()
      if (ms <= 0 && this.later.delete(id)) this.ready.add(id)
      else if (ms < next.ms) next = { ms, left }
    })
    this.alarm = undefined
    if (next.left) this.setAlarm(next.left)
    this.reviewMore()
  }

  /** A watch begins with all that is there, so one that is started again misses nothing. */
  private async keepWatching(prefix: string, see: (record: StoredRecord) => void) {
    const { store } = this
    const { signal } = this.stopper
    const isOver = () => signal.aborted || store.isClosing()
    for (let delay = CHECK_INTERVAL; !isOver(); delay = Math.min(delay * 2, LONGEST_PAUSE)) {
      let cause: unknown = 'the store ended it'
      try {
        for await (const record of store.records.watch(prefix, signal)) see(record)
      } catch (error) {
        cause = error
      }
      if (isOver()) return
      store.warn('watch_failed', `The supervisor's watch for work stopped, and starts again: ${messageOf(cause)}`, {
        cause,
      })
      await sleep(delay, undefined, { signal }).catch(ignore)
    }
  }

  private async lookAtSessionsOf(ownerIds: ReadonlySet<string>) {
    for (const { name, value } of await listRebuildable(this.store, indexOfLoop(this.loop.name), isIndexEntry)) {
      if (!value || (value.owner && ownerIds.has(value.owner.id))) this.look(addresseeOf(name))
    }
  }

  /** Starts as many reviews as there is room for. */
  reviewMore(): void {
    for (const id of this.ready) {
      if (this.reviewing.size >= REVIEWS_AT_ONCE || !this.listener.hasRoom() || this.stopper.signal.aborted) return
      if (this.reviewing.has(id)) continue
      this.ready.delete(id)
      if (this.listener.isHandled(id, false)) continue
      const reviewing = this.review(id)
        // Damage is found out again, and reported, by the attempt to resume.
        .catch((error: unknown) => {
          if (isOutage(error)) this.lookSoon(id)
          return !isOutage(error) && !hasKind(error, 'store_closed')
        })
        .then((needsOwner) => {
          this.reviewing.delete(id)
          if (needsOwner && !this.stopper.signal.aborted) this.listener.found(id)
          this.reviewMore()
        })
      this.reviewing.set(id, reviewing)
    }
  }

  /**
   * Corrects a session's entry by its journal, and resolves to whether it needs an owner. Compare-and-set keeps that
   * from hiding anyone's later work.
   */
  private async review(id: string): Promise<boolean> {
    const { store } = this
    const address = { id, loop: this.loop.name }
    const entry = await readRebuildable(store, indexEntryOf(address), isIndexEntry)
    const replaceEntry = (by: IndexEntry | undefined) => setEntry(store, address, by, entry?.revision)
    if (entry && !entry.value) return replaceEntry({ wakeAt: DUE_NOW }).then(() => this.review(id))
    const findings = await this.examine(id, entry?.value)
    if (!findings) return false

    const state = findings.state as SessionState
    const decision = reconcile(findings)
    switch (decision.do) {
      case 'resume':
        return true
      case 'dropMail':
        await clearMailbox(store, address)
        return this.review(id)
      case 'fence':
        await fence(store, state, { type: 'session.entered', state: 'stopped', files: 'busy' })
        return this.review(id)
      case 'leaveToOwner':
        if (decision.fixEntry) await replaceEntry({ owner: state.owner as Owner })
        if (decision.lookAgain) this.lookSoon(id)
        break
      case 'leaveToLaterVersion':
        await this.warnIfNobodyCan(state)
        break
      case 'setEntry':
        await replaceEntry(entryToWakeAt(decision.wakeAt))
        break
      case 'waitUntil':
        this.lookAt(id, decision.at)
        break
      case 'nothing':
    }
    return false
  }

  /** Undefined if there is nothing to decide. */
  private async examine(id: string, entry: IndexEntry | undefined): Promise<Findings | undefined> {
    const { store, loop, listener } = this
    const messages: string[] = []
    for await (const { name } of store.records.list(mailboxOf({ id, loop: loop.name })))
      if (messages.push(name) > 1) break
    if (!entry && messages.length === 0) return undefined

    const found = await findState(store, id)
    if (listener.isParked(id, found)) return undefined
    const isRequest = !found && messages.some((name) => typeOfMessage(name) === 'spawn')
    // In a cluster only `last` is sure that a log is absent, and mail must not be thrown away on less.
    if (!found && !isRequest && (await store.logs.last(id)) > 0) return this.examine(id, entry)

    const state = found?.loop === loop.name && found.state !== 'failed' ? found : undefined
    const holder = state && holderOf(state)
    const owner = holder ? await this.judge(id, holder) : 'none'
    const due = state && dueAt(state)
    const namesHolder = entry?.owner?.id === holder?.id
    return {
      state,
      owner,
      entry: entry?.owner
        ? { ownerId: entry.owner.id, isAlive: (namesHolder ? owner : await this.judge(id, entry.owner)) === 'alive' }
        : entry,
      mail: isRequest ? 'request' : messages.length > 0 ? 'some' : 'none',
      isDue: due !== undefined && deadlinesOf(store).countdown(id, due)() <= 0,
      needsLaterVersion: !!state && owner !== 'alive' && (await needsLaterVersion(store, state, loop)),
      hasExclusiveRoot: !!state?.workspace && listener.isExclusive(state.workspace),
    }
  }

  /** An owner who may be there counts as alive, and is watched from now on. */
  private async judge(sessionId: string, owner: Owner) {
    const verdict = await judgeOwner(this.store, owner, { sessionId })
    if (verdict === 'silent' || verdict === 'dead') return verdict
    this.failureDetector.watch(owner)
    return 'alive'
  }

  private async warnIfNobodyCan(state: SessionState): Promise<void> {
    const { id: sessionId, turn } = state
    if ((await supervisorsFor(this.store, state)).length > 0) return
    const message =
      `Session ${sessionId} is in a turn of version ${turn?.version}, and no worker has that code. ` +
      `Start one that has, or end the turn with "belay interrupt ${sessionId}".`
    this.store.warn('version_missing', message, { sessionId })
  }
}
