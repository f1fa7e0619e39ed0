import { countdownOf, whenDue } from '../../async/waiting.js'
import type { Posted } from '../../coordination/mailbox.js'
import { isUnfinished, type SessionState } from '../../events/state.js'
import { readEvents } from '../../journal/read.js'
import type { SessionResources } from './resources.js'

// A state machine ignores an event that comes while it is busy. The events that were told while no process ran it would
// all come at once, and most would be ignored although the machine would long have been ready for them. So they stay in
// the mail until it is. An event is what is told under this name, and a question by it lists the types that it `accepts`.
const EVENT = 'event'

export type Told = Posted & { readonly message: { readonly type: 'tell' } }

function typeOf(value: unknown): string {
  const type: unknown = typeof value === 'string' ? value : Object(value).type
  return typeof type === 'string' ? type : ''
}

function isAccepted({ asks }: SessionState, { message }: Told): boolean {
  const type = typeOf(message.value)
  const fits = (known: unknown) =>
    known === type || (typeof known === 'string' && known.endsWith('*') && `${type}.`.startsWith(known.slice(0, -1)))
  return asks.some(({ name, data }) => {
    const { accepts } = Object(data) as { accepts?: unknown }
    return name === EVENT && (!Array.isArray(accepts) || accepts.some(fits))
  })
}

/** Decides when a turn gets the events that were sent before this process owned its session. */
export class LateEvents {
  private readonly ownedAt = Date.now()
  /** By their keys, in order. */
  private readonly held = new Map<string, Told>()
  /** The last event that the turn got, and how long after it was sent. */
  private last: { type: string; delay: number } | undefined
  private callOff: (() => void) | undefined

  constructor(
    private readonly session: SessionResources,
    private readonly isWaiting: () => boolean,
    private readonly deliver: (told: Told) => void,
  ) {}

  /** Whether it keeps a message that has not been journaled, to deliver later. */
  async keeps(posted: Posted): Promise<boolean> {
    if (posted.message.type !== 'tell' || posted.message.name !== EVENT) return false
    const told = posted as Told
    if (this.held.size === 0 && (told.at > this.ownedAt || isAccepted(this.session.journal.state, told))) {
      this.note(told)
      return false
    }
    this.last ??= await this.findLast()
    this.held.set(told.message.key, told)
    this.release()
    return true
  }

  holds({ message }: Posted): boolean {
    return message.type === 'tell' && this.held.has(message.key)
  }

  /** Delivers those whose time has come. One that the turn accepts goes ahead of those that it does not. */
  release(): void {
    if (this.held.size === 0) return
    this.callOff?.()
    for (let told; (told = this.next()); ) {
      this.held.delete(told.message.key)
      this.note(told)
      this.deliver(told)
    }
    const [first] = this.held.values()
    if (first && this.isRepeat(first))
      this.callOff = whenDue(countdownOf(this.dueAt(first) - Date.now()), () => this.release())
  }

  close(): void {
    this.callOff?.()
    this.held.clear()
  }

  private next(): Told | undefined {
    const { state } = this.session.journal
    const [first] = this.held.values()
    if (!first || !isUnfinished(state, first.message.turnId)) return first
    const due = this.dueAt(first)
    // The second of two quick approvals must come too early, as it would have, and not approve the next thing.
    if (this.isRepeat(first) && due <= Date.now()) return first
    const hasTimerFirst = state.turn?.sleeps.some(({ until }) => until <= Math.max(due, Date.now()))
    if (this.isWaiting() && !hasTimerFirst) return first
    for (const told of state.asks.length > 0 ? this.held.values() : []) if (isAccepted(state, told)) return told
    return undefined
  }

  private isRepeat = ({ message }: Told) => typeOf(message.value) === this.last?.type

  /** When it would come, if it were as late as the last. */
  private dueAt = (told: Told) => told.at + (this.last?.delay ?? 0)

  private note({ message, at: sentAt }: Told) {
    this.last = { type: typeOf(message.value), delay: Date.now() - sentAt }
  }

  /** The last event that an earlier owner gave the turn. Its work on that begins again now. */
  private async findLast(): Promise<LateEvents['last']> {
    const { rig, journal } = this.session
    const { id, turn } = journal.state
    let last: LateEvents['last']
    for await (const event of turn ? readEvents(rig.store, id, { after: turn.seq }) : []) {
      if (event.type === 'ask.answered') last = { type: typeOf(event.value), delay: this.ownedAt - event.at }
    }
    return last
  }
}
