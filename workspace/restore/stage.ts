import { chmodSync, lstatSync } from 'node:fs'
import { folderNotEmpty } from '../boundary.js'
import { actOn } from '../disk/actions.js'
import { listNames, lstat, unlessGone } from '../disk/reading.js'
import { draftOf } from '../disk/writing.js'
import { childPath, native } from '../format/names.js'
import { paced } from '../pacing.js'
import { removeTree } from '../remove-tree.js'

// Cleaning up after a killed seed must not remove equal files that the user has put there since. So a seed is first
// written into a staging folder with a name of Belay's. It moves out once the period of its writing is recorded.

export const STAGE = draftOf('seed')

/** By the file system's own clock. */
export type Period = readonly [from: number, to: number]

/** Makes the stage. Resolves to a function that gives the period from then until its call. */
export async function openStage(root: string): Promise<() => Period> {
  const made = await actOn(root, 'makeFolder', [STAGE], (path) => [path, 0o700])
  if (!made.get(STAGE)) throw folderNotEmpty(root)
  const stage = native(childPath(root, STAGE))
  const { ctimeMs: from, mode } = lstatSync(stage)
  return () => {
    chmodSync(stage, mode)
    return [from, lstatSync(stage).ctimeMs]
  }
}

export const removeStage = (root: string) => removeTree(childPath(root, STAGE))

/** Whether every file and link at or below a path was made in that period, and not written to since. */
export async function isAllFrom(path: string, period: Period): Promise<boolean> {
  const stats = await paced(() => unlessGone(path, lstat))
  if (!stats) return true
  const [from, to] = period
  const made = stats.birthtimeMs || stats.ctimeMs
  if (!stats.isDirectory()) return from <= made && made <= to && stats.mtimeMs <= to
  for (const name of unlessGone(path, listNames) ?? [])
    if (!(await isAllFrom(childPath(path, name), period))) return false
  return true
}
