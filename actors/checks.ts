import { checkOptions, SessionError, UsageError } from '../errors.js'
import type { SessionState } from '../events/state.js'
import type { SendOptions } from './handles.js'

// What is refused in the same way by a live session, by a handle that works by mail, and inside a turn.

const MAX_QUEUED_TURNS = 10_000

const isName = (name: unknown) => typeof name === 'string' && name !== '' && name.length <= 1000

export function checkName(what: string, name: string) {
  if (isName(name)) return
  throw new UsageError('invalid_argument', `${what} needs a name: a string of 1 to 1,000 characters.`)
}

export function checkDuration(name: string, ms: number | undefined): void {
  if (ms === undefined || (typeof ms === 'number' && ms >= 0)) return
  throw new UsageError('invalid_argument', `${name} must be a number of milliseconds, 0 or more, not ${String(ms)}.`)
}

export function checkSendOptions(options: SendOptions | undefined): void {
  const key = checkOptions(options)?.key
  if (key === undefined || isName(key)) return
  throw new UsageError('invalid_argument', 'A key must be a string of 1 to 1,000 characters.')
}

export function checkTurnId(turnId: unknown): void {
  if (turnId === undefined || (typeof turnId === 'string' && turnId !== '')) return
  throw new UsageError(
    'invalid_argument',
    'interrupt needs the turnId that submit returned, or nothing for the current turn.',
  )
}

export function checkQueue({ id, queue }: SessionState): void {
  if (queue.length < MAX_QUEUED_TURNS) return
  throw new SessionError('overloaded', `Session ${id} has ${MAX_QUEUED_TURNS} turns waiting. Send again later.`)
}
