import { type Actor, createActor } from 'xstate'
import { Cancellation, deferred, handled, ignore, settlesWithin } from '../../async/waiting.js'
import { registerVersion } from '../../coordination/versions.js'
import { hasKind, isOutage, LifecycleError } from '../../errors.js'
import { currentTurn, type SessionState } from '../../events/state.js'
import { storeError } from '../../events/stored-error.js'
import type { EarlyPhase, Phase, SessionEvent } from '../../events/types.js'
import { type Effect, type Ending, type SessionChartEvent, sessionMachine } from '../../machines/session.js'
import { Hosts } from '../hosts.js'
import type { StartContext } from '../loop.js'
import type { Opener, RigOptions } from '../rig.js'
import { SETTLE_TIME } from '../turn/attempt.js'
import { maskerFor, recentMaskerFor } from '../turn/secrets.js'
import { runAs } from '../turn/stray-errors.js'
import { Turns } from '../turn/turns.js'
import { errorOf } from './failures.js'
import { Inbox } from './inbox.js'
import { SessionResources } from './resources.js'

/** What a first start and a resume each do in the states that they both walk. */
export interface Opening {
  readonly isResume: boolean
  readonly mayHaveMail: boolean
  /** When the session had work to do, as this owner found it. */
  readonly dueAt?: number
  resolveOptions(start: Cancellation): Promise<void>
  allocate(start: Cancellation): Promise<void>
  materialize(start: Cancellation): Promise<void>
  checkpoint(start: Cancellation, entered: Readonly<Record<EarlyPhase, number>>): Promise<void>
  /** Runs beside the append that makes the session live, so that the two can share an fsync. */
  tidy?(): Promise<void>
}

const hosts = new Hosts<Lifecycle>()
const machine = sessionMachine.provide({
  actions: {
    perform: (args, { state, effect }) => hosts.of(args).perform(state, effect, args.context.ending),
    cancelStart: (args) => hosts.of(args).cancelStart('error' in args.event ? args.event.error : undefined),
    cutOffSteps: (args) => hosts.of(args).cutOffSteps(args.event.type === 'fail' ? args.event.error : undefined),
  },
})

/** Supplies the session statechart with its effects, for one start or resume of one session. */
export class Lifecycle {
  readonly actor: Actor<typeof machine>
  readonly session: SessionResources
  /** `faults` are the releases that failed. */
  readonly closed = deferred<{ error?: Error; faults: unknown[] }>()
  turns: Turns | undefined
  inbox: Inbox | undefined
  onCommit: ((events: readonly SessionEvent[], state: SessionState) => void) | undefined
  onActivity: (() => void) | undefined
  private readonly opening: Opening
  private readonly start = new Cancellation()
  private readonly entered = { resolvingOptions: 0, allocating: 0, materializing: 0, checkpointing: 0 }
  private readonly live = deferred()
  private readonly outcome: { error?: Error; faults: unknown[] } = { faults: [] }
  private effect: Promise<void> | undefined

  constructor(
    rig: RigOptions,
    opener: Opener,
    makeOpening: (session: SessionResources) => Opening,
    private readonly role: { isPassive?: boolean; isOwed?: boolean },
  ) {
    this.session = new SessionResources(rig, opener, {
      recorded: (events) => {
        for (const event of events) {
          this.session.telemetry?.recorded(event)
          this.turns?.recorded(event)
          this.inbox?.recorded(event)
        }
      },
      committed: (events, state, ms) => {
        this.session.telemetry?.took('appends', ms)
        for (const event of events) this.inbox?.committed(event)
        this.onCommit?.(events, state)
      },
      failed: (error) => this.send({ type: 'fail', ...this.trouble(error) }),
    })
    this.opening = makeOpening(this.session)
    const input = { isResume: this.opening.isResume, isOwed: !!role.isOwed, hasClaimed: () => this.hasClaimed }
    this.actor = createActor(machine, { input, inspect: rig.inspect })
    hosts.set(this.actor, this)
  }

  get isLive(): boolean {
    return this.isIn('live')
  }

  private isIn(state: Phase): boolean {
    const { value, status } = this.actor.getSnapshot()
    return value === state && status === 'active'
  }

  /** Resolves in `live`, or rejects once all has been given back. The signals cancel only that much. */
  async open(signals: readonly AbortSignal[]): Promise<void> {
    const { actor, session } = this
    const abort = () => this.send({ type: 'abort', ...this.trouble(signals.find(({ aborted }) => aborted)?.reason) })
    const forgetStore = session.rig.store.onClose(() => {
      this.send({ type: 'storeClosing', error: new Error('The store was closed.'), isStoreAway: true })
      return this.closed.promise
    })
    const finish = () => {
      const { ending } = actor.getSnapshot().context
      if (ending?.during === 'resolvingOptions') this.outcome.error = errorOf(ending, this.opening.isResume, false)
      forgetStore()
      this.trace(undefined)
      this.live.reject(this.outcome.error)
      this.closed.resolve(this.outcome)
    }
    // An actor that crashes skips its own unwinding.
    const unwindAnyway = (error: unknown) => {
      const during = actor.getSnapshot().value as Phase
      const isFailedStart = !this.opening.isResume && !session.journal?.state.hasBeenLive
      void this.unwind({ during, error, isFailedStart }).then(finish)
    }
    actor.subscribe({ complete: finish, error: unwindAnyway })
    for (const signal of signals) signal.addEventListener('abort', abort)
    try {
      actor.start()
      if (signals.some(({ aborted }) => aborted)) abort()
      await this.live.promise
    } finally {
      for (const signal of signals) signal.removeEventListener('abort', abort)
    }
  }

  send(event: SessionChartEvent): void {
    if (this.actor.getSnapshot().status === 'active') this.actor.send(event)
  }

  private trouble(error: unknown) {
    return { error, isStoreAway: this.session.rig.store.isClosing() || isOutage(error) }
  }

  private get hasClaimed(): boolean {
    return !!this.session.ownership?.hasClaimed
  }

  cancelStart(cause: unknown): void {
    this.start.cancel(new LifecycleError('aborted', 'The start ended.', { cause }))
  }

  cutOffSteps(error: unknown): void {
    this.outcome.error ??= error as Error | undefined
    void this.turns?.stop()
  }

  /** Journals the state that has been entered, does its work, and tells the chart how that went. */
  perform(state: Phase, effect: Effect, ending: Ending | undefined): void {
    const { journal } = this.session
    this.trace(state, ending?.error)
    if (state in this.entered) this.entered[state as EarlyPhase] = Date.now()
    if (this.hasClaimed && !journal.isLost && journal.state.state !== state)
      journal.record({ type: 'session.entered', state })

    if (effect === 'serve') return this.serve()
    const done = () => this.isIn(state) && this.actor.send({ type: 'done' })
    if (effect === 'unwind') {
      void this.unwind(ending as Ending).then(done)
      return
    }
    this.effect = effect === 'startLoop' ? this.startLoop() : this.opening[effect](this.start, this.entered)
    this.effect.then(done, (error: unknown) => this.isIn(state) && this.send({ type: 'fail', ...this.trouble(error) }))
  }

  private trace(state: Phase | undefined, error?: unknown) {
    const { telemetry, journal, rig } = this.session
    telemetry?.enter(state, journal?.state.id, error ? storeError(error, maskerFor(rig).text) : undefined)
  }

  private async startLoop() {
    const { session, start } = this
    const { isPassive } = this.role
    const { journal, rig } = session
    if (rig.loop.version !== undefined) await rig.store.retry(() => registerVersion(rig.store, rig.loop))
    const resources = !isPassive && (rig.loop.start || rig.loop.stop) ? await this.startResources() : undefined
    const turns = new Turns(session, resources, () => {
      this.inbox?.late.release()
      this.onActivity?.()
    })
    if (!isPassive && journal.state.turn) await turns.recall()
    this.turns = turns
    if (!isPassive) this.inbox = new Inbox(session, () => turns.isIdle)
    if (this.opening.mayHaveMail) await this.inbox?.read()
    if (start.reason) return
    // Journaled before the chart moves, so that a live actor is always a durably live session.
    journal.record({ type: 'session.entered', state: 'live' })
    await Promise.all([journal.durable(), this.opening.tidy?.()])
  }

  private async startResources(): Promise<unknown> {
    const { session, start } = this
    const { journal, files, rig } = session
    const { id, labels } = journal.state
    if (rig.loop.start) await journal.durable()
    if (start.reason) throw start.reason
    const context: StartContext = {
      id,
      root: files?.workspace.root,
      labels: { ...labels },
      signal: start.signal,
      store: rig.store,
      service: (...given) => session.services.start(...given),
      mask: (text) => recentMaskerFor(rig).text(text),
    }
    const starting = handled(runAs({ session }, async () => rig.loop.start?.(context)))
    session.onRelease(async () => {
      // Resources that come after an abort are freed too, but a start that hangs cannot hold up the rest.
      const stop = (resources: unknown) => runAs({ session }, () => rig.loop.stop?.(resources))
      const stopping = handled(starting.then(stop, ignore))
      if (await settlesWithin(starting, SETTLE_TIME)) await stopping
    })
    const resources = await start.until(starting)
    if (start.reason) throw start.reason
    return resources
  }

  private serve() {
    this.live.resolve()
    if (this.role.isPassive) return
    // Whoever resumes a session gets to interrupt its open turn before that is replayed.
    if (currentTurn(this.session.journal.state)) setImmediate(() => this.turns?.start())
    else this.turns?.start()
  }

  /** When the next owner will have work. An owner who ran no turns leaves that as it was found. */
  private get wakeAt(): number | undefined {
    return this.turns && !this.role.isPassive ? this.turns.wakeAt : this.opening.dueAt
  }

  /** Never rejects. */
  private async unwind(ending: Ending): Promise<void> {
    const { session, outcome, opening } = this
    outcome.error = errorOf(ending, opening.isResume, ending.error === session.journal?.failure)
    // The effect that was left may still acquire something.
    await this.effect?.catch(ignore)
    this.inbox?.close()
    await this.turns?.stop(outcome.error ? undefined : ending.grace)
    await session.services.close()
    // Whether the session exists, and is still ours, decides what may be done to its files.
    if (this.hasClaimed) await session.journal.durable().catch(ignore)
    const hasFailed = ending.isFailedStart || session.journal?.failure?.kind === 'session_exists'
    outcome.faults = await session.releaseAll({ ...ending, isFailedStart: hasFailed })

    const wakeAt = hasFailed ? undefined : this.wakeAt
    const noteFault = (fault: unknown) => outcome.faults.push(fault)
    if (this.hasClaimed && !session.journal.isLost) {
      const reason = outcome.error ?? outcome.faults[0]
      const error = reason ? storeError(reason, maskerFor(session.rig).text) : undefined
      const state = hasFailed ? 'failed' : 'stopped'
      session.journal.record({ type: 'session.entered', state, error, files: session.filesLeft, wakeAt })
      await session.journal.durable().catch(noteFault)
    }
    // Trouble may have been only the first sign of a takeover or a removal, after which there is nothing to resume.
    if (hasKind(outcome.error, 'session_suspended') && session.journal.isLost) outcome.error = session.journal.failure
    await session.ownership?.release(wakeAt).catch(noteFault)
  }
}
