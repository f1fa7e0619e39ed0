import { Cancellation, type Deferred, deferred, never, settlesWithin } from '../../async/waiting.js'
import { hasKind, SessionError, StepError, TurnError } from '../../errors.js'
import type { OpenTurn } from '../../events/state.js'
import { storeError } from '../../events/stored-error.js'
import type { TurnRecord } from '../../events/timeline.js'
import type { Fact } from '../../events/types.js'
import { copyValue } from '../../events/value.js'
import { nextWorkAt } from '../../machines/reconcile.js'
import type { SessionResources } from '../session/resources.js'
import { SETTLE_TIME } from './attempt.js'
import type { Child } from './children.js'
import { TurnMemory } from './memory.js'
import { type Operation, Replayer } from './replayer.js'
import { type Masker, maskerFor } from './secrets.js'
import { countdownTo } from './waits.js'

export const interrupted = (turnId: string) => new TurnError('interrupted', `Turn ${turnId} was interrupted.`)

/** One run of a turn's code under one owner. The turn statechart calls its methods, and `notify` answers it. */
export class TurnRun {
  readonly turnId: string
  readonly replayer: Replayer
  readonly memory: TurnMemory
  /** Cancelled when the turn is abandoned, or ends with calls open. */
  readonly cancellation = new Cancellation()
  /** The attempts that have started and have no outcome yet. */
  readonly attempts = new Set<Promise<unknown>>()
  /** The child sessions that it has started and has no result from. */
  readonly children = new Set<Child>()
  /** By name, how to start each service that this turn was given by replay, and that is not running again yet. */
  readonly replayedServices = new Map<string, () => Promise<unknown>>()
  /** Once true, nothing more may be recorded: the turn is left as a crash would leave it. */
  isAbandoned = false
  /** Emits outside steps that the journal already has. */
  emitsToSkip: number
  private result: { output: unknown } | { error: unknown } | undefined
  private code: Promise<void> | undefined
  private over: Deferred | undefined
  private ownMasker: Masker | undefined
  /** In a paused turn: the steps that wait to be let through, and those that have been. */
  private readonly held = new Map<Operation, () => void>()
  private readonly advanced = new WeakSet<Operation>()

  constructor(
    readonly session: SessionResources,
    readonly turn: OpenTurn,
    earlier: TurnRecord | undefined,
    private readonly isDraining: () => boolean,
    private readonly notify: (type: 'caughtUp' | 'returned' | 'stepsFinished' | 'closed') => void,
  ) {
    const { id, memory } = session.journal.state
    this.turnId = turn.turnId
    this.memory = new TurnMemory(memory)
    this.emitsToSkip = earlier?.emits ?? 0
    this.replayer = new Replayer(`turn ${turn.turnId} of session ${id}`, earlier?.steps ?? [], {
      caughtUp: () => notify('caughtUp'),
      mismatched: (error) => (this.isInterrupted ? this.fail(error) : session.stop(error)),
      failed: (error) => session.suspend(error),
    })
  }

  get masker(): Masker {
    return (this.ownMasker ??= maskerFor(this.session.rig))
  }

  /** Resolves once this owner has ended the turn, or let go of it. */
  get ended(): Promise<void> {
    return this.isAbandoned ? Promise.resolve() : (this.over ??= deferred()).promise
  }

  private stopRecording() {
    this.isAbandoned = true
    this.over?.resolve()
  }

  private get isInterrupted(): boolean {
    return this.session.journal.state.turn?.interrupted === true
  }

  /** Whether nothing will happen until a deadline, an answer or an advance. */
  get isWaiting(): boolean {
    if (this.result || this.isInterrupted || !this.replayer.isCaughtUp) return false
    const isMoving = (operation: Operation) =>
      operation.reason || (operation.call.kind === 'step' && !this.held.has(operation))
    for (const operation of this.replayer.open.values()) if (isMoving(operation)) return false
    return this.replayer.open.size > 0 && !this.isOverdue
  }

  /** A deadline has passed and its timer is about to fire. Put to sleep now, the session would wake only to sleep again. */
  private get isOverdue(): boolean {
    const due = nextWorkAt(this.session.journal.state, true)
    return due !== undefined && countdownTo(this, due)() <= 0
  }

  start(code: () => unknown): void {
    const run = async () => copyValue(await code(), "turn's output")
    this.code = run().then(
      (output) => this.returned({ output }, 'returns'),
      (thrown: unknown) => {
        const { message } = storeError(thrown, this.masker.text)
        // Another turn's interrupt or crash loop, such as a child's, must not pass for this one's.
        const isOthers = hasKind(thrown, 'interrupted', 'crash_loop')
        const error = isOthers ? new TurnError('turn_failed', message, { cause: thrown }) : thrown
        this.returned({ error }, `throws ${JSON.stringify(message)}`)
      },
    )
  }

  private returned(result: NonNullable<TurnRun['result']>, how: string) {
    if (this.result || this.isAbandoned || !this.replayer.matchesJournal(how)) return
    this.result = result
    this.notify('returned')
  }

  /** Fails the turn in a way that its code cannot catch. */
  fail(error: unknown): void {
    this.result ??= { error }
    this.notify('returned')
  }

  /** Undefined if an attempt may start now. Otherwise, a promise of when. */
  permit(operation: Operation): Promise<void> | undefined {
    if (this.isDraining()) return never()
    if (!this.session.journal.state.turn?.paused || this.advanced.has(operation)) return undefined
    const { promise, resolve } = deferred()
    this.held.set(operation, resolve)
    operation.onCancel(() => this.held.delete(operation))
    this.notify('caughtUp')
    return promise
  }

  /** The steps that are still to run may rely on them. */
  async restartServices(): Promise<void> {
    for (const [name, start] of this.replayedServices) {
      await start()
      this.replayedServices.delete(name)
    }
  }

  /** Lets the next step of a paused turn run, or all of them once it is no longer paused. */
  advance(): void {
    for (const [operation, proceed] of this.held) {
      if (this.isDraining()) return
      this.held.delete(operation)
      this.advanced.add(operation)
      proceed()
      if (this.session.journal.state.turn?.paused) return
    }
  }

  async drain(grace: number): Promise<void> {
    const releases = Array.from(this.children, (child) => child.release(grace))
    await Promise.allSettled([...this.attempts, ...releases])
    // The last outcome may be all that the code needed to return.
    await new Promise(setImmediate)
    this.notify('stepsFinished')
  }

  /** Leaves the turn open, as a crash would. Resolves when its steps have stopped, or been waited for long enough. */
  async abandon(): Promise<void> {
    const { id } = this.session.journal.state
    const reason = new SessionError('session_closed', `This process has let go of session ${id}.`)
    this.stopRecording()
    this.replayer.mute()
    this.replayer.cancelAll(reason)
    this.cancellation.cancel(reason)
    const releases = Array.from(this.children, (child) => child.release(0))
    await Promise.allSettled([...this.replayer.performing, ...releases])
  }

  /** Gives every open call an outcome, then records the turn's end with its files and memory. */
  async close(): Promise<void> {
    const { replayer, session, turnId } = this
    if (this.result) replayer.mute()
    if (!this.result || replayer.open.size > 0) {
      const reason = this.isInterrupted ? interrupted(turnId) : new StepError('cancelled', 'Its turn ended first.')
      replayer.cancelAll(reason)
      this.cancellation.cancel(reason)
      replayer.goLive()
      await Promise.allSettled(replayer.performing)
    }
    // Interrupted code gets a moment to see it, and to remember what it must.
    if (!this.result && this.code) await settlesWithin(this.code, SETTLE_TIME)
    replayer.mute()
    if (this.children.size > 0) {
      // If what ended this turn were lost in a crash, the next owner would still need the children.
      await session.journal.durable()
      await Promise.all(Array.from(this.children, (child) => child.interrupt()))
    }

    const { files, journal } = session
    const end = (checkpoint: Fact[]) => {
      const ending = this.ending()
      if (!this.isAbandoned) journal.record(...this.unfinished(ending), ...checkpoint, ending)
    }
    if (!files || files.straggler || !(files.mayHaveDrifted || files.hasUnscannedStep)) end([])
    else await files.lock.hold(async () => end(await files.changes(files.services > 0 ? 'found' : 'turn', { turnId })))
    if (this.isAbandoned) return
    this.stopRecording()
    this.notify('closed')
  }

  /** What the journal still has open fails for the same reason as its turn: an interrupt, or a crash loop. */
  private unfinished(ending: Fact): Fact[] {
    const { turnId } = this
    const { turn, asks } = this.session.journal.state
    if (!turn || turn.steps.length + turn.sleeps.length + asks.length === 0) return []
    const error = ending.type === 'turn.failed' ? ending.error : storeError(interrupted(turnId))
    return [
      ...turn.steps.map(({ stepId, name }): Fact => ({ type: 'step.failed', turnId, stepId, name, error })),
      ...turn.sleeps.map(({ stepId }): Fact => ({ type: 'sleep.ended', turnId, stepId, error })),
      ...asks.map(({ stepId, askId }): Fact => ({ type: 'ask.closed', turnId, stepId, askId, error })),
    ]
  }

  private ending(): Fact {
    const { turnId } = this
    const memory = this.memory.change
    const result = this.isInterrupted || !this.result ? { error: interrupted(turnId) } : this.result
    return 'output' in result
      ? { type: 'turn.completed', turnId, output: result.output, memory }
      : { type: 'turn.failed', turnId, error: storeError(result.error, this.masker.text), memory }
  }
}
