import { mapAhead } from '../async/iterables.js'
import { hasKind } from '../errors.js'
import type { SessionState } from '../events/state.js'
import { findState } from '../journal/state-cache.js'
import { canSpareFolder, isFullySaved, sessionIdOf, strategyOf } from '../placement/index.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { identityOf, measureFolder } from '../workspace/index.js'

export interface FolderUsage {
  /** Its session. */
  readonly id: string
  readonly root: string
  /** On disk. */
  readonly bytes: number
  /** Whether `freeFolder` would remove it. */
  readonly canFree: boolean
}

/** A session that was taken from an owner who might wake has left a folder behind, besides its present one. */
function rootsOf(store: Store, { id, owner, workspace, formerRoots }: SessionState): string[] {
  if (!workspace || !strategyOf(workspace).isOwn || owner?.store !== store.id) return []
  return [workspace.root, ...formerRoots].filter((root) => sessionIdOf(root) === id && identityOf(root))
}

/** The folders that Belay has made for sessions on this machine, largest first. */
export async function folderUsage(store: Store): Promise<FolderUsage[]> {
  checkStore(store)
  const stateOf = ({ id }: { id: string }) =>
    findState(store, id).catch((error: unknown) => {
      if (!hasKind(error, 'damaged', 'newer_format')) throw error
    })
  const folders: FolderUsage[] = []
  await store.retryEach(async () => {
    for await (const state of mapAhead(store.logs.list(), stateOf)) {
      if (!state) continue
      for (const root of rootsOf(store, state)) {
        const { bytes, entries } = await measureFolder(root)
        const isSpare = root === state.workspace?.root && canSpareFolder(store, state)
        folders.push({ id: state.id, root, bytes, canFree: isSpare && (await isFullySaved(store, state, entries)) })
      }
    }
  })
  return folders.sort((a, b) => b.bytes - a.bytes)
}
