import { mkdirSync, readdirSync, realpathSync, rmdirSync, statSync } from 'node:fs'
import { basename, join } from 'node:path'
import envPaths from 'env-paths'
import { hasCode } from '../../errors.js'
import type { Workspace } from '../../events/types.js'
import { isSessionId } from '../../journal/ids.js'
import { checkStore, type Store } from '../../store-adapters/store.js'

/** Where per-session folders go when no rig says. */
export function defaultSessionsDir(store: Store): string {
  checkStore(store)
  return join(store.folders.data ?? envPaths('belay', { suffix: '' }).data, 'sessions')
}

/** Undefined if there is no folder at that path. */
export function identityOf(path: string): string | undefined {
  try {
    const stats = statSync(path, { bigint: true })
    return stats.isDirectory() ? `${stats.ino}-${stats.birthtimeNs}` : undefined
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ENOTDIR')) return undefined
    throw error
  }
}

/** Whether the very folder that was recorded is on this machine. */
export const isHere = ({ root, identity }: Pick<Workspace, 'root' | 'identity'>) => identityOf(root) === identity

export const isEmpty = (dir: string) => identityOf(dir) === undefined || readdirSync(dir).length === 0

/** Makes a folder if it is missing. `made` is the outermost folder that this created. */
export function ensureFolder(dir: string): { real: string; made: string | undefined } {
  const made = mkdirSync(dir, { recursive: true })
  return { real: realpathSync(dir), made }
}

export function removeIfEmpty(dir: string): void {
  try {
    rmdirSync(dir)
  } catch (error) {
    if (!hasCode(error, 'ENOENT', 'ENOTEMPTY', 'EEXIST', 'ENOTDIR')) throw error
  }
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
