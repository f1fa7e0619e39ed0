import { hasKind } from '../errors.js'
import type { SessionState } from '../events/state.js'
import type { Store } from '../store-adapters/store.js'
import { findUnsaved } from '../workspace/index.js'
import { isPerSession } from './per-session.js'
import { hasFolderHere } from './strategy.js'

// The folders that stopped sessions have left on this machine. A person may have worked in one since.

/** Whether its last owner saved its folder and stopped. Any difference from the journal is then someone else's edit. */
export const hasLeftFolder = (store: Store, state: SessionState): boolean =>
  state.state === 'stopped' &&
  state.filesLeft === 'saved' &&
  isPerSession(state.workspace) &&
  hasFolderHere(store, state)

/** How a session's folder differs from its last checkpoint. Undefined if it has no files. */
export async function compareFolder(store: Store, { workspace, formerRoots, ref, capture }: SessionState) {
  return workspace && ref ? findUnsaved(store, { ...workspace, formerRoots }, { ref, capture }) : undefined
}

/** Whether the last checkpoint has all of the folder's `entries`, as they are now. Excluded files are not in it. */
export async function isFullySaved(store: Store, state: SessionState, entries: number | undefined): Promise<boolean> {
  try {
    const found = await compareFolder(store, state)
    return found?.paths.length === 0 && found.entries === entries
  } catch (error) {
    if (hasKind(error, 'capture_failed', 'folder_not_found', 'limit_exceeded', 'snapshot_not_found', 'damaged'))
      return false
    throw error
  }
}

/** Someone may want to look at a parked session's folder, and a session that is due is about to need its own. */
export const canSpareFolder = (store: Store, state: SessionState): boolean =>
  hasLeftFolder(store, state) && !state.parked && state.wakeAt !== 0
