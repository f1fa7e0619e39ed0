import { isAbsolute } from 'node:path'
import { Lru } from '../../async/lru.js'
import type { Store } from '../../store-adapters/store.js'
import { entryAt, readFile } from '../browse.js'
import { childPath, namesIn } from '../format/names.js'
import type { SnapshotRef } from '../format/pages.js'
import type { GitView } from '../rules.js'
import { NO_OUTER_RULES } from './ignores.js'
import { GIT, type ReadFile, type Repository, readRepository } from './repository.js'

/** Each repository counts as its tracked paths, and as some more for the rest of it. */
const MAX_CACHED_PATHS = 200_000
const REPOSITORY_WEIGHT = 100
/** By the id of the `.git` folder, which most of a session's snapshots share. So a diff need not read the index. */
const cached = new Lru<Repository>(MAX_CACHED_PATHS)

/** git's rules for a snapshot: those of the repositories that it holds, and those that were around it. */
export function gitInSnapshot(store: Store, ref: SnapshotRef, outer = NO_OUTER_RULES): GitView {
  const read: ReadFile = async (path) => {
    const isInside = !isAbsolute(path) && !namesIn(path).includes('..') && !path.includes('\0')
    const isFile = isInside && (await entryAt(store, ref, path))?.type === 'file'
    return isFile ? readFile(store, ref, path) : Buffer.alloc(0)
  }
  async function repositoryAt(folder: string) {
    const git = await entryAt(store, ref, childPath(folder, GIT))
    // A pointer's id says nothing about what it leads to.
    if (git?.type !== 'folder') return readRepository(read, folder)
    const known = cached.get(git.id)
    if (known) return known
    const repository = await readRepository(read, folder)
    cached.set(git.id, repository, REPOSITORY_WEIGHT + repository.tracked.length)
    return repository
  }
  return { outer, repositoryAt }
}
