import type { Store } from '../../store-adapters/store.js'
import { isHere, removeIfEmpty } from '../identity.js'
import { removeTree } from '../remove-tree.js'
import { unseed } from './materialize.js'

/** A folder that was being filled. */
export interface Filling {
  readonly root: string
  /** Whether the folder was made for the purpose, and holds nothing else. */
  readonly isOwn: boolean
  /** Set once the folder is known to be the filler's. Until then nothing has been written into it. */
  readonly identity?: string | undefined
  readonly seed?: string | undefined
}

/** Removes what was written, however far that got, and nothing else. */
export async function undoFilling(store: Store, { root, isOwn, identity, seed }: Filling): Promise<void> {
  if (identity === undefined) return isOwn ? removeIfEmpty(root) : undefined
  if (!isHere({ root, identity })) return
  if (seed !== undefined) await unseed(store, root, seed)
  if (isOwn) await removeTree(root)
}
