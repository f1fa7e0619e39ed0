import { rmdirSync, statSync } from 'node:fs'
import { hasCode } from '../errors.js'
import { listNames, unlessGone } from './disk/reading.js'

// A path may come to name another folder, here or on another machine, so a folder is known by its identity.

/** The folder's inode and birth time. Undefined if there is no folder at that path. */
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
export const isHere = ({ root, identity }: { root: string; identity: string }) => identityOf(root) === identity

export const isEmpty = (dir: string) => !unlessGone(dir, listNames)?.length

export function removeIfEmpty(dir: string): void {
  try {
    rmdirSync(dir)
  } catch (error) {
    if (!hasCode(error, 'ENOENT', 'ENOTEMPTY', 'EEXIST', 'ENOTDIR')) throw error
  }
}
