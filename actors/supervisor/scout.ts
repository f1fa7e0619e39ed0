import { hasKind, isOutage } from '../../errors.js'
import { dueAt, holderOf, type SessionState } from '../../events/state.js'
import type { Owner } from '../../events/types.js'
import { type AgendaEntry, agendaOf, agendaOfLoop, putOnAgenda, reschedule } from '../../journal/agenda.js'
import { intrude } from '../../journal/batches.js'
import { addresseeOf, mailOf, mailOfLoop, removeMail } from '../../journal/mail.js'
import { isOn } from '../../journal/presence.js'
import { findState } from '../../journal/summary.js'
import { needsLaterVersion } from '../../journal/versions.js'
import { strategyOf } from '../../placement/index.js'
import { listRecords, parseRecord, readRecord } from '../../store-adapters/records.js'
import type { Store } from '../../store-adapters/store.js'
import type { Loop } from '../loop.js'
import { at } from '../waiting.js'
import { Lookout, PATROL } from './lookout.js'

const REVIEWS_AT_ONCE = 16

export interface ScoutListener {
  /** There is news of a session. Returns true if it is being seen to here, and needs no review. */
  isHandled(id: string, isMail: boolean): boolean
  isParked(id: string, state: SessionState | undefined): boolean
  hasRoom(): boolean
  /** A session has work to do and nobody to do it, or cannot be read. */
  found(id: string): void
  failed(error: unknown): void
}

/** Finds the sessions of one loop that need an owner, from the agenda and the mail alone. */
export class Scout {
  private readonly ready = new Set<string>()
  private readonly later = new Map<string, number>()
  private readonly reviewing = new Map<string, Promise<void>>()
  private readonly lookout: Lookout
  private readonly stopper = new AbortController()
  private earliest = Infinity
  private callOffAlarm: (() => void) | undefined

  constructor(
    private readonly store: Store,
    private readonly loop: Pick<Loop, 'name' | 'version'>,
    private readonly listener: ScoutListener,
  ) {
    this.lookout = new Lookout(store, (ownerIds) => this.lookAtSessionsOf(ownerIds))
  }

  start(): void {
    for (const watching of [this.watchAgenda(), this.watchMail()])
      watching.catch((error) => this.listener.failed(error))
    this.lookout.patrol()
  }

  async stop(): Promise<void> {
    this.stopper.abort()
    this.callOffAlarm?.()
    this.lookout.stop()
    await Promise.all(this.reviewing.values())
  }

  /** Has a session reviewed, now or at a time. Of several times, the earliest counts. */
  look(id: string, time = 0): void {
    if (this.stopper.signal.aborted) return
    if (time <= Date.now()) {
      this.ready.add(id)
      return this.reviewMore()
    }
    this.later.set(id, Math.min(time, this.later.get(id) ?? time))
    this.setAlarm(time)
  }

  private setAlarm(time: number) {
    if (time >= this.earliest) return
    this.earliest = time
    this.callOffAlarm?.()
    this.callOffAlarm = at(time, () => this.ring())
  }

  lookSoon(id: string): void {
    this.look(id, Date.now() + PATROL)
  }

  private ring() {
    const now = Date.now()
    let next = Infinity
    this.later.forEach((time, id) => {
      if (time > now) next = Math.min(next, time)
      else if (this.later.delete(id)) this.ready.add(id)
    })
    this.earliest = Infinity
    this.setAlarm(next)
    this.reviewMore()
  }

  private async watchAgenda() {
    for await (const record of this.store.records.watch(agendaOfLoop(this.loop.name), this.stopper.signal)) {
      const { owner, wakeAt } = parseRecord<AgendaEntry>(record).value
      if (owner) this.lookout.watch(owner)
      else this.look(addresseeOf(record.name), wakeAt)
    }
  }

  private async watchMail() {
    for await (const { name } of this.store.records.watch(mailOfLoop(this.loop.name), this.stopper.signal)) {
      if (!this.listener.isHandled(addresseeOf(name), true)) this.look(addresseeOf(name))
    }
  }

  private async lookAtSessionsOf(ownerIds: ReadonlySet<string>) {
    for (const { name, value } of await listRecords<AgendaEntry>(this.store, agendaOfLoop(this.loop.name))) {
      if (value.owner && ownerIds.has(value.owner.id)) this.look(addresseeOf(name))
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
    const loop = this.loop.name
    const address = { id, loop }
    const entry = await readRecord<AgendaEntry>(store, agendaOf(address))
    const letters: string[] = []
    for await (const { name } of store.records.list(mailOf(address))) if (letters.push(name) > 1) break
    if (!entry && letters.length === 0) return false

    const found = await findState(store, id)
    if (this.listener.isParked(id, found)) return false
    const state = found?.loop === loop && found.state !== 'failed' ? found : undefined
    if (!found && letters.some((name) => name.includes('/spawn-'))) return true
    // In a cluster only `last` is sure that a log is absent, and mail must not be thrown away on less.
    if (!found && (await store.logs.last(id)) > 0) return this.review(id)
    if (!state && letters.length > 0) await removeMail(store, address)
    const isThere = (other: Owner) => this.lookout.isThere(other)
    const owner = state && holderOf(state)
    if (owner && (await isOn(store, id, owner, isThere))) {
      if (entry && entry.value.owner?.id !== owner.id) await putOnAgenda(store, address, { owner }, entry.revision)
      if (letters.length > 0) this.lookSoon(id)
      return false
    }
    if (state && (await needsLaterVersion(store, state, this.loop))) return false
    const due = state && dueAt(state)
    if ((state && letters.length > 0) || (due !== undefined && due <= Date.now())) return true
    if (!entry) return false
    // An owner that is only silent may wake and take an input, trusting its entry. So it is fenced off first.
    if (state && owner && !store.processes.isProvablyDead(owner.process)) {
      // Only a resume can tell whether a person's folder may be taken.
      if (state.workspace && strategyOf(state.workspace).isExclusive) return true
      await intrude(store, state, { type: 'session.entered', state: 'stopped', files: 'busy' })
      return this.review(id)
    }
    // An owner lists a session just before the append that gives it work, and tidies its own entry when it lets go.
    const isRight = entry.value.owner ? await isOn(store, id, entry.value.owner, isThere) : entry.value.wakeAt === due
    if (!isRight) await reschedule(store, address, entry.revision, due)
    else if (due !== undefined) this.look(id, due)
    return false
  }
}
