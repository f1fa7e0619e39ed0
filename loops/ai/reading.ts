import type { LanguageModelUsage } from 'ai'
import type { SessionEvent } from '../../index.js'
import { type Answer, MODEL_STEP } from './model.js'
import { totalOf } from './results.js'

/** One model call's answer so far. It replaces any earlier draft with the same `id`. */
export interface Draft {
  readonly id: string
  readonly turnId: string
  /** `withdrawn`: its attempt failed or was cut off, and it is empty. Another attempt may follow under the same id. */
  readonly status: 'streaming' | 'withdrawn' | 'done'
  readonly text: string
  readonly reasoning: string
  /** What this draft adds to the last one's `text`, for a terminal. */
  readonly delta: string
}

const textOf = ({ content }: Answer, type: 'text' | 'reasoning') =>
  content.map((part) => (part.type === type ? part.text : '')).join('')

function nextDraft(event: SessionEvent, open: Draft | undefined): Draft | undefined {
  if (!('stepId' in event) || event.stepId === undefined || !event.turnId) return undefined
  const { turnId } = event
  const id = `${turnId}-${event.stepId}`
  const blank: Draft = { id, turnId, status: 'streaming', text: '', reasoning: '', delta: '' }
  const last = open?.id === id ? open : blank
  if (event.type === 'turn.emitted' && typeof event.data === 'string') {
    if (event.name === 'text') return { ...last, text: last.text + event.data, delta: event.data }
    if (event.name === 'reasoning') return { ...last, reasoning: last.reasoning + event.data, delta: '' }
  }
  if (event.type === 'step.completed' && event.name === MODEL_STEP && event.value) {
    // From the record, so that it is whole even for a reader that began in the middle.
    const [text, reasoning] = [textOf(event.value as Answer, 'text'), textOf(event.value as Answer, 'reasoning')]
    return { ...blank, status: 'done', text, reasoning }
  }
  const isOver = event.type === 'step.failed' || event.type === 'step.started'
  return isOver && last !== blank ? { ...blank, status: 'withdrawn' } : undefined
}

/** The model's answers as they grow, from stored or live events. Only the latest attempt counts. */
export async function* draftsIn(events: AsyncIterable<SessionEvent>): AsyncGenerator<Draft> {
  let open: Draft | undefined
  for await (const event of events) {
    const draft = nextDraft(event, open)
    if (!draft) continue
    open = draft.status === 'streaming' ? draft : undefined
    yield draft
  }
}

/** The tokens of all the model calls that these events record, whether or not their turns ended well. */
export async function usageIn(events: AsyncIterable<SessionEvent>): Promise<LanguageModelUsage> {
  let total = totalOf([])
  for await (const event of events) {
    if (event.type !== 'step.completed' || event.name !== MODEL_STEP || !event.value) continue
    total = totalOf([total, (event.value as Answer).details.usage])
  }
  return total
}
