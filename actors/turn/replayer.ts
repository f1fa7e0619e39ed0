import { afterMicrotasks, Cancellation, deferred, ignore, never } from '../../async/waiting.js'
import { SessionError, StepError, UsageError } from '../../errors.js'
import { reviveError, type StoredError } from '../../events/stored-error.js'
import type { StepRecord } from '../../events/timeline.js'
import { copyValue } from '../../events/value.js'
import { isSameName } from './secrets.js'

const MAX_OPEN_STEPS = 10_000
/** How long replay waits for code to ask for the next recorded step. Code that keeps the rules asks at once. */
const REPLAY_STALL = 5000

type Outcome = { stepId: number; value?: unknown; error?: StoredError }
type Call = Pick<StepRecord, 'kind' | 'name'>

/** A step, sleep or question that a turn's code has called for and has not been handed the outcome of. */
export class Operation extends Cancellation {
  readonly result = deferred<unknown>()

  constructor(
    readonly stepId: number,
    readonly call: Call,
    /** What earlier owners recorded of it. */
    readonly earlier: StepRecord | undefined,
    /** Does it for real, and records the outcome. */
    readonly perform: (operation: Operation) => Promise<void>,
  ) {
    super()
  }
}

export interface ReplayerListener {
  /** Every outcome so far has been handed to the code, and the code has reacted. */
  caughtUp(): void
  mismatched(error: SessionError): void
  failed(error: unknown): void
}

const describe = ({ kind, name }: Call) => (kind === 'sleep' ? 'a sleep' : `${kind} ${JSON.stringify(name)}`)

/**
 * Makes a turn's code see the same thing each time that it runs. Calls are numbered, and outcomes are handed over
 * in the journal's order, each only when the code has finished reacting to the one before: live and on replay alike.
 */
export class Replayer {
  readonly open = new Map<number, Operation>()
  /** The operations being performed. */
  readonly performing = new Set<Promise<void>>()
  private readonly recorded: Map<number, StepRecord>
  private readonly ended = new Set<number>()
  private outcomes: Outcome[] = []
  private handedOver = 0
  private calls = 0
  isLive = false
  private isMuted = false
  private isPumping = false
  private refusal: Error | undefined
  private stall: NodeJS.Timeout | undefined

  constructor(
    private readonly where: string,
    steps: readonly StepRecord[],
    private readonly listener: ReplayerListener,
  ) {
    this.recorded = new Map(steps.map((step) => [step.stepId, step]))
    const ended = steps.filter(({ endSeq }) => endSeq).sort((a, b) => (a.endSeq ?? 0) - (b.endSeq ?? 0))
    for (const outcome of ended) this.deliver(outcome)
  }

  /** Whether the code has been handed every outcome there is, and has reacted. */
  get isCaughtUp(): boolean {
    return this.isLive && !this.isPumping && this.outcomes.length === 0
  }

  call<T>(call: Call, signal: AbortSignal | undefined, perform: Operation['perform']): Promise<T> {
    if (this.isMuted) return never()
    if (this.refusal) return this.refuse(this.refusal)
    if (this.open.size >= MAX_OPEN_STEPS) {
      throw new UsageError('limit_exceeded', `A turn can wait for ${MAX_OPEN_STEPS} steps at once. Run them in groups.`)
    }
    const stepId = ++this.calls
    const earlier = this.recorded.get(stepId)
    if (earlier && (earlier.kind !== call.kind || !isSameName(earlier.name, call.name))) {
      this.mismatch(earlier, `asks for ${describe(call)}`)
      return never()
    }
    this.recorded.delete(stepId)
    const operation = new Operation(stepId, call, earlier, perform)
    this.open.set(stepId, operation)
    if (signal) cancelWith(signal, operation)
    if (this.isLive) this.perform(operation)
    if (this.outcomes.length > 0) this.pump()
    return operation.result.promise as Promise<T>
  }

  /** Takes an outcome that has its place in the journal. */
  deliver(outcome: Outcome): void {
    this.ended.add(outcome.stepId)
    this.outcomes.push(outcome)
    this.pump()
  }

  hasEnded({ stepId }: Operation): boolean {
    return this.ended.has(stepId) || !this.open.has(stepId)
  }

  /** Starts what was called for during replay and has no outcome, and from now on every call at once. */
  goLive(): void {
    if (this.isLive) return
    this.isLive = true
    for (const operation of Array.from(this.open.values())) this.perform(operation)
  }

  /** Cancels all that is open, and refuses further calls. */
  cancelAll(reason: Error): void {
    this.refusal ??= reason
    for (const operation of this.open.values()) operation.cancel(reason)
  }

  /** From now on the code hears nothing, as if its process had died. */
  mute(): void {
    this.isMuted = true
    clearTimeout(this.stall)
  }

  /** For when the code has ended: reports a mismatch if the journal has more. */
  matchesJournal(how: string): boolean {
    const [missed] = this.recorded.values()
    if (missed) this.mismatch(missed, how)
    return !missed
  }

  pump(): void {
    if (this.isPumping) return
    this.isPumping = true
    afterMicrotasks(this.handOver)
  }

  private readonly handOver = () => {
    this.isPumping = false
    clearTimeout(this.stall)
    if (this.isMuted) return
    const outcome = this.outcomes[this.handedOver]
    if (!outcome) return this.listener.caughtUp()
    const operation = this.open.get(outcome.stepId)
    if (!operation) {
      this.stall = setTimeout(() => this.matchesJournal('waits for something else'), REPLAY_STALL)
      return
    }
    if (++this.handedOver === this.outcomes.length) [this.outcomes, this.handedOver] = [[], 0]
    this.open.delete(outcome.stepId)
    this.ended.delete(outcome.stepId)
    if (outcome.error) operation.result.reject(reviveError(outcome.error))
    else operation.result.resolve(copyValue(outcome.value))
    this.pump()
  }

  private perform(operation: Operation) {
    if (this.hasEnded(operation)) return
    const performing: Promise<void> = operation
      .perform(operation)
      .catch((error: unknown) => this.listener.failed(error))
      .then(() => void this.performing.delete(performing))
    this.performing.add(performing)
  }

  private refuse(reason: Error): Promise<never> {
    const { promise, reject } = deferred<never>()
    // Not at once, or code that retries on any error would never let the event loop turn.
    setImmediate(() => this.isMuted || reject(reason))
    return promise
  }

  private mismatch(recorded: StepRecord, how: string) {
    this.mute()
    const { stepId, seq } = recorded
    const sides = `As call ${stepId} the journal has ${describe(recorded)} (seq ${seq}), but the code ${how}.`
    const advice = 'Resume it with the code that began the turn, or interrupt the turn.'
    this.listener.mismatched(
      new SessionError('replay_mismatch', `The code no longer matches ${this.where}. ${sides} ${advice}`),
    )
  }
}

function cancelWith(signal: AbortSignal, operation: Operation) {
  const cancel = () =>
    operation.cancel(
      new StepError('cancelled', `Its signal cancelled ${describe(operation.call)}.`, { cause: signal.reason }),
    )
  if (signal.aborted) return cancel()
  signal.addEventListener('abort', cancel, { once: true })
  void operation.result.promise.catch(ignore).then(() => signal.removeEventListener('abort', cancel))
}
