import { dirname } from 'node:path'
import { checkOptions, SessionError } from '../errors.js'
import { currentTurn, filesOf, isAtRest, type SessionState } from '../events/state.js'
import { presenceOf } from '../journal/presence.js'
import { foldJournal } from '../journal/read.js'
import { findState, loadState } from '../journal/summary.js'
import type { Store } from '../store-adapters/store.js'
import { type Change, identityOf, isHere, openFolder, planBetween, snapshot } from '../workspace/index.js'
import type { RestoreOptions, Session } from './handles.js'
import { opener } from './rig.js'
import { defaultSessionsDir, sessionIdOf } from './session/folders.js'
import { readBoundary } from './session/moments.js'
import { checkCanRestore } from './session/restore.js'
import { never } from './waiting.js'

const hasFolderHere = (store: Store, { owner, workspace }: SessionState) =>
  workspace !== undefined && owner?.store === store.id && isHere(workspace)

/** Owns a session for as long as `work` takes, without its loop: no turn runs, and no mail is read. */
async function tend<T>(store: Store, state: SessionState, discard: boolean, work: (session: Session) => Promise<T>) {
  const { id, workspace: last } = state
  const isOwn = last?.placement === 'per-session'
  const isPresent = hasFolderHere(store, state)
  if (last && !isOwn && !isPresent) {
    throw new SessionError(
      'rig_mismatch',
      `The folder of session ${id}, ${last.root}, is not on this machine. Fork the session instead.`,
    )
  }
  const aroundOwn = (root: string) => (isPresent ? dirname(root) : defaultSessionsDir(store))
  const workspace = last && { ...last, dir: isOwn ? aroundOwn(last.root) : last.root }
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
  const state = await loadState(store, id)
  // Owning the session is written in its journal, so a refusal or a dry run must come before that.
  checkCanRestore(state)
  const then = await readBoundary(store, id, seq)
  if (!checkOptions(options)?.dryRun) return tend(store, state, false, (session) => session.rewind(seq))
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
  const own = workspace.placement === 'per-session'
  const options = { own, personal: !own, gitignore: workspace.gitignore, last: filesOf(state) }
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
  const state = id && identity && !presenceOf(store).running.has(id) ? await findState(store, id) : undefined
  if (!state) return
  if (state.workspace?.root === root && state.workspace.identity === identity) {
    const isSpare = state.workspace.placement === 'per-session' && hasFolderHere(store, state) && !state.parked
    if (isSpare && (isAtRest(state) ? state.wakeAt !== 0 : !currentTurn(state)))
      await tend(store, state, true, async () => {})
    return
  }

  // The session has moved on to another folder, and will never come back to this one.
  const refs = new Set<string>()
  let gitignore: boolean | undefined
  await foldJournal(store, state.id, undefined, (event) => {
    if (event.type === 'workspace.checkpointed') refs.add(event.ref)
    if (event.type !== 'session.created' && event.type !== 'session.claimed') return
    const { workspace, owner } = event
    const wasIts = workspace?.placement === 'per-session' && workspace.root === root && workspace.identity === identity
    if (wasIts && owner?.store === store.id) gitignore = workspace.gitignore
  })
  if (gitignore === undefined) return
  const folder = openFolder(store, root, { own: true, gitignore, last: filesOf(state) })
  try {
    // What an owner wrote after it had lost the session is in no journal, so it is kept as a snapshot.
    if (!refs.has(await folder.capture())) await snapshot(store, root, { gitignore })
    await folder.clear()
  } finally {
    await folder.close()
  }
}
