import { Cancellation, countdownOf, never, settlesWithin, whenDue } from '../../async/waiting.js'
import { StepError } from '../../errors.js'
import { stepKey } from '../../events/state.js'
import { copyValue } from '../../events/value.js'
import { checkOptions } from '../../options.js'
import { sharedGetters } from '../getters.js'
import type { ProcessOptions, StepContext, StepOptions } from '../loop.js'
import type { SessionFiles } from '../session/files.js'
import { checkCommand, copyOf, PROCESS_OPTIONS, runProcess } from './exec.js'
import type { TurnRun } from './run.js'
import { runAs } from './stray-errors.js'

/** How long code that was told to stop is waited for. */
export const SETTLE_TIME = 5000

export interface StepSpec extends StepOptions {
  readonly name: string
  readonly fn: (step: StepContext, attempt: Attempt) => unknown
  /** For a step that only waits for others, and so cannot be why its process died. */
  readonly isBystander?: boolean
}

const withSignal = sharedGetters<Cancellation, Pick<StepContext, 'signal'>>({ signal: ({ signal }) => signal })

export type Result = { value: unknown } | { error: unknown; isUnstorable?: boolean }

/** One run of a step's function. */
export class Attempt extends Cancellation {
  isOver = false
  isVoid = false
  /** Set by Belay's own steps whose value names a snapshot. */
  keeps: string | undefined
  /** Ends it as if its function had thrown. Set by `perform`. */
  fail!: (error: unknown) => void
  private readonly processes: Promise<unknown>[] = []

  constructor(
    readonly run: TurnRun,
    readonly stepId: number,
    readonly number: number,
  ) {
    super()
  }

  emit(name: string, data: unknown): void {
    const { run, stepId, number: attempt } = this
    if (this.isOver || run.isAbandoned) return
    run.session.journal.recordProgress({ type: 'turn.emitted', turnId: run.turnId, stepId, attempt, name, data })
  }

  /** For Belay's own steps: records no outcome, since `trouble`, or the session's leaving, is not the loop's business. */
  void(trouble?: unknown): void {
    this.isVoid = true
    if (trouble) this.run.session.suspend(trouble)
  }

  /** Resolves when the function has settled, or when it has been cancelled and waited for long enough. */
  async perform({ name, fn, timeout }: StepSpec, files: SessionFiles | undefined): Promise<Result> {
    const timedOut = () => this.cancel(new StepError('step_timeout', `Step "${name}" took longer than ${timeout} ms.`))
    const callOff = timeout === undefined ? undefined : whenDue(countdownOf(timeout), timedOut)
    const running = new Promise<Result>((resolve) => {
      this.fail = (error) => resolve({ error })
      void this.call(name, fn).then(resolve)
    })
    const result = await this.until(running)
    callOff?.()
    const { reason } = this
    if (!result && files && !(await settlesWithin(running, SETTLE_TIME))) {
      files.straggler = running.then(() => {
        files.straggler = undefined
        files.mayHaveDrifted = true
      })
    }
    if (this.processes.length > 0) {
      this.cancel(new StepError('cancelled', `Step "${name}" ended without waiting for this process.`))
      await Promise.allSettled(this.processes)
    }
    this.isOver = true
    return result ?? { error: reason }
  }

  private async call(name: string, fn: StepSpec['fn']): Promise<Result> {
    let value: unknown
    try {
      if (this.reason) throw this.reason
      const { run } = this
      if (run.replayedServices.size > 0) await run.restartServices()
      const call = () => runAs({ session: run.session, run, attempt: this }, () => fn(this.context(), this))
      const { telemetry } = run.session
      value = await (telemetry ? telemetry.inStep(this.stepId, call) : call())
    } catch (error) {
      return { error }
    }
    try {
      return { value: copyValue(value, `result of step "${name}"`) }
    } catch (error) {
      return { error, isUnstorable: true }
    }
  }

  private context(): StepContext {
    const { run, stepId, number: attempt } = this
    const key = stepKey(run.session.journal.state, { turnId: run.turnId, stepId })
    const context = { attempt, key, exec: this.exec.bind(this), flush: () => this.flush() }
    return withSignal(this, context)
  }

  /** A store that fails is not the step's to hear of: the session stops, and cancels it. */
  private async flush(): Promise<void> {
    await this.until(this.run.session.journal.durable().catch(never))
    if (this.reason) throw this.reason
  }

  private async exec(command: string, args: readonly string[] = [], options: ProcessOptions = {}) {
    const { run, stepId } = this
    const { turnId, session } = run
    if (this.reason || this.isOver) throw this.reason ?? new StepError('cancelled', 'This step has ended.')
    checkCommand(command, args)
    checkOptions("A step's exec", options, PROCESS_OPTIONS)
    const running = runProcess(
      {
        copy: copyOf(session),
        cancellation: this,
        masker: run.masker,
        spawned: (leader) =>
          run.isAbandoned || session.journal.record({ type: 'step.spawned', turnId, stepId, leader }),
        emit: (name, data) => this.emit(name, data),
        durable: () => session.journal.durable(),
      },
      command,
      args,
      options,
    )
    this.processes.push(running)
    return running
  }
}
