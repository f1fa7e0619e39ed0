import { type Actor, createActor, fromPromise } from 'xstate'
import { hasKind, LifecycleError, messageOf, SessionError, SessionOptionError } from '../../errors.js'
import { currentTurn, type SessionState } from '../../events/state.js'
import { storeError } from '../../events/stored-error.js'
import type { EarlyPhase, Phase, SessionEvent } from '../../events/types.js'
import { type Ending, sessionMachine } from '../../machines/session.js'
import type { Opener, RigOptions } from '../parts.js'
import { maskerFor } from '../turn/secrets.js'
import { SETTLE_TIME } from '../turn/step.js'
import { Turns } from '../turn/turns.js'
import { Cancellation, deferred, handled, ignore, settlesWithin } from '../waiting.js'
import { Inbox } from './inbox.js'
import { Tenure } from './tenure.js'

export const DEFAULT_GRACE = 30_000

/** What a first start and a resume each do in the states that they both walk. */
export interface Opening {
  readonly isResume: boolean
  readonly mayHaveMail: boolean
  /** When the session had work to do, as this owner found it. */
  readonly dueAt?: number
  resolveOptions(signal: AbortSignal): Promise<void>
  allocate(): Promise<void>
  materialize(signal: AbortSignal): Promise<void>
  checkpoint(signal: AbortSignal, entered: Readonly<Record<EarlyPhase, number>>): Promise<void>
}

// Providing a chart is costly, so it is done once, and each actor finds its own effects here.
const hosts = new WeakMap<object, Lifecycle>()
const effect = (work: (host: Lifecycle) => Promise<void>) =>
  fromPromise<void, void>(({ system }) => {
    const host = hosts.get(system) as Lifecycle
    // XState drops the result of an effect that it has left, so unwinding waits here for what it may still acquire.
    return (host.effect = work(host))
  })

const machine = sessionMachine.provide({
  actors: {
    resolveOptions: effect(({ opening, start }) => opening.resolveOptions(start.signal)),
    allocate: effect(({ opening }) => opening.allocate()),
    materialize: effect(({ opening, start }) => opening.materialize(start.signal)),
    checkpoint: effect(({ opening, start, entered }) => opening.checkpoint(start.signal, entered)),
    startLoop: effect((host) => host.startLoop()),
    unwind: fromPromise(({ system, input }) => (hosts.get(system) as Lifecycle).unwind(input as Ending)),
  },
  actions: { journalPhase: ({ system, context }) => hosts.get(system)?.enter(context.phase) },
})

const FAILURES: Partial<Record<Phase, [kind: LifecycleError['kind'], doing: string]>> = {
  allocating: ['allocation_failed', 'allocate the session'],
  materializing: ['materialize_failed', "write the session's files"],
  checkpointing: ['checkpoint_failed', "commit the session's checkpoint"],
  startingLoop: ['loop_failed', 'start the loop'],
}

/** Supplies the session statechart with its effects, for one start or resume of one session. */
export class Lifecycle {
  readonly actor: Actor<typeof machine>
  readonly tenure: Tenure
  readonly opening: Opening
  readonly start = new Cancellation()
  readonly entered = { resolvingOptions: Date.now(), allocating: 0, materializing: 0, checkpointing: 0 }
  /** Resolves in `live`. Rejects, once all has been given back, if the session never gets there. */
  readonly live = deferred()
  /** `faults` are the releases that failed. */
  readonly closed = deferred<{ error?: Error; faults: unknown[] }>()
  effect: Promise<void> | undefined
  turns: Turns | undefined
  inbox: Inbox | undefined
  onCommit: ((events: readonly SessionEvent[], state: SessionState) => void) | undefined
  onActivity: (() => void) | undefined
  private outcome: { error?: Error; faults: unknown[] } = { faults: [] }

  constructor(
    rig: RigOptions,
    opener: Opener,
    makeOpening: (tenure: Tenure) => Opening,
    private readonly isPassive = false,
  ) {
    this.tenure = new Tenure(rig, opener, {
      recorded: (events) => {
        for (const event of events) {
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
    this.opening = makeOpening(this.tenure)
    this.actor = createActor(machine, { input: { isResume: this.opening.isResume }, inspect: rig.inspect })
    hosts.set(this.actor.system, this)
  }

  /** Walks the states up to `live`. The signals cancel only that. */
  async open(signals: readonly AbortSignal[]): Promise<void> {
    const { actor, tenure } = this
    const abort = () => this.end({ error: signals.find(({ aborted }) => aborted)?.reason, isAbort: true })
    const forgetStore = tenure.rig.store.onClose(() => {
      this.end(this.isLive ? { grace: 0 } : { error: new Error('The store was closed.'), isAbort: true })
      return this.closed.promise
    })
    const finish = () => {
      const { ending } = actor.getSnapshot().context
      if (ending?.during === 'resolvingOptions') this.outcome.error = this.errorOf(ending)
      forgetStore()
      this.live.reject(this.outcome.error)
      this.closed.resolve(this.outcome)
    }
    actor.subscribe({
      complete: finish,
      // An actor that crashes skips its own unwinding.
      error: (error) => void this.unwind({ during: actor.getSnapshot().context.phase, error }).then(finish),
    })
    for (const signal of signals) signal.addEventListener('abort', abort)
    try {
      actor.start()
      if (signals.some(({ aborted }) => aborted)) abort()
      await this.live.promise
    } finally {
      for (const signal of signals) signal.removeEventListener('abort', abort)
    }
  }

  get isLive(): boolean {
    return this.actor.getSnapshot().value === 'live'
  }

  end(ending: Omit<Ending, 'during'>): void {
    const { status, value } = this.actor.getSnapshot()
    if (ending.isAbort && value === 'live') return
    if (value !== 'live')
      this.start.cancel(new LifecycleError('aborted', 'The start was cancelled.', { cause: ending.error }))
    if (status === 'active') this.actor.send({ type: 'end', ...ending })
    // Trouble during a shutdown ends its grace.
    if (value !== 'unwinding' || ending.isAbort || (!ending.error && ending.grace !== 0)) return
    this.outcome.error ??= ending.error as Error | undefined
    void this.turns?.stop()
  }

  enter(state: Phase): void {
    const { journal, hasClaimed } = this.tenure
    if (state in this.entered) this.entered[state as EarlyPhase] = Date.now()
    if (hasClaimed && !journal.isLost && journal.state.state !== state)
      journal.record({ type: 'session.entered', state })
    if (state !== 'live') return
    this.live.resolve()
    if (this.isPassive) return
    // Whoever resumes a session gets to interrupt its open turn before that is replayed.
    if (currentTurn(journal.state)) setImmediate(() => this.turns?.start())
    else this.turns?.start()
  }

  async startLoop(): Promise<void> {
    const { tenure, start } = this
    const { journal, rig } = tenure
    const resources = !this.isPassive && (rig.loop.start || rig.loop.stop) ? await this.startResources() : undefined
    const turns = new Turns(tenure, resources, () => this.onActivity?.())
    if (!this.isPassive) await turns.recall()
    this.turns = turns
    if (!this.isPassive) this.inbox = new Inbox(tenure)
    if (this.opening.mayHaveMail) await this.inbox?.read()
    if (start.reason) return
    journal.record({ type: 'session.entered', state: 'live' })
    await journal.durable()
  }

  private async startResources(): Promise<unknown> {
    const { tenure, start } = this
    const { journal, files, rig } = tenure
    const { id, labels } = journal.state
    if (rig.loop.start) await journal.durable()
    if (start.reason) throw start.reason
    const starting = handled(
      (async () => rig.loop.start?.({ id, root: files?.workspace.root, labels, signal: start.signal }))(),
    )
    tenure.hold(async () => {
      // Resources that come after an abort are freed too, but a start that hangs cannot hold up the rest.
      const stopping = starting.then((resources) => rig.loop.stop?.(resources), ignore)
      if (await settlesWithin(starting, SETTLE_TIME)) await stopping
      else stopping.catch(ignore)
    })
    const resources = await start.until(starting)
    if (start.reason) throw start.reason
    return resources
  }

  async unwind(ending: Ending): Promise<void> {
    const { tenure, outcome } = this
    const isFailedStart = !this.opening.isResume && ending.during !== 'live'
    outcome.error = this.errorOf(ending)
    this.start.cancel(outcome.error ?? new Error('The session is shutting down.'))
    await this.effect?.catch(ignore)
    this.inbox?.close()
    await this.turns?.stop(outcome.error ? undefined : (ending.grace ?? DEFAULT_GRACE))
    // Whether the session exists, and is still ours, decides what may be done to its files.
    if (tenure.hasClaimed) await tenure.journal.durable().catch(ignore)
    outcome.faults = await tenure.releaseAll({ ...ending, isFailedStart })

    const wakeAt = isFailedStart ? undefined : this.turns && !this.isPassive ? this.turns.wakeAt : this.opening.dueAt
    const noteFault = (fault: unknown) => outcome.faults.push(fault)
    if (tenure.hasClaimed && !tenure.journal.isLost) {
      const reason = outcome.error ?? outcome.faults[0]
      const error = reason ? storeError(reason, maskerFor(tenure.rig).text) : undefined
      const state = isFailedStart ? 'failed' : 'stopped'
      tenure.journal.record({ type: 'session.entered', state, error, files: tenure.filesLeft, wakeAt })
      await tenure.journal.durable().catch(noteFault)
    }
    await tenure.leave(wakeAt).catch(noteFault)
  }

  /** The error that callers are given for an ending. */
  private errorOf({ during, error: cause, isAbort }: Ending): Error | undefined {
    if (isAbort) return new LifecycleError('aborted', 'The start of the session was aborted.', { cause })
    if (during === 'live' || during === 'resolvingOptions' || cause instanceof SessionOptionError) return cause as Error
    const isJournal = cause instanceof SessionError && cause === this.tenure.journal?.failure
    if (
      this.opening.isResume &&
      (hasKind(cause, 'session_busy', 'root_busy')
        ? during === 'allocating'
        : isJournal && cause.kind === 'session_lost')
    ) {
      return new SessionError('session_busy', messageOf(cause), { cause })
    }
    const phase = !isJournal
      ? during
      : cause.kind === 'session_exists' || during === 'allocating'
        ? 'allocating'
        : 'checkpointing'
    const [kind, doing] = FAILURES[phase] ?? ['loop_failed', 'go on']
    return new LifecycleError(kind, `Could not ${doing}: ${messageOf(cause)}`, { cause })
  }
}
