import { collect } from '../../async/iterables.js'
import { loadState, readEvents, type SessionEvent, type Store, stepKey } from '../../index.js'
import type { Note } from './job.js'

/** What a kill did to a run's steps. Each is named as `turn 2: edit`. */
export interface StepFindings {
  /** Cut off while it ran, and run again. Belay allows this, so the step must be safe to repeat. */
  readonly ranTwice: string[]
  /** Run again although its outcome was in the journal. */
  readonly reranRecorded: string[]
  /** A `once` step that was cut off, and threw `StepOutcomeUnknownError`. */
  readonly unknownOutcome: string[]
}

export const sessionsIn = (notes: readonly Note[]) => [
  ...new Set(notes.flatMap((note) => ('id' in note ? note.id : []))),
]

const storedIn = (notes: readonly Note[], id: string) =>
  notes.flatMap((note) => (note.type === 'stored' && note.id === id ? note : []))

const isOfStep = (event: SessionEvent): event is Extract<SessionEvent, { type: `step.${string}` }> =>
  event.type.startsWith('step.')

/** Compares the calls that the processes noted with what the journals recorded. */
export async function findSteps(store: Store, notes: readonly Note[], sessionId: string): Promise<StepFindings> {
  const found: StepFindings = { ranTwice: [], reranRecorded: [], unknownOutcome: [] }
  const killed = notes.findIndex(({ type }) => type === 'killed')
  if (killed < 0) return found
  const [before, after] = [notes.slice(0, killed), notes.slice(killed)]
  const callsIn = (some: readonly Note[]) =>
    new Set(some.flatMap((note) => (note.type === 'call' ? [note.key, `${note.key} ${note.attempt}`] : [])))
  const [calledBefore, calledAfter] = [callsIn(before), callsIn(after)]

  for (const id of sessionsIn(notes.filter(({ type }) => type === 'stored'))) {
    const events = await collect(readEvents(store, id))
    const state = await loadState(store, id)
    const acknowledged = storedIn(before, id).at(-1)?.last ?? 0
    const resumedAt = storedIn(after, id)[0]?.first ?? Infinity
    const turnIds = events.flatMap((event) => (event.type === 'turn.started' ? event.turnId : []))
    const steps = new Map<string, { label: string; isRecorded: boolean; wasRunning: boolean }>()

    for (const event of events) {
      if (!isOfStep(event)) continue
      const key = stepKey(state, event)
      const step = steps.get(key)
      if (event.seq >= resumedAt) {
        // `turn.exec` has no function to watch. Its process starts work only once this event is stored, so that counts.
        if (event.type === 'step.spawned') calledAfter.add(key)
        if (step && event.type === 'step.failed' && event.error.kind === 'step_outcome_unknown')
          found.unknownOutcome.push(step.label)
      } else if (event.type === 'step.started') {
        const label = `${id === sessionId ? `turn ${turnIds.indexOf(event.turnId) + 1}` : 'child'}: ${event.name}`
        steps.set(key, { label, isRecorded: false, wasRunning: calledBefore.has(`${key} ${event.attempt}`) })
      } else if (step && event.type === 'step.spawned') step.wasRunning ||= event.seq <= acknowledged
      else if (step) Object.assign(step, { wasRunning: false, isRecorded: !('retryAt' in event) })
    }
    for (const [key, { label, isRecorded, wasRunning }] of steps) {
      if (calledAfter.has(key) && (isRecorded || wasRunning))
        found[isRecorded ? 'reranRecorded' : 'ranTwice'].push(label)
    }
  }
  return found
}
