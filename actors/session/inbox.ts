import { ignore, Lock } from '../../async/waiting.js'
import { addresseeOf, type Message, mailboxesOfLoop, type Posted, readMailbox } from '../../coordination/mailbox.js'
import { isUnfinished } from '../../events/state.js'
import { storeError } from '../../events/stored-error.js'
import type { SessionEvent } from '../../events/types.js'
import { perStore, type Store } from '../../store-adapters/store.js'
import { findKeyed, findTurn, type TurnEnd } from '../results.js'
import type { RigOptions } from '../rig.js'
import { interrupted } from '../turn/run.js'
import { LateEvents } from './late-events.js'
import type { SessionResources } from './resources.js'

const MESSAGES_AT_ONCE = 256

/** One watch serves all the sessions of a loop that this process owns. */
const inboxesOf = perStore(() => new Map<string, Map<string, Inbox>>())

function inboxesOfLoop(store: Store, loop: string): Map<string, Inbox> {
  const loops = inboxesOf(store)
  const known = loops.get(loop)
  if (known) return known
  const inboxes = new Map<string, Inbox>()
  const watch = async () => {
    for await (const { name } of store.records.watch(mailboxesOfLoop(loop), store.signal)) {
      inboxes.get(addresseeOf(name))?.read().catch(ignore)
    }
  }
  watch().catch((error: unknown) => {
    loops.delete(loop)
    for (const inbox of inboxes.values()) inbox.session.suspend(error)
  })
  loops.set(loop, inboxes)
  return inboxes
}

/** Has a session read its mail, if it is live in this process, so that what follows here comes after that mail. */
export const readMailboxOf = ({ store, loop }: RigOptions, id: string) =>
  inboxesOf(store).get(loop.name)?.get(id)?.read().catch(ignore)

/** Journals what comes to a session from outside: directly from this process, or by mail from any. Each thing once. */
export class Inbox {
  private readonly lock = new Lock()
  /** Keys that are recorded and not durable yet. */
  private readonly unseen = new Set<string>()
  private busy = 0
  private nextRead: Promise<void> | undefined
  private isClosed = false
  /** Whether messages were left in the mail until a sleep has ended. */
  private hasLeftSome = false

  readonly late: LateEvents

  /** `isWaiting` says whether the turn can go on only with something from outside. */
  constructor(
    readonly session: SessionResources,
    isWaiting: () => boolean,
  ) {
    const { rig, journal } = session
    this.late = new LateEvents(session, isWaiting, (told) => {
      if (this.isClosed || journal.failure) return
      this.record(told.message)
      // If it stays in the mail, the next reader knows it by its key.
      this.inOrder(() => this.discard([told])).catch(ignore)
    })
    inboxesOfLoop(rig.store, rig.loop.name).set(journal.state.id, this)
  }

  get isBusy(): boolean {
    return this.busy > 0
  }

  close(): void {
    const { rig, journal } = this.session
    this.isClosed = true
    this.late.close()
    inboxesOf(rig.store).get(rig.loop.name)?.delete(journal.state.id)
  }

  /** Runs `work` after all that came before it. */
  inOrder<T>(work: () => Promise<T>): Promise<T> {
    this.busy++
    return this.lock.hold(work).finally(() => this.busy--)
  }

  /** Resolves once every message that is there now has been journaled. */
  read(): Promise<void> {
    const { rig, journal } = this.session
    this.nextRead ??= this.inOrder(async () => {
      this.nextRead = undefined
      await rig.store.retry(async () => {
        let taken: Posted[] = []
        let isLeaving = false
        for await (const posted of readMailbox(rig.store, journal.state)) {
          if (this.late.holds(posted)) continue
          const isForUs = await this.isForUs(posted)
          const isReply = posted.message.type === 'answer' || posted.message.type === 'tell'
          if (isForUs && isReply && (isLeaving ||= this.leavesForLater(posted))) continue
          const isNew = isForUs && !(await this.isRepeat(posted.message))
          if (isNew && (await this.late.keeps(posted))) continue
          // It is too late to act on the message, which must stay.
          if (isForUs && (this.isClosed || journal.failure)) break
          if (isNew) this.record(posted.message)
          if (taken.push(posted) < MESSAGES_AT_ONCE) continue
          await this.discard(taken)
          taken = []
        }
        await this.discard(taken)
      })
    }).catch((error: unknown) => {
      this.session.suspend(error)
      throw error
    })
    return this.nextRead
  }

  /** False for a message to a session that had this id before. If it is this owner who is out of date, it stops. */
  private async isForUs({ incarnation, seen }: Posted): Promise<boolean> {
    const { rig, journal } = this.session
    const { id, incarnation: ours, seq } = journal.state
    if (incarnation !== ours) await journal.durable()
    const isLost = incarnation === ours ? seen > seq : (await rig.store.logs.last(id, ours)) === 0
    if (isLost) await journal.markFenced()
    return isLost || incarnation === ours || incarnation === 0
  }

  /** What was sent after a sleep's deadline must reach the code after that sleep, although nobody ran it meanwhile. */
  private leavesForLater({ at }: Posted): boolean {
    const sent = Math.min(at, Date.now())
    const isEarly = this.session.journal.state.turn?.sleeps.some(({ until }) => until <= sent) ?? false
    this.hasLeftSome ||= isEarly
    return isEarly
  }

  private async discard(messages: Posted[]) {
    if (messages.length === 0) return
    await this.session.journal.durable()
    await Promise.all(messages.map((message) => message.remove()))
  }

  /** Whether a keyed turn has been sent before, and if it has durably ended, how. */
  async find(turnId: string): Promise<TurnEnd | boolean> {
    const { rig, journal } = this.session
    return isUnfinished(journal.state, turnId) || this.unseen.has(turnId) || findTurn(rig.store, journal.cache, turnId)
  }

  private async isRepeat(message: Message): Promise<boolean> {
    const { rig, journal } = this.session
    if (message.type === 'input') return !!(await this.find(message.turnId))
    if (message.type !== 'tell') return false
    return this.unseen.has(message.key) || !!(await findKeyed(rig.store, journal.cache, message.key))
  }

  record(message: Message | { type: 'input'; turnId: string; key: string | undefined; input: unknown }): void {
    const { journal } = this.session
    const { state } = journal
    switch (message.type) {
      case 'spawn':
        return
      case 'input':
        if (message.key !== undefined) this.unseen.add(message.turnId)
        return journal.record({ ...message, type: 'turn.submitted' })
      case 'answer': {
        const ask = state.asks.find(({ askId }) => askId === message.askId)
        if (ask) journal.record({ ...message, type: 'ask.answered', turnId: ask.turnId, stepId: ask.stepId })
        return
      }
      case 'tell':
        if (!isUnfinished(state, message.turnId)) return
        this.unseen.add(message.key)
        return journal.record({ ...message, type: 'turn.told' })
      case 'interrupt': {
        const { turnId } = message
        if (state.turn?.turnId === turnId) {
          if (!state.turn.interrupted) journal.record({ type: 'turn.interrupted', turnId })
        } else if (isUnfinished(state, turnId)) {
          journal.record({ type: 'turn.failed', turnId, error: storeError(interrupted(turnId)) })
        }
      }
    }
  }

  /** Gives a question the oldest thing that its turn was told under that name. */
  recorded({ type }: SessionEvent): void {
    if (type !== 'turn.told' && type !== 'ask.opened') return
    const { journal } = this.session
    const { asks, told } = journal.state
    for (const { askId, turnId, stepId, name } of asks) {
      const said = told.find((item) => item.turnId === turnId && item.name === name)
      if (said) return journal.record({ type: 'ask.answered', turnId, stepId, askId, value: said.value })
    }
  }

  committed(event: SessionEvent): void {
    // By now the code has reacted to the sleep's end.
    if (event.type === 'sleep.ended' && this.hasLeftSome) {
      this.hasLeftSome = false
      this.read().catch(ignore)
    }
    this.late.release()
    if (event.type === 'turn.submitted') this.unseen.delete(event.turnId)
    if (event.type === 'turn.told') this.unseen.delete(event.key ?? '')
  }
}
