import { AsyncLocalStorage } from 'node:async_hooks'
import { StepError, StepOutcomeUnknownError, TurnError, UsageError } from '../../errors.js'
import { storeError } from '../../events/stored-error.js'
import type { Fact } from '../../events/types.js'
import { copyValue } from '../../events/value.js'
import type { RetryOptions, StepContext, StepOptions } from '../loop.js'
import type { SessionParts } from '../parts.js'
import type { SessionFiles } from '../session/files.js'
import { at, Cancellation, checkDuration, never, settlesWithin } from '../waiting.js'
import { checkProcess, runProcess } from './exec.js'
import type { Masker } from './secrets.js'
import type { Operation } from './sequencer.js'

const MAX_CRASHES = 5
/** How long code that was told to stop is waited for. */
export const SETTLE_TIME = 5000

/** What a step needs from the turn that it is in. */
export interface StepHost {
  readonly session: SessionParts
  readonly turnId: string
  readonly masker: Masker
  /** Once true, nothing more may be recorded: the turn is left as a crash would leave it. */
  readonly isAbandoned: boolean
  /** Cancelled when the turn is abandoned, or ends with calls open. */
  readonly cancellation: Cancellation
  /** The attempts that have started and have no outcome yet. */
  readonly attempts: Set<Promise<unknown>>
  /** Undefined if an attempt may start now. Otherwise, a promise of when. */
  permit(operation: Operation): Promise<void> | undefined
  /** Fails the turn in a way that its code cannot catch. */
  fail(error: TurnError): void
}

export interface StepSpec extends StepOptions {
  readonly name: string
  readonly fn: (step: StepContext, attempt: Attempt) => unknown
  /** For a step that only waits for others, and so cannot be why its process died. */
  readonly isBystander?: boolean
}

/** The attempt whose function the calling code runs in. */
export const currentAttempt = new AsyncLocalStorage<Attempt | undefined>()

type Result = { value: unknown } | { error: unknown; isFinal?: boolean }

/** One run of a step's function. */
export class Attempt extends Cancellation {
  isOver = false
  /** Set by Belay's own steps when they end for a reason that is not the loop's business. Nothing is recorded. */
  isVoid = false
  private readonly processes: Promise<unknown>[] = []

  constructor(
    readonly host: StepHost,
    readonly stepId: number,
    readonly number: number,
  ) {
    super()
  }

  emit(name: string, data: unknown): void {
    const { host, stepId, number: attempt } = this
    if (this.isOver || host.isAbandoned) return
    host.session.journal.recordProgress({ type: 'turn.emitted', turnId: host.turnId, stepId, attempt, name, data })
  }

  /** Resolves when the function has settled, or when it has been cancelled and waited for long enough. */
  async run({ name, fn, timeout }: StepSpec, files: SessionFiles | undefined): Promise<Result> {
    const timedOut = () => this.cancel(new StepError('step_timeout', `Step "${name}" took longer than ${timeout} ms.`))
    const callOff = timeout === undefined ? undefined : at(Date.now() + timeout, timedOut)
    const running = this.call(name, fn)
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
      const run = () => currentAttempt.run(this, fn, this.context(), this)
      const { telemetry } = this.host.session
      value = await (telemetry ? telemetry.inStep(this.stepId, run) : run())
    } catch (error) {
      return { error }
    }
    try {
      return { value: copyValue(value, `result of step "${name}"`) }
    } catch (error) {
      return { error, isFinal: true }
    }
  }

  private context(): StepContext {
    const { host, stepId } = this
    const { turnId, session } = host
    const signalOf = () => this.signal
    return {
      get signal() {
        return signalOf()
      },
      attempt: this.number,
      key: `${session.journal.state.id}.${turnId}.${stepId}`,
      exec: async (command, args = [], options = {}) => {
        if (this.reason || this.isOver) throw this.reason ?? new StepError('cancelled', 'This step has ended.')
        checkProcess(command, args, options)
        const running = runProcess(
          {
            workspace: session.files?.workspace,
            cancellation: this,
            masker: host.masker,
            spawned: (leader) =>
              host.isAbandoned || session.journal.record({ type: 'step.spawned', turnId, stepId, leader }),
            output: (stream, text) => this.emit(stream, text),
            durable: () => session.journal.durable(),
          },
          command,
          args,
          options,
        )
        this.processes.push(running)
        return running
      },
    }
  }
}

const retryOf = ({ retry = 0 }: StepOptions): RetryOptions =>
  typeof retry === 'number' ? { attempts: retry + 1 } : { ...retry }

export function checkStep(spec: StepSpec): void {
  const { attempts, delay, maxDelay } = retryOf(spec)
  const refuse = (what: string) => new UsageError('invalid_argument', `Step "${spec.name}" needs ${what}.`)
  if (typeof spec.fn !== 'function') throw refuse('a function')
  if (!(attempts >= 1)) throw refuse('a number of retries, or { attempts } of 1 or more, as its retry')
  if (spec.files && !Array.isArray(spec.files)) throw refuse('false or a list of paths as its files')
  checkDuration('timeout', spec.timeout)
  checkDuration('delay', delay)
  checkDuration('maxDelay', maxDelay)
}

/** When to try again after this many failures, if at all. */
function retryTime(spec: StepSpec, failures: number, error: unknown): number | undefined {
  const { attempts, delay = 200, maxDelay = 30_000, when } = retryOf(spec)
  if (failures >= attempts) return undefined
  try {
    const verdict = when?.(error) ?? true
    if (verdict === false) return undefined
    return Date.now() + Math.ceil(verdict === true ? Math.min(delay * 2 ** (failures - 1), maxDelay) : verdict || 0)
  } catch {
    return undefined
  }
}

/** Takes a step from wherever earlier owners left it to its recorded outcome. */
export async function performStep(host: StepHost, operation: Operation, spec: StepSpec): Promise<void> {
  const { turnId, session } = host
  const { journal } = session
  const { stepId, earlier } = operation
  const { name } = spec
  const paths = spec.files || undefined
  const files = spec.files === false || paths?.length === 0 ? undefined : session.files
  const failed = (error: unknown, retryAt?: number): Fact => ({
    type: 'step.failed',
    turnId,
    stepId,
    name,
    error: storeError(error, host.masker.text),
    retryAt,
  })

  const past = earlier?.attempts.map(({ status }) => status) ?? []
  const count = (status: string) => past.filter((other) => other === status).length
  if (spec.once && past.length > 0 && past.at(-1) !== 'failed' && !operation.reason) {
    const message = `Step "${name}" was cut off, so it may or may not have had its effect. Find out before repeating it.`
    return journal.record(failed(new StepOutcomeUnknownError('step_outcome_unknown', message)))
  }
  if (count('crashed') >= MAX_CRASHES && !spec.isBystander && !operation.reason) {
    return host.fail(
      new TurnError('crash_loop', `The process died ${MAX_CRASHES} times in step "${name}". Fix that step.`),
    )
  }

  let failures = count('failed')
  let retryAt = past.at(-1) === 'failed' ? earlier?.until : undefined

  /** Resolves to whether there is to be another attempt. */
  async function attempt(number: number): Promise<boolean> {
    if (files) files.isMidStep = true
    if (session.files) session.files.hasUnscannedStep = true
    journal.record({ type: 'step.started', turnId, stepId, name, attempt: number, input: spec.input })
    await journal.durable()

    const run = new Attempt(host, stepId, number)
    const forget = operation.onCancel((reason) => run.cancel(reason))
    const result = await run.run(spec, files)
    forget()
    if (host.isAbandoned || run.isVoid) return false
    const facts = files ? await files.changes('step', { turnId, stepId }, paths) : []
    if (host.isAbandoned) return false

    if ('value' in result) facts.push({ type: 'step.completed', turnId, stepId, name, value: result.value })
    // A `once` step that timed out may still be having its effect.
    const mayRetry =
      'error' in result && !result.isFinal && !operation.reason && !(spec.once && result.error === run.reason)
    retryAt = mayRetry ? retryTime(spec, ++failures, result.error) : undefined
    if ('error' in result) facts.push(failed(result.error, retryAt))
    if (files) files.isMidStep = false
    journal.record(...facts)
    return retryAt !== undefined
  }

  // Held across retries too, so that the order in which steps see the files is the order of their calls.
  const place = files?.lock.request()
  try {
    if (place) await operation.until(place.granted)
    for (let number = past.length + 1; ; number++) {
      if (retryAt !== undefined) await operation.untilTime(retryAt)
      if (files?.straggler) await operation.until(files.straggler)
      if (files?.mayHaveDrifted && !operation.reason) {
        const found = await files.changes('found', { turnId }, paths)
        if (!host.isAbandoned) journal.record(...found)
      }
      const permit = host.permit(operation)
      if (permit) await operation.until(permit)
      if (host.isAbandoned) return
      if (operation.reason) return journal.record(failed(operation.reason))

      const running = attempt(number)
      host.attempts.add(running)
      if (!(await running.finally(() => host.attempts.delete(running)))) return
    }
  } catch (error) {
    // The files hold edits that have no outcome, so the next step must not get them before the turn is let go.
    session.suspend(error)
    await host.cancellation.until(never())
  } finally {
    if (place && files?.straggler) void files.straggler.then(place.release)
    else place?.release()
  }
}
