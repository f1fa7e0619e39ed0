import { constants } from 'node:fs'
import { open } from 'node:fs/promises'
import { inLanes } from '../../async/iterables.js'
import { hasCode } from '../../errors.js'
import { childPath, namesIn, native } from '../format/names.js'
import { inBatches } from './pool.js'
import { type Actions, unwritable } from './writing.js'

const ACTION_COST = 0.02

/** Runs one action on many paths under a root, in any order. Resolves to its result for each item. */
export async function actOn<Name extends keyof Actions, T>(
  root: string,
  action: Name,
  items: readonly T[],
  argumentsOf: (item: T) => Parameters<Actions[Name]>,
): Promise<Map<T, ReturnType<Actions[Name]>>> {
  const answers = new Map<T, ReturnType<Actions[Name]>>()
  await inBatches(
    items,
    () => ACTION_COST,
    async (batch, run) => {
      const results = await run('act', { action, root, calls: batch.map(argumentsOf) })
      batch.forEach((item, i) => answers.set(item, results[i] as ReturnType<Actions[Name]>))
    },
  )
  return answers
}

/** Groups items by the depth of their paths, outermost first. Those of one depth do not depend on each other. */
export function byDepth<T extends { readonly path: string }>(items: readonly T[]): T[][] {
  const levels: T[][] = []
  for (const item of items) (levels[namesIn(item.path).length] ??= []).push(item)
  return levels.filter(Boolean)
}

/** Makes files and folders survive a power cut. Many at once, so that the file system can commit them together. */
export function syncPaths(root: string, paths: Iterable<string>): Promise<void> {
  return inLanes(paths, 16, async (relative) => {
    const path = childPath(root, relative)
    try {
      const handle = await open(native(path), constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK)
      await handle.sync().finally(() => handle.close())
    } catch (error) {
      // The entry has gone, or is of a kind that has nothing to sync.
      if (!hasCode(error, 'ENOENT', 'ENOTDIR', 'ELOOP', 'EINVAL', 'ENXIO', 'EROFS')) throw unwritable(path, error)
    }
  })
}
