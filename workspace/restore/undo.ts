import type { Store } from '../../store-adapters/store.js'
import { isHere, removeIfEmpty } from '../identity.js'
import { removeTree } from '../remove-tree.js'
import { unseed } from './materialize.js'
import { isAllFrom, type Period, removeStage } from './stage.js'

/** A folder that was being seeded. */
export interface Seeding {
  readonly root: string
  /** Whether the folder was made for the purpose, and holds nothing else. */
  readonly isOwn: boolean
  /** Set once the folder is known to belong to this start. Until then nothing has been written into it. */
  readonly identity?: string | undefined
  readonly seed?: string | undefined
  /** In a person's folder: when the seed was written. Until this is set, all of it is in the stage. */
  readonly written?: Period | undefined
}

/**
 * Removes what a seed wrote, however far it got, and nothing else. Unless it `isRecent`, the user may have begun to
 * work in the folder since. If any file there is theirs, everything stays.
 */
export async function undoSeeding(store: Store, seeding: Seeding, { isRecent = false } = {}): Promise<void> {
  const { root, isOwn, identity, seed, written } = seeding
  if (identity === undefined) return isOwn ? removeIfEmpty(root) : undefined
  if (!isHere({ root, identity })) return
  if (!isOwn) await removeStage(root)
  const isSeed = isOwn || isRecent || (written && (await isAllFrom(root, written)))
  if (seed !== undefined && isSeed) await unseed(store, root, seed)
  if (isOwn) await removeTree(root)
}
