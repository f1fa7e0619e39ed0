import { hasKind, LifecycleError, messageOf, SessionError, SessionOptionError } from '../../errors.js'
import type { Phase } from '../../events/types.js'
import type { Ending } from '../../machines/session.js'

const FAILURES: Partial<Record<Phase, [kind: LifecycleError['kind'], doing: string]>> = {
  allocating: ['allocation_failed', 'allocate the session'],
  materializing: ['materialize_failed', "write the session's files"],
  checkpointing: ['checkpoint_failed', "commit the session's checkpoint"],
  startingLoop: ['loop_failed', 'start the loop'],
}

/** An append may be found to have failed in a later state than the one that it belongs to. */
const phaseOfAppend = ({ during, error }: Ending): Phase =>
  during === 'allocating' || hasKind(error, 'session_exists') ? 'allocating' : 'checkpointing'

/** The error that callers are given for an ending. `isJournal` tells that its cause is the journal's own failure. */
export function errorOf(ending: Ending, isResume: boolean, isJournal: boolean): Error | undefined {
  const { during, error: cause, isAbort } = ending
  if (isAbort) return new LifecycleError('aborted', 'The start of the session was aborted.', { cause })
  if (!FAILURES[during] || cause instanceof SessionOptionError) return cause as Error | undefined

  const isTaken = isJournal
    ? hasKind(cause, 'session_lost')
    : during === 'allocating' && hasKind(cause, 'session_busy', 'root_busy')
  if (isResume && isTaken) return new SessionError('session_busy', messageOf(cause), { cause })

  const [kind = 'loop_failed', doing] = FAILURES[isJournal ? phaseOfAppend(ending) : during] ?? []
  return new LifecycleError(kind, `Could not ${doing}: ${messageOf(cause)}`, { cause })
}
