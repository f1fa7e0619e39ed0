import { reviveError, storeError } from '../../events/stored-error.js'
import { type Calling, caller } from './caller.js'
import { maskerFor } from './secrets.js'

// Node ends the process on an error that nothing handles, and with it every session there. An error that comes from
// one session's code is kept to that session. All others go on to Node and the program's listeners, as if Belay were
// not there. That takes a wrapper around `emit`: a listener could neither decline an error nor keep it from the rest.

/** Rejections that have no handler yet, each with a way to report it. */
const unhandled = new WeakMap<Promise<unknown>, { report: (() => void) | undefined }>()
let isInstalled = false

function warn({ session: { rig, journal } }: Calling, error: unknown) {
  const masked = storeError(error, maskerFor(rig).text)
  const { id: sessionId } = journal.state
  const message = `The code of session ${sessionId} left an error unhandled: ${masked.message}`
  rig.store.warn('unhandled_error', message, { cause: reviveError(masked), sessionId })
}

/** A turn often awaits a promise some steps after making it, so a rejection counts only once the turn is over. */
function onRejection(calling: Calling, reason: unknown, promise: Promise<unknown>) {
  const pending = { report: (() => warn(calling, reason)) as (() => void) | undefined }
  unhandled.set(promise, pending)
  // Node tells of a late handler only at the end of the tick.
  void (calling.run?.ended ?? Promise.resolve()).then(() => setImmediate(() => pending.report?.()))
}

/** An exception from a callback fails the smallest thing that it belongs to and that is still running. */
function onException(calling: Calling, error: unknown) {
  const { session, run, attempt } = calling
  if (attempt && !attempt.isOver) attempt.fail(error)
  else if (run && !attempt && !run.isAbandoned) run.fail(error)
  else if (!run) session.suspend(error)
  else warn(calling, error)
}

/** Returns whether the event was a session's. */
function contain(event: unknown, first: unknown, second: unknown): boolean {
  if (event === 'rejectionHandled') {
    const pending = unhandled.get(first as Promise<unknown>)
    if (pending) pending.report = undefined
    return pending !== undefined
  }
  const calling = (event === 'unhandledRejection' || event === 'uncaughtException') && caller.getStore()
  if (!calling) return false
  if (event === 'unhandledRejection') onRejection(calling, first, second as Promise<unknown>)
  else onException(calling, first)
  return true
}

/** Runs a session's code, so that what it leaves unhandled cannot end the process. */
export function runAs<T>(calling: Calling, code: () => T): T {
  if (!isInstalled) {
    isInstalled = true
    const emit = process.emit.bind(process) as (...args: unknown[]) => boolean
    process.emit = ((...args: unknown[]) => contain(args[0], args[1], args[2]) || emit(...args)) as typeof process.emit
  }
  return caller.run(calling, code)
}
