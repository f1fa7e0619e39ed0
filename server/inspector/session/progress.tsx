import type { StepRecord, TurnRecord } from 'belay/events'
import { count, formatDuration } from '../../text.js'
import { useNow } from '../hooks.js'
import { Badge } from '../parts/controls.js'
import { Icon } from '../parts/icon.js'
import type { Moment } from './moment.js'

type Work = StepRecord | TurnRecord
export type Span = Pick<Work, 'at' | 'endAt'>

/** The time up to which open work has gone on. */
export function useEnd({ head, isRunning }: Moment): number {
  const isTicking = head.turn !== undefined && (isRunning || head.asks.length > 0)
  const now = useNow(isTicking)
  return isTicking ? Math.max(now, head.at) : head.at
}

export const durationOf = ({ at, endAt }: Span, end: number) => formatDuration((endAt ?? end) - at)

/** What a command exited with, if the step was one. */
export function exitCodeOf({ value }: StepRecord): number | undefined {
  const { exitCode, stdout } = Object(value) as Record<string, unknown>
  return typeof exitCode === 'number' && typeof stdout === 'string' ? exitCode : undefined
}

export function Outcome({ of: work, isRunning }: { of: Work; isRunning: boolean }) {
  if ('kind' in work && exitCodeOf(work)) return <Icon name="alert" tone="plain" label="Exited with an error" />
  if (work.status === 'completed') return <Icon name="done" tone="good" label="Completed" />
  if (work.status === 'failed') return <Icon name="failed" tone="bad" label="Failed" />
  if ('kind' in work && work.kind === 'ask') return <Icon name="ask" tone="waiting" label="Waiting for an answer" />
  if ('kind' in work && work.kind === 'sleep') return <Icon name="clock" tone="plain" label="Sleeping" />
  return isRunning ? (
    <Icon name="running" tone="busy" label="Running" />
  ) : (
    <Icon name="clock" tone="plain" label="Open" />
  )
}

/** What was unusual about a step. */
export function Mishaps({ step }: { step: StepRecord }) {
  const earlier = step.attempts.slice(0, -1)
  const retries = earlier.filter(({ status }) => status === 'failed').length
  const crashes = step.attempts.filter(({ status }) => status === 'crashed').length
  const exitCode = exitCodeOf(step)
  return (
    <>
      {crashes > 0 && <Badge tone="bad">{count(crashes, 'crash', 'crashes')}</Badge>}
      {retries > 0 && <Badge tone="waiting">{count(retries, 'retry', 'retries')}</Badge>}
      {!!exitCode && <Badge tone="bad">exit {exitCode}</Badge>}
    </>
  )
}
