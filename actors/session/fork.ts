import { isTurnOfLater } from '../../coordination/versions.js'
import { filesOf, rootsBehind } from '../../events/state.js'
import { outcomeOf } from '../../events/timeline.js'
import type { Fact, SessionEvent } from '../../events/types.js'
import { readEvents } from '../../journal/read.js'
import type { Store } from '../../store-adapters/store.js'
import type { Captured } from '../../workspace/index.js'
import type { Loop } from '../loop.js'
import { readMoment } from './moments.js'

export interface Fork {
  readonly of: { readonly id: string; readonly seq: number }
  readonly seed: Captured | undefined
  readonly formerRoots: readonly string[]
  /** What the fork's journal opens with, so that it never needs its parent's. */
  readonly facts: readonly Fact[]
}

const factOf = ({ sessionId: _id, seq: _seq, at: _at, ...fact }: SessionEvent) => fact as Fact

/** Reads a moment of a session. An open turn is carried, paused, only for a loop that can replay it. */
export async function readFork(
  store: Store,
  id: string,
  at: number | undefined,
  loop: Pick<Loop, 'name' | 'version'>,
): Promise<Fork> {
  const state = await readMoment(store, id, at)
  const { seq, turn, memory } = state
  const facts: Fact[] = memory.length > 0 ? [{ type: 'memory.changed', memory: { keep: 0, add: memory } }] : []
  const fork = { of: { id, seq }, seed: filesOf(state), formerRoots: rootsBehind(state), facts }
  if (!turn || state.loop !== loop.name || (await isTurnOfLater(store, state, loop))) return fork

  const { turnId, input, key } = turn
  const ended = new Set<number>()
  const events: SessionEvent[] = []
  for await (const event of readEvents(store, id, { after: turn.seq - 1, to: seq })) {
    // What came after an interrupt is its doing, and the fork is not interrupted.
    if (event.type === 'turn.interrupted') break
    const outcome = outcomeOf(event)
    if (outcome) ended.add(outcome.stepId)
    if ('turnId' in event && event.turnId === turnId && isCarried(event)) events.push(event)
  }
  // What had no outcome yet is left out, so that the fork does it afresh.
  const carried = events.filter((event) => !('stepId' in event) || ended.has(event.stepId as number))
  facts.push({ type: 'turn.submitted', turnId, input, key })
  for (const event of carried) facts.push(factOf(event))
  for (const told of state.told) if (told.turnId === turnId) facts.push({ type: 'turn.told', ...told })
  facts.push({ type: 'turn.paused', turnId, paused: true })
  return fork
}

function isCarried(event: SessionEvent): boolean {
  if (event.type === 'turn.emitted') return event.stepId === undefined
  return !['workspace.checkpointed', 'step.spawned', 'turn.told', 'turn.paused'].includes(event.type)
}
