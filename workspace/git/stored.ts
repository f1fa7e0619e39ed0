import { isAbsolute } from 'node:path'
import type { Store } from '../../store-adapters/store.js'
import { entryAt, readFile } from '../browse.js'
import { namesIn } from '../format/names.js'
import type { SnapshotRef } from '../format/pages.js'
import type { GitView } from '../rules.js'
import { NO_OUTER_RULES } from './ignores.js'
import { type ReadFile, readRepository } from './repository.js'

/** git's rules for a snapshot: those of the repositories that it holds, and those that were around it. */
export function gitInSnapshot(store: Store, ref: SnapshotRef, outer = NO_OUTER_RULES): GitView {
  const read: ReadFile = async (path) => {
    const isInside = !isAbsolute(path) && !namesIn(path).includes('..') && !path.includes('\0')
    const isFile = isInside && (await entryAt(store, ref, path))?.type === 'file'
    return isFile ? readFile(store, ref, path) : Buffer.alloc(0)
  }
  return { outer, repositoryAt: (folder) => readRepository(read, folder) }
}
