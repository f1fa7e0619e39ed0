import { existsSync, mkdirSync, renameSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import envPaths from 'env-paths'
import { hasCode } from '../errors.js'
import { filesOf, type SessionState } from '../events/state.js'
import type { Workspace } from '../events/types.js'
import { isSessionId } from '../journal/ids.js'
import { foldJournal } from '../journal/read.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import {
  excludeFolder,
  identityOf,
  isHere,
  openFolder,
  removeIfEmpty,
  removeTree,
  snapshot,
} from '../workspace/index.js'
import { StartNote } from './start-notes.js'
import { hasFolderHere, hasStoppedWriting, type Strategy } from './strategy.js'

/** Where per-session folders go when no rig says. */
export function defaultSessionsDir(store: Store): string {
  checkStore(store)
  return join(store.folders.data ?? envPaths('belay', { suffix: '' }).data, 'sessions')
}

/** The paths that a session's own folder may have, in order of preference. An id has no dot, so none is another's. */
function* folderNames(dir: string, id: string, from = 1): Generator<string, never> {
  for (let count = from; ; count++) yield join(dir, count === 1 ? id : `${id}.${count}`)
}

/** The id of the session that a folder is named for, if it is named as Belay names them. */
export function sessionIdOf(root: string): string | undefined {
  const id = basename(root).replace(/\.\d+$/, '')
  return isSessionId(id) ? id : undefined
}

/** Which of its session's names a folder has. */
const folderNumber = (root: string) => Number(/\.(\d{1,9})$/.exec(root)?.[1] ?? 1)

/** False if the path is taken. It is private, since what kept others out of the seed was often a folder above it. */
function makeFolder(path: string): boolean {
  try {
    mkdirSync(path, 0o700)
    return true
  } catch (error) {
    if (hasCode(error, 'EEXIST')) return false
    throw error
  }
}

export const isPerSession = (workspace: Workspace | undefined): workspace is Workspace =>
  workspace?.placement === 'per-session'

/** A folder of Belay's own for each session, inside `dir`. */
export const perSession: Strategy = {
  isOwn: true,
  isShared: false,
  isExclusive: false,

  async acquire(holder, dir, seed) {
    const note = new StartNote(holder)
    await excludeFolder(holder.store, dir)
    let root = dir
    for (root of folderNames(dir, holder.sessionId)) {
      if (existsSync(root)) continue
      await note.write({ isOwn: true, root })
      if (makeFolder(root)) break
    }
    await note.write({ isOwn: true, root, identity: identityOf(root), seed })
    return { root, onCommitted: () => note.drop() }
  },

  async recover(holder, dir, last) {
    const { store, sessionId } = holder
    await excludeFolder(store, dir)
    const former = isPerSession(last.workspace) ? last.workspace.root : undefined
    const isQuiet = hasStoppedWriting(store, last)
    if (former && dirname(former) === dir && isQuiet && hasFolderHere(store, last))
      return { root: former, isBare: false }

    // The number never falls. An owner that wakes writes to its old path, even if that folder was cleared away.
    const from = former ? folderNumber(former) + Number(!isQuiet) : 1
    let root = dir
    for (root of folderNames(dir, sessionId, from)) if (makeFolder(root)) break
    holder.onRelease(({ wasOpened }) => wasOpened || removeIfEmpty(root))
    return { root, isBare: true }
  },

  async release(_, sessionId, workspace) {
    if (sessionIdOf(workspace.root) !== sessionId) return false
    // Moved aside first, so that a resume never takes half a folder for the session's files.
    const aside = { ...workspace, root: `${workspace.root}.removed` }
    if (isHere(workspace)) renameSync(workspace.root, aside.root)
    if (!isHere(aside)) return false
    await removeTree(aside.root)
    return true
  },
}

/** Removes a folder that a session has left for another, and will never come back to. Any other is left alone. */
export async function clearFormerFolder(store: Store, state: SessionState, root: string): Promise<void> {
  const refs = new Set<string>()
  let former: Workspace | undefined
  await foldJournal(store, state.id, undefined, (event) => {
    if (event.type === 'workspace.checkpointed') refs.add(event.ref)
    if (event.type !== 'session.created' && event.type !== 'session.claimed') return
    const { workspace, owner } = event
    if (isPerSession(workspace) && workspace.root === root && owner?.store === store.id && isHere(workspace))
      former = workspace
  })
  if (!former) return
  const { gitignore } = former
  const folder = openFolder(store, root, { own: true, gitignore, last: filesOf(state) })
  try {
    // What an owner wrote after it had lost the session is in no journal, so it is kept as a snapshot.
    if (!refs.has(await folder.capture())) await snapshot(store, root, { gitignore })
    // Another worker may have removed it meanwhile, and the path may be in use again.
    if (isHere(former)) await folder.remove()
  } finally {
    await folder.close()
  }
}
