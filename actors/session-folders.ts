import { hasKind } from '../errors.js'
import { filesOf, holderOf, type SessionState } from '../events/state.js'
import type { Workspace } from '../events/types.js'
import { loadState } from '../journal/state-cache.js'
import {
  canSpareFolder,
  compareFolder,
  folderOptionsOf,
  hasFolderHere,
  hasLeftFolder,
  isFullySaved,
} from '../placement/index.js'
import { hasRebootedSince } from '../processes.js'
import type { Store } from '../store-adapters/store.js'
import { type Captured, holdSnapshot, measureFolder, openFolder, treesOf } from '../workspace/index.js'
import { withStoppedSession } from './stopped-sessions.js'

// What can be done with a session's folder from outside the session, and without its loop.

/** The paths that have been changed in a stopped session's per-session folder since it stopped. It only reads. */
export async function findEdits(store: Store, id: string): Promise<string[]> {
  const state = await store.retry(() => loadState(store, id))
  return (hasLeftFolder(store, state) && (await store.retryEach(() => compareFolder(store, state)))?.paths) || []
}

/** Stores a folder that the session may be using, and holds the snapshot. It does not wait for room in the store. */
function captureBeside(store: Store, state: SessionState, workspace: Workspace) {
  // Without `own`, no file's mode is changed under a running step.
  const options = { ...folderOptionsOf(workspace), own: !holderOf(state), formerRoots: state.formerRoots }
  const folder = openFolder(store, workspace.root, { ...options, last: filesOf(state) })
  const capture = async () => {
    await folder.capture()
    const { ref, capture } = folder.captured
    return { ref, capture, held: await holdSnapshot(store, treesOf(folder.captured)) }
  }
  return store.retryEach(() => capture().finally(() => folder.close()), { unlessFull: true })
}

/**
 * Checkpoints what `findEdits` finds, as a resume would. Resolves to false, and does nothing, if the session has no
 * such folder, is parked, or would have its files rolled back by a resume.
 */
export async function saveEdits(store: Store, id: string): Promise<boolean> {
  const state = await store.retry(() => loadState(store, id))
  const { workspace, owner, parked, restoring } = state
  if (!workspace || !owner || !hasLeftFolder(store, state)) return false
  if (parked || restoring || hasRebootedSince(store.processes, owner.process)) return false
  // An owner waits for a full store. So store the content first, which fails at once if there is no room.
  const { ref, held } = await captureBeside(store, state, workspace)
  try {
    if (ref !== state.ref) await withStoppedSession(store, state, false, async () => {})
    return true
  } finally {
    await held.release()
  }
}

/**
 * The files of a live session as they are now, even in the middle of a step. They are kept from gc until the store
 * closes, and nothing is journaled. Undefined unless the session is live, with its folder on this machine.
 */
export async function presentFiles(store: Store, id: string): Promise<Captured | undefined> {
  const state = await store.retry(() => loadState(store, id))
  const { workspace, owner } = state
  if (!workspace || !owner || state.state !== 'live' || !hasFolderHere(store, state)) return undefined
  if (store.processes.isProvablyDead(owner.process)) return undefined
  const { held, ...files } = await captureBeside(store, state, workspace)
  store.onClose(() => held.release(), { last: true })
  return files
}

/** Removes a stopped session's per-session folder if nothing in it would be lost. A resume writes it again. */
export async function freeFolder(store: Store, id: string): Promise<boolean> {
  const state = await store.retry(() => loadState(store, id))
  const { workspace } = state
  if (!workspace || !canSpareFolder(store, state)) return false
  const isSaved = async () => isFullySaved(store, state, (await measureFolder(workspace.root)).entries)
  if (!(await isSaved())) return false
  try {
    return await store.withReserve(() =>
      withStoppedSession(store, state, false, async (session) => {
        // Look again as its owner: another may have run a step meanwhile, and made files that are excluded.
        const discard = await isSaved()
        await session.shutdown({ discard })
        return discard
      }),
    )
  } catch (error) {
    if (hasKind(error, 'session_busy')) return false
    throw error
  }
}
