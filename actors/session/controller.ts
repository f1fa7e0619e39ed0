import { createStore } from '@xstate/store'
import { type Deferred, deferred, handled, ignore, Lock, settlesWithin } from '../../async/waiting.js'
import { messageOf, SessionError, UsageError } from '../../errors.js'
import { currentTurn, isUnfinished, type SessionState } from '../../events/state.js'
import { outcomeOf } from '../../events/timeline.js'
import type { SessionEvent } from '../../events/types.js'
import { copyValue } from '../../events/value.js'
import { turnIdFor } from '../../journal/ids.js'
import { checkOptions, is } from '../../options.js'
import { rememberCapture } from '../../workspace/index.js'
import { checkQueue } from '../backlog.js'
import { checkSendOptions, checkTurnId, RESTORE_OPTIONS } from '../checks.js'
import { createHandle } from '../handle.js'
import { isTurnEnd, outputOf, type TurnEnd } from '../results.js'
import type { SessionHooks } from '../rig.js'
import type { RestoreOptions, SendOptions, Session, SessionHandle, ShutdownOptions, Submission } from '../session.js'
import { caller, callerIn, checkOutsideTurn } from '../turn/caller.js'
import { freeze } from '../turn/memory.js'
import type { Turns } from '../turn/turns.js'
import { noWorkspace } from './files.js'
import type { Lifecycle } from './lifecycle.js'
import { checkCanRestore, restoreRef, rewind } from './restore.js'

/** The view shares its memory with the loop, so a viewer that sorted it in place would change the next turn's. */
function shown(state: SessionState) {
  freeze(state.memory)
  return state
}

const createView = (first: SessionState) =>
  createStore({ context: shown(first), on: { committed: (_, event: { state: SessionState }) => shown(event.state) } })

/** What the owner of a live session holds. It checks calls and waits for results; the statecharts do the rest. */
export class Controller implements Session {
  readonly id: string
  readonly root: string | undefined
  readonly #life: Lifecycle
  readonly #ends = new Map<string, Deferred<TurnEnd>>()
  /** The end of the turn that was paused when this owner came. */
  readonly #pausedEnd: Promise<TurnEnd> | undefined
  #advances: Lock | undefined
  #idle: Deferred | undefined
  #view: ReturnType<typeof createView> | undefined
  #handle: SessionHandle | undefined
  #shutdown: Promise<void> | undefined

  constructor(life: Lifecycle, hooks: SessionHooks = {}) {
    const { journal, files } = life.session
    this.id = journal.state.id
    this.root = files?.workspace.root
    this.#life = life
    if (journal.state.turn?.paused) this.#pausedEnd = this.#endOf(journal.state.turn.turnId)
    life.onActivity = () => {
      const isIdle = life.turns?.isIdle !== false && journal.state.seq === journal.cache.state.seq
      hooks.onActivity?.(isIdle)
      if (!isIdle) return
      this.#idle?.resolve()
      this.#idle = undefined
    }
    life.onCommit = (events, state) => {
      if (hooks.onProgress && events.some((event) => outcomeOf(event) || isTurnEnd(event))) hooks.onProgress()
      this.#committed(events, state)
    }
    void life.closed.promise.then(({ error }) => {
      for (const end of this.#ends.values()) end.reject(error ?? this.#closedError())
      this.#idle?.reject(error ?? this.#closedError())
    })
  }

  get view() {
    const view = (this.#view ??= createView(this.#life.session.journal.cache.state))
    return {
      get: () => view.get(),
      getSnapshot: () => view.getSnapshot(),
      subscribe: view.subscribe.bind(view),
      select: view.select.bind(view),
    }
  }

  get actor() {
    const { actor } = this.#life
    return { getSnapshot: () => actor.getSnapshot(), subscribe: actor.subscribe.bind(actor) }
  }

  get closed() {
    return this.#life.closed.promise.then(({ error }) => (error ? { error } : {}))
  }

  #committed(events: readonly SessionEvent[], state: SessionState) {
    for (const event of events) {
      if (!isTurnEnd(event)) continue
      this.#ends.get(event.turnId)?.resolve(event)
      this.#ends.delete(event.turnId)
    }
    const view = this.#view
    try {
      // An append carries the context of the step that caused it, and a subscriber is no part of that step.
      if (view) caller.run(undefined, () => view.send({ type: 'committed', state }))
    } catch (error) {
      // A subscriber's fault is its own, and not the session's.
      const message = `A subscriber to the view of session ${this.id} threw: ${messageOf(error)}`
      this.#store.warn('callback_threw', message, { cause: error, sessionId: this.id })
    }
    this.#life.onActivity?.()
  }

  get #store() {
    return this.#life.session.rig.store
  }

  #closedError() {
    return new SessionError('session_closed', `Session ${this.id} was shut down here. Resume it to carry on.`)
  }

  /** Throws why the session is not live, or else returns its resources. */
  #checkLive() {
    const { isLive, session, actor } = this.#life
    if (isLive) return session
    const reason = actor.getSnapshot().context.ending?.error as Error | undefined
    throw session.journal.failure ?? reason ?? this.#closedError()
  }

  #endOf(turnId: string): Promise<TurnEnd> {
    const end = this.#ends.get(turnId) ?? deferred()
    this.#ends.set(turnId, end)
    return end.promise
  }

  /** Answers and the like go through the mailbox even here, so that they meet those of other processes. */
  get #byMailbox() {
    return (this.#handle ??= createHandle(this.#store, this.id, { owner: this.#life }))
  }

  async #take(given: unknown, options?: SendOptions): Promise<{ turnId: string; end: Promise<TurnEnd> }> {
    const { inbox } = this.#life
    checkSendOptions(options)
    const key = options?.key
    const input = copyValue(given, 'input')
    const turnId = turnIdFor(key)
    const take = () => {
      checkQueue(this.#checkLive().journal.state)
      const end = this.#endOf(turnId)
      inbox?.record({ type: 'input', turnId, key, input })
      return { turnId, end }
    }
    this.#checkLive()
    if (!inbox || (key === undefined && !inbox.isBusy)) return take()
    return inbox.inOrder(async () => {
      this.#checkLive()
      // Waiting begins before looking, because the turn may end in between.
      const end = this.#endOf(turnId)
      const sent = key !== undefined && (await inbox.find(turnId))
      if (sent === true) return { turnId, end }
      if (sent) this.#ends.get(turnId)?.resolve(sent)
      this.#ends.delete(turnId)
      return sent ? { turnId, end } : take()
    })
  }

  async submit(input: unknown, options?: SendOptions): Promise<Submission<unknown>> {
    const { turnId, end } = await this.#take(input, options)
    await this.#life.session.journal.durable()
    return { turnId, result: handled(end.then(outputOf)) }
  }

  async send(input: unknown, options?: SendOptions): Promise<unknown> {
    checkOutsideTurn(this.#store, this.id, 'send')
    const { end } = await this.#take(input, options)
    return outputOf(await end)
  }

  answer(askId: string, value: unknown): Promise<void> {
    return this.#byMailbox.answer(askId, value)
  }

  tell(name: string, value: unknown, options?: SendOptions): Promise<void> {
    return this.#byMailbox.tell(name, value, options)
  }

  async interrupt(given?: string): Promise<void> {
    checkTurnId(given)
    const { isLive, inbox, session } = this.#life
    if (!isLive) return this.#byMailbox.interrupt(given)
    if (inbox?.isBusy) await inbox.inOrder(async () => {})
    const turnId = given ?? currentTurn(session.journal.state)?.turnId
    if (!turnId || !isUnfinished(session.journal.state, turnId)) return
    this.#checkLive()
    const end = this.#endOf(turnId)
    inbox?.record({ type: 'interrupt', turnId })
    // A turn that interrupts itself cannot wait for its own end.
    await (callerIn(this.#store, this.id) ? session.journal.durable() : end)
  }

  async idle(): Promise<void> {
    checkOutsideTurn(this.#store, this.id, 'idle')
    this.#checkLive()
    const { promise } = (this.#idle ??= deferred())
    this.#life.onActivity?.()
    await promise
  }

  async checkpointWorkspace(): Promise<string> {
    const { files, journal } = this.#checkLive()
    if (!files) throw noWorkspace(this.id)
    if (callerIn(this.#store, this.id) === 'step')
      throw new UsageError('inside_step', 'checkpointWorkspace would wait for the step that called it.')
    const ref = await files.lock.hold(async () => {
      this.#checkLive()
      journal.recordAll(await files.changes('manual'))
      rememberCapture(this.#store, files.folder.captured, 'asked')
      return files.folder.captured.ref
    })
    await journal.durable()
    return ref
  }

  /** Runs a restore or a rewind between turns. */
  #betweenTurns<T>(work: () => Promise<T>): Promise<T> {
    const { journal, files } = this.#checkLive()
    checkCanRestore(journal.state, files?.straggler !== undefined)
    return (this.#life.turns as Turns).between(work)
  }

  async restoreWorkspace(ref: string, options: RestoreOptions = {}) {
    checkOptions('restoreWorkspace', options, RESTORE_OPTIONS)
    const session = this.#checkLive()
    if (!session.files) throw noWorkspace(this.id)
    return this.#betweenTurns(() => restoreRef(session, ref, options))
  }

  async rewind(seq: number, options: RestoreOptions = {}) {
    checkOptions('rewind', options, RESTORE_OPTIONS)
    return this.#betweenTurns(() => rewind(this.#checkLive(), seq, options))
  }

  #pausedTurn() {
    const { turn } = this.#checkLive().journal.state
    if (turn?.paused) return turn
    throw new SessionError(
      'turn_not_paused',
      `Session ${this.id} has no paused turn. Only a fork from inside a turn has.`,
    )
  }

  async advance(): Promise<SessionState> {
    const { turns, session } = this.#life
    this.#pausedTurn()
    return (this.#advances ??= new Lock()).hold(async () => {
      await this.idle()
      turns?.run?.advance()
      await this.idle()
      return session.journal.cache.state
    })
  }

  async proceed(): Promise<unknown> {
    const { journal } = this.#checkLive()
    // A turn whose every step was recorded ends by itself, which may be before this call.
    if (journal.state.turn?.paused || !this.#pausedEnd)
      journal.record({ type: 'turn.paused', turnId: this.#pausedTurn().turnId, paused: false })
    return outputOf(await (this.#pausedEnd as Promise<TurnEnd>))
  }

  /** For a supervisor that is about to shut it down: begins no more turns, and waits so long for the open one. */
  async finishTurn(ms: number): Promise<void> {
    const { isLive, turns, session } = this.#life
    const { turn } = session.journal.state
    turns?.beginNoMore()
    if (isLive && turn && !turn.paused) await settlesWithin(this.#endOf(turn.turnId), ms)
  }

  async shutdown(options: ShutdownOptions = {}): Promise<void> {
    const { grace, discard } = checkOptions('shutdown', options, { grace: is.duration, discard: is.boolean })
    const life = this.#life
    const wasLive = life.isLive
    life.send({ type: 'shutdown', grace, discard })
    // Only the shutdown that does the work reports what went wrong in it.
    this.#shutdown ??= life.closed.promise.then(({ faults: [cause] }) => {
      if (!wasLive || cause === undefined) return
      throw new SessionError('session_suspended', `Session ${this.id} did not shut down cleanly: ${messageOf(cause)}`, {
        cause,
      })
    })
    await (wasLive ? this.#shutdown : this.#shutdown.catch(ignore))
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.shutdown()
  }
}
