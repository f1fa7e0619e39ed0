import { type Actor, createActor } from 'xstate'
import { Cancellation, deferred, handled, ignore, settlesWithin } from '../../async/waiting.js'
import { registerVersion } from '../../coordination/versions.js'
import { hasKind, isOutage, LifecycleError } from '../../errors.js'
import { currentTurn, type SessionState } from '../../events/state.js'
import { storeError } from '../../events/stored-error.js'
import type { EarlyPhase, Phase, SessionEvent } from '../../events/types.js'
import { withRetry } from '../../journal/patience.js'
import { type Effect, type Ending, isFailedStart, sessionMachine } from '../../machines/session.js'
import { Hosts } from '../hosts.js'
import type { Opener, RigOptions } from '../parts.js'
import { SETTLE_TIME } from '../turn/attempt.js'
import { maskerFor } from '../turn/secrets.js'
import { runAs } from '../turn/stray-errors.js'
import { Turns } from '../turn/turns.js'
import { errorOf } from './failures.js'
import { Inbox } from './inbox.js'
import { Ownership } from './ownership.js'

export const DEFAULT_GRACE = 30_000

/** What a first start and a resume each do in the states that they both walk. */
export interface Opening {
  readonly isResume: boolean
  readonly mayHaveMail: boolean
  /** When the session had work to do, as this owner found it. */
  readonly dueAt?: number
  resolveOptions(start: Cancellation): Promise<void>
  allocate(): Promise<void>
  materialize(start: Cancellation): Promise<void>
  checkpoint(start: Cancellation, entered: Readonly<Record<EarlyPhase, number>>): Promise<void>
}

const hosts = new Hosts<Lifecycle>()
const machine = sessionMachine.provide({
  actions: {
    perform: (args, { state, effect }) => hosts.of(args).perform(state, effect, args.context.ending),
  },
})

/** Supplies the session statechart with its effects, for one start or resume of one session. */
export class Lifecycle {
  readonly actor: Actor<typeof machine>
  readonly ownership: Ownership
  /** `faults` are the releases that failed. */
  readonly closed = deferred<{ error?: Error; faults: unknown[] }>()
  state: Phase = 'resolvingOptions'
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
    makeOpening: (ownership: Ownership) => Opening,
    private readonly role: { isPassive?: boolean; isOwed?: boolean },
  ) {
    this.ownership = new Ownership(rig, opener, {
      recorded: (events) => {
        for (const event of events) {
          this.ownership.telemetry?.recorded(event)
          this.turns?.recorded(event)
          this.inbox?.recorded(event)
        }
      },
      committed: (events, state) => {
        for (const event of events) this.inbox?.committed(event)
        this.onCommit?.(events, state)
      },
      failed: (error) => this.end({ error }),
    })
    this.opening = makeOpening(this.ownership)
    this.actor = createActor(machine, { input: { isResume: this.opening.isResume }, inspect: rig.inspect })
    hosts.set(this.actor, this)
  }

  get isLive(): boolean {
    return this.state === 'live'
  }

  /** Resolves in `live`, or rejects once all has been given back. The signals cancel only that much. */
  async open(signals: readonly AbortSignal[]): Promise<void> {
    const { actor, ownership } = this
    const abort = () => this.end({ error: signals.find(({ aborted }) => aborted)?.reason, isAbort: true })
    const forgetStore = ownership.rig.store.onClose(() => {
      const hasStarted = this.isLive || this.state === 'unwinding'
      this.end(hasStarted ? { grace: 0 } : { error: new Error('The store was closed.'), isAbort: true })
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
      const during = this.state
      this.state = 'unwinding'
      void this.unwind({ during, error }).then(finish)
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

  end(ending: Omit<Ending, 'during'>): void {
    if (ending.isAbort && (this.isLive || this.state === 'unwinding')) return
    if (this.state === 'unwinding') {
      // Trouble during a shutdown ends its grace.
      this.outcome.error ??= ending.error as Error | undefined
      if (ending.error || ending.grace === 0) void this.turns?.stop()
      return
    }
    if (!this.isLive) this.start.cancel(new LifecycleError('aborted', 'The start ended.', { cause: ending.error }))
    const { hasClaimed, rig } = this.ownership
    const isHandOver = this.role.isOwed && hasClaimed && (rig.store.isClosing() || isOutage(ending.error))
    if (this.actor.getSnapshot().status === 'active') this.actor.send({ type: 'end', ...ending, isHandOver })
  }

  /** Journals the state that has been entered, does its work, and tells the chart how that went. */
  perform(state: Phase, effect: Effect, ending: Ending | undefined): void {
    const { journal, hasClaimed } = this.ownership
    this.trace(state, ending?.error)
    this.state = state
    if (state in this.entered) this.entered[state as EarlyPhase] = Date.now()
    if (hasClaimed && !journal.isLost && journal.state.state !== state)
      journal.record({ type: 'session.entered', state })

    if (effect === 'serve') return this.serve()
    const done = () => this.state === state && this.actor.send({ type: 'done' })
    if (effect === 'unwind') {
      void this.unwind(ending as Ending).then(done)
      return
    }
    const { start, entered, opening, ownership } = this
    this.effect =
      effect === 'startLoop'
        ? this.startLoop()
        : ownership.rig.store.retryEach(() => opening[effect](start, entered), start)
    this.effect.then(done, (error: unknown) => this.state === state && this.end({ error }))
  }

  private trace(state: Phase | undefined, error?: unknown) {
    const { telemetry, journal, rig } = this.ownership
    telemetry?.enter(state, journal?.state.id, error ? storeError(error, maskerFor(rig).text) : undefined)
  }

  private async startLoop() {
    const { ownership, start } = this
    const { isPassive } = this.role
    const { journal, rig } = ownership
    if (rig.loop.version !== undefined) await withRetry(rig.store, () => registerVersion(rig.store, rig.loop))
    const resources = !isPassive && (rig.loop.start || rig.loop.stop) ? await this.startResources() : undefined
    const turns = new Turns(ownership, resources, () => {
      this.inbox?.late.release()
      this.onActivity?.()
    })
    if (!isPassive && journal.state.turn) await turns.recall()
    this.turns = turns
    if (!isPassive) this.inbox = new Inbox(ownership, () => turns.isIdle)
    if (this.opening.mayHaveMail) await this.inbox?.read()
    if (start.reason) return
    // Journaled before the chart moves, so that a live actor is always a durably live session.
    journal.record({ type: 'session.entered', state: 'live' })
    await journal.durable()
  }

  private async startResources(): Promise<unknown> {
    const { ownership, start } = this
    const { journal, files, rig } = ownership
    const { id, labels } = journal.state
    if (rig.loop.start) await journal.durable()
    if (start.reason) throw start.reason
    const context = { id, root: files?.workspace.root, labels: { ...labels }, signal: start.signal }
    const starting = handled(runAs({ session: ownership }, async () => rig.loop.start?.(context)))
    ownership.hold(async () => {
      // Resources that come after an abort are freed too, but a start that hangs cannot hold up the rest.
      const stop = (resources: unknown) => runAs({ session: ownership }, () => rig.loop.stop?.(resources))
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
    if (currentTurn(this.ownership.journal.state)) setImmediate(() => this.turns?.start())
    else this.turns?.start()
  }

  /** When the next owner will have work. An owner who ran no turns leaves that as it was found. */
  private get wakeAt(): number | undefined {
    return this.turns && !this.role.isPassive ? this.turns.wakeAt : this.opening.dueAt
  }

  /** Never rejects. */
  private async unwind(ending: Ending): Promise<void> {
    const { ownership, outcome, opening } = this
    outcome.error = errorOf(ending, opening.isResume, ending.error === ownership.journal?.failure)
    // The effect that was left may still acquire something.
    await this.effect?.catch(ignore)
    this.inbox?.close()
    await this.turns?.stop(outcome.error ? undefined : (ending.grace ?? DEFAULT_GRACE))
    // Whether the session exists, and is still ours, decides what may be done to its files.
    if (ownership.hasClaimed) await ownership.journal.durable().catch(ignore)
    const hasFailed = isFailedStart(opening.isResume, ending) || ownership.journal?.failure?.kind === 'session_exists'
    outcome.faults = await ownership.releaseAll({ ...ending, isFailedStart: hasFailed })

    const wakeAt = hasFailed ? undefined : this.wakeAt
    const noteFault = (fault: unknown) => outcome.faults.push(fault)
    if (ownership.hasClaimed && !ownership.journal.isLost) {
      const reason = outcome.error ?? outcome.faults[0]
      const error = reason ? storeError(reason, maskerFor(ownership.rig).text) : undefined
      const state = hasFailed ? 'failed' : 'stopped'
      ownership.journal.record({ type: 'session.entered', state, error, files: ownership.filesLeft, wakeAt })
      await ownership.journal.durable().catch(noteFault)
    }
    // Trouble may have been only the first sign of a takeover or a removal, after which there is nothing to resume.
    if (hasKind(outcome.error, 'session_suspended') && ownership.journal.isLost)
      outcome.error = ownership.journal.failure
    await ownership.leave(wakeAt).catch(noteFault)
  }
}
