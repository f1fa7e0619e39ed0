import { ignore, whenDue } from '../../async/waiting.js'
import { deadlinesOf } from '../../coordination/deadlines.js'
import { StepError } from '../../errors.js'
import { storeError } from '../../events/stored-error.js'
import type { AskOptions } from '../loop.js'
import type { Operation } from './replayer.js'
import type { TurnRun } from './run.js'

// Deadlines are journaled as times, not durations, so that they hold across owners.

function deadlineOf({ session }: TurnRun, { earlier }: Operation, ms = Infinity): number | undefined {
  if (earlier) return earlier.until
  return ms === Infinity ? undefined : deadlinesOf(session.rig.store).in(session.journal.state.id, ms)
}

export const countdownTo = ({ session }: TurnRun, until: number) =>
  deadlinesOf(session.rig.store).countdown(session.journal.state.id, until)

export async function performSleep(run: TurnRun, operation: Operation, ms: number): Promise<void> {
  const { turnId, session } = run
  const { stepId } = operation
  const until = deadlineOf(run, operation, ms) ?? Number.MAX_SAFE_INTEGER
  if (!operation.earlier) session.journal.record({ type: 'sleep.started', turnId, stepId, until })
  await operation.untilDue(countdownTo(run, until))
  const sleeps = session.journal.state.turn?.sleeps ?? []
  if (run.isAbandoned || !sleeps.some((sleep) => sleep.stepId === stepId)) return
  const { reason } = operation
  if (reason) return session.journal.record({ type: 'sleep.ended', turnId, stepId, error: storeError(reason) })
  // Timers that are overdue, as after a resume, fire in any order. Sleeps must end in the order of their deadlines.
  // After the clock was set back, a later sleep can have the earlier deadline, and yet not be due.
  const isDue = (sleep: { until: number }) => sleep.until <= until && countdownTo(run, sleep.until)() <= 0
  const due = sleeps.filter((sleep) => sleep.stepId === stepId || isDue(sleep)).sort((a, b) => a.until - b.until)
  session.journal.recordAll(due.map((sleep) => ({ type: 'sleep.ended', turnId, stepId: sleep.stepId })))
}

/** Opens a question. Whoever answers records the answer; this closes it if it is cancelled or too late. */
export async function performAsk(
  run: TurnRun,
  operation: Operation,
  data: unknown,
  options: AskOptions,
): Promise<void> {
  const { turnId, session } = run
  const { journal } = session
  const { stepId, call } = operation
  const askId = `${turnId}-${stepId}`
  const until = deadlineOf(run, operation, options.timeout)
  const fresh = options.fresh ? true : undefined
  if (!operation.earlier)
    journal.record({ type: 'ask.opened', turnId, stepId, askId, name: call.name, data, until, fresh })

  const timedOut = () => operation.cancel(new StepError('ask_timeout', `Nobody answered "${call.name}" in time.`))
  const callOff = until === undefined ? undefined : whenDue(countdownTo(run, until), timedOut)
  await operation.until(operation.result.promise.catch(ignore))
  callOff?.()
  if (run.isAbandoned || !journal.state.asks.some((ask) => ask.askId === askId)) return
  journal.record({ type: 'ask.closed', turnId, stepId, askId, error: storeError(operation.reason) })
}
