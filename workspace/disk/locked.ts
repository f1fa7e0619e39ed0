import { chmodSync } from 'node:fs'
import { childPath, native } from '../format/names.js'
import type { Entry } from '../format/pages.js'

// A step can leave an entry that its own user may not read. In a folder of Belay's own, Belay lets itself in.

const NEEDED = { file: 0o400, folder: 0o500, link: 0 }

export const isLocked = ({ type, mode }: Entry): boolean => (mode & NEEDED[type]) !== NEEDED[type]
export const unlockedMode = ({ type, mode }: Entry): number => mode | NEEDED[type]

/** An entry that has gone, or is another user's, is left to fail where it is read. */
export function tryChmod(path: string, mode: number): void {
  try {
    chmodSync(native(path), mode)
  } catch {}
}

/** Each folder comes before what is in it. */
type Locked = readonly { readonly path: string; readonly entry: Entry }[]

export function unlock(root: string, locked: Locked): void {
  for (const { path, entry } of locked) tryChmod(childPath(root, path), unlockedMode(entry))
}

export function whileUnlocked<T>(root: string, locked: Locked, work: () => Promise<T>): Promise<T> {
  unlock(root, locked)
  return work().finally(() => {
    for (const { path, entry } of locked.toReversed()) tryChmod(childPath(root, path), entry.mode)
  })
}
