import { mkdirSync } from 'node:fs'
import { basename, join } from 'node:path'
import envPaths from 'env-paths'
import { hasCode } from '../../errors.js'
import { isSessionId } from '../../journal/ids.js'
import { checkStore, type Store } from '../../store-adapters/store.js'

/** Where per-session folders go when no rig says. */
export function defaultSessionsDir(store: Store): string {
  checkStore(store)
  return join(store.folders.data ?? envPaths('belay', { suffix: '' }).data, 'sessions')
}

/** The paths that a session's own folder may have, in order of preference. An id has no dot, so none is another's. */
export function* folderNames(dir: string, id: string, from = 1): Generator<string, never> {
  for (let count = from; ; count++) yield join(dir, count === 1 ? id : `${id}.${count}`)
}

/** The id of the session that a folder is named for, if it is named as Belay names them. */
export function sessionIdOf(root: string): string | undefined {
  const id = basename(root).replace(/\.\d+$/, '')
  return isSessionId(id) ? id : undefined
}

/** Which of its session's names a folder has. */
export const folderNumber = (root: string) => Number(/\.(\d{1,9})$/.exec(root)?.[1] ?? 1)

/** False if the path is taken. It is private, since what kept others out of the seed was often a folder above it. */
export function makeFolder(path: string): boolean {
  try {
    mkdirSync(path, 0o700)
    return true
  } catch (error) {
    if (hasCode(error, 'EEXIST')) return false
    throw error
  }
}
