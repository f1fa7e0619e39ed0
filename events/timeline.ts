import type { StoredError } from './stored-error.js'
import type { SessionEvent, Version } from './types.js'

interface Span {
  seq: number
  at: number
  endSeq?: number
  endAt?: number
  error?: StoredError
}

export interface AttemptRecord extends Span {
  /** `crashed`: cut off with its owner. `stopped`: cut off by a shutdown. */
  status: 'running' | 'completed' | 'failed' | 'crashed' | 'stopped'
  /** It was suspected of crashing its process, and ran beside another suspect. */
  accompanied?: true
}

/** What a step emits to say so. */
export const ACCOMPANIED = 'belay.accompanied'

/** A step, a sleep or a question: anything that a turn waits for. */
export interface StepRecord extends Span {
  stepId: number
  kind: 'step' | 'sleep' | 'ask'
  name: string
  status: 'open' | 'completed' | 'failed'
  /** A step's `input` option, or a question's data. */
  input?: unknown
  value?: unknown
  attempts: AttemptRecord[]
  askId?: string
  /** The deadline of a sleep or a question, or the time of a step's next attempt. */
  until?: number
  /** The files before and after, if it changed any. */
  refs?: { before: string; after: string }
}

export interface TurnRecord extends Span {
  turnId: string
  status: 'queued' | 'open' | 'completed' | 'failed'
  input?: unknown
  output?: unknown
  version?: Version
  steps: StepRecord[]
  /** How often it emitted outside its steps. */
  emits: number
}

/** How a step, sleep or question ended, if this event ends one. */
export function outcomeOf(event: SessionEvent): { stepId: number; value?: unknown; error?: StoredError } | undefined {
  switch (event.type) {
    case 'step.failed':
      return event.retryAt === undefined ? event : undefined
    case 'step.completed':
    case 'sleep.ended':
    case 'ask.answered':
    case 'ask.closed':
      return event
    default:
      return undefined
  }
}

function end(span: Span & { status: string }, { seq, at }: SessionEvent, error?: StoredError) {
  span.status = error ? 'failed' : 'completed'
  span.endSeq = seq
  span.endAt = at
  if (error) span.error = error
}

function cutOff({ attempts }: StepRecord, { seq, at }: SessionEvent, status: 'crashed' | 'stopped') {
  const attempt = attempts.at(-1)
  if (attempt?.status === 'running') Object.assign(attempt, { status, endSeq: seq, endAt: at })
}

/**
 * Groups events by turn and step, for what the fold lets go of: it serves replaying an open turn, and debugging.
 * It grows with the history, so it is built in place.
 */
export class Timeline {
  readonly turns = new Map<string, TurnRecord>()
  private open: TurnRecord | undefined
  private readonly openSteps = new Map<number, StepRecord>()
  private ref: string | undefined

  add(event: SessionEvent): void {
    const { seq, at } = event
    switch (event.type) {
      case 'workspace.checkpointed': {
        const step = event.cause === 'step' ? this.openSteps.get(event.stepId ?? 0) : undefined
        if (step) step.refs = { before: step.refs?.before ?? this.ref ?? event.ref, after: event.ref }
        this.ref = event.ref
        break
      }
      case 'session.claimed':
        return this.openSteps.forEach((step) => cutOff(step, event, 'crashed'))
      case 'session.entered':
        if (event.state === 'stopped') this.openSteps.forEach((step) => cutOff(step, event, 'stopped'))
        break
      case 'turn.submitted':
        this.turn(event).input = event.input
        break
      case 'turn.started':
        this.open = Object.assign(this.turn(event), { seq, at, status: 'open', version: event.version })
        this.openSteps.clear()
        break
      case 'turn.emitted': {
        if (event.stepId === undefined) this.turn(event).emits++
        const attempt = event.name === ACCOMPANIED && this.openSteps.get(event.stepId ?? 0)?.attempts.at(-1)
        if (attempt) attempt.accompanied = true
        break
      }
      case 'turn.completed':
        return end(Object.assign(this.turn(event), { output: event.output }), event)
      case 'turn.failed':
        return end(this.turn(event), event, event.error)
      case 'step.started': {
        const step = this.step(event, 'step', event.name)
        if (event.input !== undefined) step.input = event.input
        cutOff(step, event, 'crashed')
        step.attempts.push({ seq, at, status: 'running' })
        break
      }
      case 'step.completed':
      case 'step.failed': {
        const step = this.step(event, 'step', event.name)
        const attempt = step.attempts.at(-1)
        if (attempt?.status === 'running') end(attempt, event, event.type === 'step.failed' ? event.error : undefined)
        if (event.type === 'step.failed' && event.retryAt !== undefined) step.until = event.retryAt
        break
      }
      case 'sleep.started':
        this.step(event, 'sleep', 'sleep').until = event.until
        break
      case 'ask.opened':
        Object.assign(this.step(event, 'ask', event.name), {
          askId: event.askId,
          input: event.data,
          until: event.until,
        })
        break
      default:
    }
    const outcome = outcomeOf(event)
    const step = outcome && this.openSteps.get(outcome.stepId)
    if (!step) return
    end(step, event, outcome.error)
    step.value = outcome.value
    this.openSteps.delete(step.stepId)
  }

  private turn({ turnId, seq, at }: SessionEvent & { turnId: string }): TurnRecord {
    let turn = this.turns.get(turnId)
    if (!turn) this.turns.set(turnId, (turn = { turnId, seq, at, status: 'queued', steps: [], emits: 0 }))
    return turn
  }

  private step({ stepId, seq, at }: SessionEvent & { stepId: number }, kind: StepRecord['kind'], name: string) {
    let step = this.openSteps.get(stepId)
    if (!step) {
      this.openSteps.set(stepId, (step = { stepId, kind, name, seq, at, status: 'open', attempts: [] }))
      this.open?.steps.push(step)
    }
    return step
  }
}
