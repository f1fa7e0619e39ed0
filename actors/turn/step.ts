import { never } from '../../async/waiting.js'
import { deadlinesOf } from '../../coordination/deadlines.js'
import { StepOutcomeUnknownError, TurnError } from '../../errors.js'
import { reviveError, storeError } from '../../events/stored-error.js'
import type { Fact } from '../../events/types.js'
import { copyValue } from '../../events/value.js'
import { nextAttempt, retryDelay } from '../../machines/attempts.js'
import { checkName } from '../checks.js'
import type { RetryOptions, StepOptions } from '../loop.js'
import { Attempt, type Result, type StepSpec } from './attempt.js'
import type { Operation } from './replayer.js'
import type { TurnRun } from './run.js'
import { recentMaskerFor } from './secrets.js'
import { Trial } from './trials.js'
import { countdownTo } from './waits.js'

const retryOf = ({ retry = 0 }: StepOptions): RetryOptions =>
  typeof retry === 'number' ? { attempts: retry + 1 } : { ...retry }

/** Gives a step its place in the turn, and resolves to its outcome, whether that is replayed or performed. */
export function callStep<T>(run: TurnRun, given: StepSpec): Promise<T> {
  checkName('A step', given.name)
  const spec = { ...given, name: recentMaskerFor(run.session.rig).text(given.name) }
  if (given.input !== undefined) spec.input = run.masker.value(copyValue(given.input, `input of step "${given.name}"`))
  if (given.files) spec.files = run.session.files?.resolve(given.files)
  const call = { kind: 'step', name: spec.name } as const
  return run.replayer.call(call, given.signal, (operation) => performStep(run, operation, spec))
}

/** What a step's `retry.when` says of an error. */
function askWhen({ session, masker }: TurnRun, spec: StepSpec, error: unknown): boolean | number {
  try {
    return retryOf(spec).when?.(error) ?? true
  } catch (thrown) {
    const cause = reviveError(storeError(thrown, masker.text))
    const message = `The retry.when of step "${spec.name}" threw, so the step is not tried again: ${cause.message}`
    session.rig.store.warn('callback_threw', message, { cause, sessionId: session.journal.state.id })
    return false
  }
}

/** Takes a step from wherever earlier owners left it to its recorded outcome. */
async function performStep(run: TurnRun, operation: Operation, spec: StepSpec): Promise<void> {
  const { turnId, session } = run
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
    error: storeError(error, run.masker.text),
    retryAt,
  })

  const rules = { once: spec.once, isBystander: spec.isBystander, ...retryOf(spec) }
  const next = nextAttempt(rules, earlier)
  if (next.do !== 'run') {
    if (operation.reason) return journal.record(failed(operation.reason))
    if (next.do === 'failTurn')
      return run.fail(
        new TurnError('crash_loop', `The process died ${next.crashes} times in step "${name}". Fix that step.`),
      )
    const doubt = `Step "${name}" was cut off, so it may or may not have had its effect. Find out before repeating it.`
    return journal.record(failed(new StepOutcomeUnknownError('step_outcome_unknown', doubt)))
  }
  let { failures, notBefore: retryAt } = next
  let trial: Trial | undefined

  /** A step that overlaps others takes the files' lock only to look at them. Any other holds it throughout. */
  const withFiles = <T>(work: () => Promise<T>) => (files && spec.overlaps ? files.lock.hold(work) : work())

  /** Resolves to whether there is to be another attempt. */
  async function attempt(number: number): Promise<boolean> {
    files?.stepStarted(stepId)
    if (session.files) session.files.hasUnscannedStep = true
    journal.record({ type: 'step.started', turnId, stepId, name, attempt: number, input: spec.input })
    if (trial) await trial.begin(number)
    await journal.durable()

    const current = new Attempt(run, stepId, number)
    const forget = operation.onCancel((reason) => current.cancel(reason))
    const result = await current.perform(spec, files)
    forget()
    return !run.isAbandoned && !current.isVoid && withFiles(() => recordOutcome(current, result))
  }

  async function recordOutcome(current: Attempt, result: Result): Promise<boolean> {
    const facts = files ? await files.changes('step', { turnId, stepId }, paths) : []
    if (run.isAbandoned) return false

    if ('value' in result) {
      retryAt = undefined
      const { keeps } = current
      const capture = keeps === journal.state.ref ? journal.state.capture : undefined
      facts.push({ type: 'step.completed', turnId, stepId, name, value: result.value, keeps, capture })
    } else {
      const { error, isUnstorable } = result
      const ownFailure = isUnstorable ? 'unstorable' : current.reason && error === current.reason ? 'timeout' : 'thrown'
      const wait = retryDelay(rules, operation.reason ? 'cancelled' : ownFailure, ++failures, () =>
        askWhen(run, spec, error),
      )
      retryAt = wait === undefined ? undefined : deadlinesOf(session.rig.store).in(journal.state.id, wait)
      facts.push(failed(result.error, retryAt))
    }
    files?.stepEnded(stepId)
    journal.record(...facts)
    return retryAt !== undefined
  }

  // A step that is held in a paused turn must not keep the files from others meanwhile.
  const hold = run.permit(operation)
  if (hold) await operation.until(hold)
  if (hold && files) files.mayHaveDrifted = true

  // Held across retries too, so that the order in which steps see the files is the order of their calls.
  const place = spec.overlaps ? undefined : files?.lock.request()
  try {
    if (place) await operation.until(place.granted)
    if (next.undecided !== undefined) await (trial = new Trial(run, operation)).awaitTurn(next.undecided)
    for (let { number } = next; ; number++) {
      if (retryAt !== undefined) await operation.untilDue(countdownTo(run, retryAt))
      if (files?.straggler) await operation.until(files.straggler)
      if (files?.mayHaveDrifted && !operation.reason) {
        // A person's edits anywhere must not be taken for the turn's, or a rewind would undo them.
        const scope = files.strategy.isExclusive ? undefined : paths
        await withFiles(async () => {
          // What changes while another step is running may be its doing.
          const found = files.isMidStep ? [] : await files.changes('found', { turnId }, scope)
          if (!run.isAbandoned) journal.record(...found)
        })
      }
      const permit = run.permit(operation)
      if (permit) await operation.until(permit)
      if (run.isAbandoned) return
      if (operation.reason) return journal.record(failed(operation.reason))

      const running = attempt(number)
      run.attempts.add(running)
      if (!(await running.finally(() => run.attempts.delete(running)))) return
    }
  } catch (error) {
    // The files hold edits that have no outcome, so the next step must not get them before the turn is let go.
    session.suspend(error)
    await run.cancellation.until(never())
  } finally {
    trial?.end()
    if (place && files?.straggler) void files.straggler.then(place.release)
    else place?.release()
  }
}
