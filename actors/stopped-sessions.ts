import { never } from '../async/waiting.js'
import { heartbeatOf } from '../coordination/heartbeat.js'
import { SessionError } from '../errors.js'
import { currentTurn, filesOf, isAtRest, type SessionState } from '../events/state.js'
import { findState, loadState } from '../journal/state-cache.js'
import { checkOptions } from '../options.js'
import {
  clearFormerFolder,
  findWorkspace,
  folderOptionsOf,
  hasFolderHere,
  perSessionWorkspace,
  sessionIdOf,
  strategyOf,
} from '../placement/index.js'
import type { Store } from '../store-adapters/store.js'
import { type Change, identityOf, openFolder, planBetween } from '../workspace/index.js'
import { RESTORE_OPTIONS } from './checks.js'
import { opener } from './rig.js'
import { readBoundary } from './session/moments.js'
import { checkCanRestore } from './session/restore.js'
import type { RestoreOptions, Session } from './session.js'

/** Owns a session for as long as `work` takes, without its loop: no turn runs, and no mail is read. */
export async function withStoppedSession<T>(
  store: Store,
  state: SessionState,
  discard: boolean,
  work: (session: Session) => Promise<T>,
) {
  const { id, workspace: last } = state
  const isPresent = hasFolderHere(store, state)
  if (last && !strategyOf(last).isOwn && !isPresent) {
    throw new SessionError(
      'rig_mismatch',
      `The folder of session ${id}, ${last.root}, is not on this machine. Fork the session instead.`,
    )
  }
  const workspace = isPresent
    ? findWorkspace(store, state)
    : last && { ...perSessionWorkspace(store), gitignore: last.gitignore }
  const rig = { store, workspace, loop: { name: state.loop, turn: never } }
  const session = await opener.resume(rig, id, { isPassive: true })
  try {
    return await work(session)
  } finally {
    await session.shutdown({ discard: discard || !isPresent })
  }
}

/** `session.rewind` for a session that nobody has live. It needs none of the loop's code. */
export async function rewindSession(store: Store, id: string, seq: number, options?: RestoreOptions) {
  const { dryRun } = checkOptions('rewindSession', options, RESTORE_OPTIONS)
  const state = await loadState(store, id)
  // Owning the session is written in its journal, so a refusal or a dry run must come before that.
  checkCanRestore(state)
  const then = await readBoundary(store, id, seq)
  if (!dryRun) return withStoppedSession(store, state, false, (session) => session.rewind(seq))
  return {
    changes: await changesBackTo(store, state, then.restoring ?? then.ref),
    tornFiles: then.tornFiles,
    undo: undefined,
    to: then.seq,
  }
}

async function changesBackTo(store: Store, state: SessionState, ref: string | undefined): Promise<Change[]> {
  const { workspace } = state
  if (!workspace || ref === undefined) return []
  const options = { ...folderOptionsOf(workspace), last: filesOf(state) }
  if (!hasFolderHere(store, state)) return planBetween(store, state.restoring ?? state.ref ?? ref, ref, options)
  const folder = openFolder(store, workspace.root, options)
  try {
    await folder.capture()
    return (await folder.planRestore(ref)).changes
  } finally {
    await folder.close()
  }
}

/**
 * Removes a per-session folder that no live session uses, once what is in it has been saved. Any other folder is left
 * alone, and so is a parked session's, which someone may want to look at.
 */
export async function evictFolder(store: Store, root: string): Promise<void> {
  const id = sessionIdOf(root)
  const identity = identityOf(root)
  const state = id && identity && !heartbeatOf(store).running.has(id) ? await findState(store, id) : undefined
  if (!state) return
  const { workspace } = state
  if (workspace?.root !== root || workspace.identity !== identity) return clearFormerFolder(store, state, root)
  const isSpare = strategyOf(workspace).isOwn && hasFolderHere(store, state) && !state.parked
  const isIdle = isAtRest(state) ? state.wakeAt !== 0 : !currentTurn(state)
  if (isSpare && isIdle) await withStoppedSession(store, state, true, async () => {})
}
