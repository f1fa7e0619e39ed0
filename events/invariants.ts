import { isUnfinished, type SessionState } from './state.js'
import type { Fact } from './types.js'

/**
 * What replay and recovery rely on in every journal. An owner checks it before it records a fact, so that a bug stops
 * at its cause and is never stored. Gives the rule that the fact would break, if any.
 */
export function ruleBrokenBy(fact: Fact, state: SessionState): string | undefined {
  if (state.state === 'failed') return 'a failed session records nothing more'
  switch (fact.type) {
    case 'session.created':
      return state.incarnation === 0 ? undefined : 'a session is created once'
    case 'turn.submitted':
      return state.turn?.turnId === fact.turnId ? 'a turn is submitted once' : undefined
    case 'turn.started':
      return !state.turn && state.queue[0]?.turnId === fact.turnId ? undefined : 'turns run one at a time, in order'
    case 'turn.completed':
    case 'turn.failed':
      return isUnfinished(state, fact.turnId) ? undefined : 'a turn ends once'
    case 'step.started':
      if (state.restoring !== undefined) return 'no step starts on files that are being restored'
      break
    default:
  }
  return 'stepId' in fact && 'turnId' in fact && state.turn?.turnId !== fact.turnId
    ? 'steps belong to the open turn'
    : undefined
}
