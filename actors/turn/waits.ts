import { StepError } from '../../errors.js'
import { storeError } from '../../events/stored-error.js'
import type { AskOptions } from '../loop.js'
import { at, ignore } from '../waiting.js'
import type { StepHost } from './host.js'
import type { Operation } from './sequencer.js'

// Deadlines are journaled as times, not durations, so that they hold across owners.

function deadlineOf({ earlier }: Operation, ms = Infinity): number | undefined {
  if (earlier) return earlier.until
  return ms === Infinity ? undefined : Date.now() + Math.ceil(ms)
}

export async function performSleep(host: StepHost, operation: Operation, ms: number): Promise<void> {
  const { turnId, session } = host
  const { stepId } = operation
  const until = deadlineOf(operation, ms) ?? Number.MAX_SAFE_INTEGER
  if (!operation.earlier) session.journal.record({ type: 'sleep.started', turnId, stepId, until })
  await operation.untilTime(until)
  const sleeps = session.journal.state.turn?.sleeps ?? []
  if (host.isAbandoned || !sleeps.some((sleep) => sleep.stepId === stepId)) return
  const { reason } = operation
  if (reason) return session.journal.record({ type: 'sleep.ended', turnId, stepId, error: storeError(reason) })
  // Timers that are overdue, as after a resume, fire in any order. Sleeps must end in the order of their deadlines.
  const due = sleeps.filter((sleep) => sleep.until <= until).sort((a, b) => a.until - b.until)
  session.journal.recordAll(due.map((sleep) => ({ type: 'sleep.ended', turnId, stepId: sleep.stepId })))
}

/** Opens a question. Whoever answers records the answer; this closes it if it is cancelled or too late. */
export async function performAsk(
  host: StepHost,
  operation: Operation,
  data: unknown,
  options: AskOptions,
): Promise<void> {
  const { turnId, session } = host
  const { journal } = session
  const { stepId, call } = operation
  const askId = `${turnId}-${stepId}`
  const until = deadlineOf(operation, options.timeout)
  const fresh = options.fresh ? true : undefined
  if (!operation.earlier)
    journal.record({ type: 'ask.opened', turnId, stepId, askId, name: call.name, data, until, fresh })

  const timedOut = () => operation.cancel(new StepError('ask_timeout', `Nobody answered "${call.name}" in time.`))
  const callOff = until === undefined ? undefined : at(until, timedOut)
  await operation.until(operation.result.promise.catch(ignore))
  callOff?.()
  if (host.isAbandoned || !journal.state.asks.some((ask) => ask.askId === askId)) return
  journal.record({ type: 'ask.closed', turnId, stepId, askId, error: storeError(operation.reason) })
}
