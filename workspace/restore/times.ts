import { setTimeout as sleep } from 'node:timers/promises'
import { type Edit, isFolder, isSameContent } from '../compare.js'
import { waitOneTick } from '../disk/stamps.js'
import { childPath, findByName, parentOf, pathsOf } from '../format/names.js'
import { GIT } from '../git/repository.js'
import { everyEntry, type Seen } from '../seen.js'

// Build tools compare times, so what was stale at a moment must be stale in a copy of it, and what was fresh, fresh.

const SECOND = 1_000_000
const microsNow = () => Date.now() * 1000

const BUILT = /(^|\/)(build|dist|out|target|obj|__pycache__)\/|\.(o|obj|lo|a|la|so|dylib|d|out|class|jar|wasm|pyc)$/

/** For a snapshot without times: what looks built is made older than the rest, so that it is built again. */
export function guessTimes(tree: Seen, now = microsNow()): void {
  for (const { path, entry } of everyEntry(tree)) {
    const isBuilt = entry.type === 'file' && (BUILT.test(path) || entry.mode & 0o100)
    entry.time = isBuilt ? now - 2 * SECOND : now
  }
}

/** An entry that a restore's target has, and that the folder will have too. */
type Restored = { readonly path: string; readonly entry: Seen; readonly found: Seen | undefined }

interface Restore {
  readonly found: Seen
  readonly target: Seen
  readonly edits: readonly Edit[]
  readonly sparesGit: boolean
}

/** The target's entries that will be in the folder. With `onlyChanged`, just those whose time will be wrong. */
function restoredIn({ found, target, edits, sparesGit }: Restore, onlyChanged: boolean) {
  const edited = new Set(pathsOf(edits))
  const all: Restored[] = [{ path: '', entry: target, found }]
  for (const folder of all) {
    if (onlyChanged && folder.entry.children === folder.found?.children) continue
    for (const entry of folder.entry.children ?? []) {
      const path = childPath(folder.path, entry.name)
      const found = findByName(folder.found?.children ?? [], entry.name)
      const isThere = edited.has(path) || (isFolder(entry) ? isFolder(found) : isSameContent(entry, found))
      if (isThere && !(sparesGit && entry.name === GIT)) all.push({ path, entry, found })
    }
  }
  // Writing an entry sets its time, and its folder's, to the present.
  const written = new Set([...edited, ...edits.map(({ path }) => parentOf(path))])
  const isOff = ({ path, entry, found }: Restored) =>
    written.has(path) || entry.time !== found?.time || entry.id !== found.id
  return onlyChanged ? all.slice(1).filter(isOff) : all.slice(1)
}

/** The times that a restore must set for the folder to have those that were recorded. */
export const recordedTimes = (restore: Restore): Map<string, number> =>
  new Map(restoredIn(restore, true).map(({ path, entry }) => [path, entry.time]))

/**
 * The times for a folder that keeps excluded files, such as build outputs. A restored file must be newer than those, or
 * it would not be rebuilt. So it, and every entry that was recorded as newer, gets the present time, in the recorded
 * order.
 */
export function presentTimes(restore: Restore, now = microsNow()): Map<string, number> {
  let [oldest, next] = [Infinity, now + 1000]
  for (const { entry, found } of restoredIn(restore, true)) {
    if (isFolder(entry)) continue
    oldest = Math.min(oldest, entry.time)
    // Python and rsync take a file to be unchanged if its size and its whole seconds are.
    const wouldPass = found?.size === entry.size && found.id !== entry.id && found.time <= now
    if (wouldPass) next = Math.max(next, (Math.floor(found.time / SECOND) + 1) * SECOND)
  }
  const moved = oldest === Infinity ? [] : restoredIn(restore, false).filter(({ entry }) => entry.time >= oldest)
  moved.sort((a, b) => a.entry.time - b.entry.time)
  return new Map(
    moved.map(({ path, entry }, index) => [path, entry.time === moved[index - 1]?.entry.time ? next : ++next]),
  )
}

/** Waits until whatever is written next is newer than these times. */
export async function waitUntilAfter(times: Iterable<number>): Promise<void> {
  let latest = 0
  for (const time of times) latest = Math.max(latest, time)
  if (latest === 0) return
  await sleep(Math.max(latest - microsNow(), 0) / 1000)
  await waitOneTick()
}
