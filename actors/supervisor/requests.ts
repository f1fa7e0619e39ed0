import { never } from '../../async/waiting.js'
import { clearMailbox, findMessage, post } from '../../coordination/mailbox.js'
import { fence } from '../../coordination/ownership.js'
import { hasUntriedSupervisor } from '../../coordination/workers.js'
import { hasKind, isCausedBy, SessionError, SessionOptionError } from '../../errors.js'
import { blankState, isAtRest } from '../../events/state.js'
import { type StoredError, storeError } from '../../events/stored-error.js'
import type { Fact } from '../../events/types.js'
import { newIncarnation, newSessionId } from '../../journal/ids.js'
import { findState } from '../../journal/state-cache.js'
import { checkStore, type Store } from '../../store-adapters/store.js'
import { createHandle } from '../handle.js'
import { checkLoop } from '../loop.js'
import type { RigOptions, SessionHooks } from '../rig.js'
import { opener } from '../rig.js'
import {
  readOptions,
  resolveOptions,
  type SessionOption,
  withLabels,
  withSeedSnapshot,
  withSessionId,
} from '../session/options.js'
import type { SessionHandle } from '../session.js'
import { maskerFor } from '../turn/secrets.js'

/**
 * Asks whichever supervisor knows the loop to spawn a session. Resolves once the request is durable, with a handle
 * that takes inputs at once. The session appears in the store when a supervisor has started it.
 */
export async function requestSession<Input = unknown, Output = unknown>(
  store: Store,
  loop: string,
  ...options: SessionOption[]
): Promise<SessionHandle<Input, Output>> {
  checkStore(store)
  checkLoop({ name: loop, turn: never })
  const plan = await resolveOptions({ store, loop: { name: loop }, workspace: 'unknown' }, readOptions(options))
  if (plan.fork)
    throw new SessionOptionError('invalid_option', "A fork cannot be requested. Make it with its loop's rig.")
  const { id = newSessionId(), seed, labels } = plan
  const isTaken = plan.id !== undefined && (await store.retry(() => store.logs.last(id))) > 0
  if (
    isTaken ||
    !(await post(
      store,
      { ...blankState(id), loop },
      { type: 'spawn', seed: seed?.ref, capture: seed?.capture, labels },
    ))
  ) {
    throw new SessionError('session_exists', `Session ${id} exists already. Send to it, or choose another id.`)
  }
  return createHandle(store, id, { loop })
}

/** Resumes a session, or starts it if it has only been asked for. */
export async function adopt(rig: RigOptions, id: string, hooks: SessionHooks) {
  try {
    return await opener.resume(rig, id, { refusesAtOnce: true }, hooks)
  } catch (error) {
    const request =
      hasKind(error, 'session_not_found') && (await findMessage(rig.store, { id, loop: rig.loop.name }, 'spawn'))
    if (!request) throw error
    const seed = request.seed === undefined ? [] : [withSeedSnapshot(request.seed, { capture: request.capture })]
    return opener.start(rig, [withSessionId(id), withLabels(request.labels), ...seed], { ...hooks, isOwed: true })
  }
}

/** Says in the journal why a supervisor gave up, for those who look and those who wait. False if others may yet run it. */
export async function recordParked(rig: RigOptions, id: string, reason: unknown): Promise<boolean> {
  const { store } = rig
  // Nothing is wrong with the session, and a supervisor with another rig may be about to run it.
  if (isCausedBy(reason, 'rig_mismatch')) return false
  const error = storeError(reason, maskerFor(rig).text)
  const state = await findState(store, id)
  if (!state) return recordFailedRequest(rig, id, error)
  // Someone else may have taken it up since, and must not be fenced off.
  if (!isAtRest(state)) return false
  if (isCausedBy(reason, 'replay_mismatch') && (await hasUntriedSupervisor(store, state))) return false
  return fence(store, state, { type: 'session.parked', error })
}

/** A requested session that cannot start gets a journal all the same, so that those who wait for it hear why. */
async function recordFailedRequest({ store, loop }: RigOptions, id: string, error: StoredError): Promise<boolean> {
  const [now, incarnation] = [Date.now(), newIncarnation()]
  const entered = { resolvingOptions: now, allocating: now, materializing: now, checkpointing: now }
  const facts: Fact[] = [
    { type: 'session.created', incarnation, loop: loop.name, labels: {}, entered },
    { type: 'session.entered', state: 'failed', error },
  ]
  if (!(await fence(store, { id, incarnation, seq: 0 }, ...facts))) return false
  await clearMailbox(store, { id, loop: loop.name })
  return true
}
