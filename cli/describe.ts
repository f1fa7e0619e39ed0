import { inspect } from 'node:util'
import { agentOf, type ToolResult } from '../events/index.js'
import type { Checkpoint, ListedSession, SessionState, StoredError } from '../index.js'
import { clip, commandLineOf, count, formatDuration, safe } from '../server/text.js'

type Described = Omit<SessionState, 'state'> & Partial<Pick<ListedSession, 'state' | 'crashed' | 'mail'>>

/** A name for use inside a sentence, where it must be clear where the name ends. */
export const quoted = (name: string, width = Infinity) => `"${clip(name, width).replaceAll('"', '\\"')}"`

export const describeError = ({ name, kind, message }: StoredError) => clip(`${kind ?? name}: ${message}`, 300)

/** The input of a turn, or for a shell session its command line. */
export function describeInput(loop: string, input: unknown, width = 100): string {
  const line = commandLineOf(loop, input)
  return line === undefined ? preview(input, width) : clip(line, width)
}

/** The value of a step, or for an agent's tool call what the model was given. */
export function describeValue(loop: string, value: unknown, width = 100): string {
  if (!agentOf(loop)) return preview(value, width)
  const { result, failed, overlapped } = Object(value) as ToolResult
  return `${failed ? '(failed) ' : ''}${overlapped ? '(overlapped) ' : ''}${preview(result, width)}`
}

const describeDeadline = (until: number) => (until > Date.now() ? `${formatDuration(until - Date.now())} left` : 'due')

/** What a session's turn is doing or waiting for, and what is queued behind it. Empty if there is nothing. */
export function describeWait({ turn, queue, asks, loop, state, crashed, mail }: Described): string {
  const isRunning = state === 'live' && !crashed
  const parts = [
    ...(turn?.paused ? ['paused before its next step'] : []),
    ...asks.map(({ name, askId }) => `waits for an answer to ${quoted(name, 40)} (${safe(askId)})`),
    ...(turn?.sleeps ?? []).map(({ until }) => `sleeps (${describeDeadline(until)})`),
    ...(turn?.steps ?? []).map(({ name }) => `${isRunning ? 'running' : 'cut off in'} ${quoted(name, 60)}`),
  ]
  if (turn && parts.length === 0) parts.push(`in a turn: ${describeInput(loop, turn.input, 60)}`)
  if (queue.length > 0) parts.push(`${count(queue.length, 'input')} queued`)
  const shown = parts.length > 3 ? [...parts.slice(0, 2), `${parts.length - 2} more`] : parts
  if (mail?.inputs) shown.push(`${count(mail.inputs, 'input')} in the mail`)
  if (mail?.others) shown.push(`${count(mail.others, 'message')} in the mail`)
  return shown.join(', ')
}

/** Any value in brief, on one line. */
export function preview(value: unknown, width = 100): string {
  const limits = { depth: 4, maxStringLength: width, maxArrayLength: 20 }
  return clip(inspect(value, { ...limits, compact: true, breakLength: Number.POSITIVE_INFINITY }), width)
}

const OUTSIDE_STEPS: Partial<Record<Checkpoint['cause'], string>> = {
  seed: '(seed)',
  baseline: '(seed)',
  turn: '(not listed by its step)',
  restore: '(restored)',
}

/** The step that made a checkpoint, or what else did. */
export const describeCause = ({ step, cause, overlapped }: Checkpoint) =>
  step === undefined
    ? (OUTSIDE_STEPS[cause] ?? '(outside any step)')
    : `${overlapped ? '(overlapped) ' : ''}${safe(step)}`
