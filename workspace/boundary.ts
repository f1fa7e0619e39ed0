import { readFileSync } from 'node:fs'
import { dirname, isAbsolute, join, relative, resolve } from 'node:path'
import { UsageError } from '../errors.js'
import { hasFields, listRecords, parseRecord, segmentOf, writeRecord } from '../store-adapters/records.js'
import { perStore, type Store } from '../store-adapters/store.js'
import { checkFolderArgument, ensureFolder, identityOf } from './disk/folders.js'
import { lstat, readLink, realPath, unlessGone } from './disk/reading.js'
import { childPath, findByName, nameFromBytes, namesIn } from './format/names.js'
import { GIT } from './git/repository.js'
import { coalesced } from './pacing.js'
import { type GitView, Rules } from './rules.js'

// Where a tree ends: what is left out of it although no rule says so, and the links that lead out of it.

export interface Skipped {
  readonly path: string
  readonly reason: 'special_file' | 'git_pointer' | 'store' | 'sessions'
}

/** What a capture leaves out. */
export interface Boundary {
  readonly rules: Rules
  readonly folders: ReadonlyMap<string, Skipped['reason']>
  /** Paths to pass over, whatever the rules say. */
  readonly omits?: (path: string) => boolean
  /** While this stays the same, the stat cache's decisions about what to leave out are still valid. */
  readonly signature: string
}

/** For a folder outside a tree that is captured in order to become part of it. */
export type PartBoundary = Pick<Boundary, 'rules' | 'omits' | 'signature'>

/** A folder with all of these is an embedded store. */
const STORE_MARKS = { 'belay.db': 'file', blobs: 'folder', doorbell: 'file' }
export const STORE_NAMES = Object.keys(STORE_MARKS)
export const EXCLUDED = 'excluded/'
const MAX_LINK_HOPS = 40
const MAX_POINTER_BYTES = 1024 * 1024
/** git's files that can point to another folder: a pattern for the file's path, and one for the pointer in it. */
const POINTERS = [
  [/(^|\/)\.git$/, /^gitdir: (.*)/],
  [/(^|\/)\.git\/(modules\/.+\/)?worktrees\/[^/]+\/gitdir$/, /^(.+)/],
  [/(^|\/)\.git\/(modules\/.+\/)?config(\.worktree)?$/, /^[ \t]*worktree[ \t]*=[ \t]*"?([^"\r\n]+)/im],
] as const

/** A path as seen from the root, if it is inside. */
function inside(root: string, path: string | undefined): string | undefined {
  const found = path === undefined ? path : relative(root, path)
  return found === undefined || found === '..' || found.startsWith('../') ? undefined : found
}

/** The entries that a write to this path could change: the links on the way, and where they lead within the tree. */
export function followLinks(root: string, path: string, hops = 0): string[] {
  const names = namesIn(path)
  let reached = ''
  for (const [i, name] of names.entries()) {
    reached = childPath(reached, name)
    const link = childPath(root, reached)
    const target = unlessGone(link, lstat)?.isSymbolicLink() && readLink(link)
    if (!target) continue
    const next = inside(root, resolve(realPath(link) ?? resolve(dirname(link), target), ...names.slice(i + 1)))
    return [reached, ...(next !== undefined && hops < MAX_LINK_HOPS ? followLinks(root, next, hops + 1) : [])]
  }
  const spelled = process.platform === 'darwin' ? inside(root, realPath(childPath(root, path))) : undefined
  return spelled ? [path, spelled] : [path]
}

/** Whether git, in a copy of the tree, would follow this file or link to a repository or work tree outside it. */
export function pointsOutside(
  root: string,
  path: string,
  entry: { size: number; target?: string | undefined },
): boolean {
  const pattern = path.includes(GIT) && POINTERS.find(([place]) => place.test(path))?.[1]
  if (!pattern) return false
  const pointer = childPath(root, path)
  const read = () =>
    unlessGone(pointer, (path) => nameFromBytes(readFileSync(path)))
      ?.match(pattern)?.[1]
      ?.trimEnd()
  const target = entry.target ?? (entry.size <= MAX_POINTER_BYTES ? read() : undefined)
  if (target === undefined) return false
  const named = join(dirname(pointer), target)
  const leaves = join(dirname(path), target).split('/')[0] === '..'
  return isAbsolute(target) || leaves || inside(root, realPath(named) ?? named) === undefined
}

/** Goes by the sorted entries alone. Opening and closing the database would drop this process's SQLite locks. */
export const isStore = (entries: readonly { name: string; type: string }[]) =>
  Object.entries(STORE_MARKS).every(([name, type]) => findByName(entries, name)?.type === type)

/** A folder that holds sessions. Its identity tells it from a later one, or another machine's, at the same path. */
type Excluded = Readonly<{ path: string; identity: string; host: string; space: string }>

/** True also if the folder cannot be checked, as when permission is denied. */
function mayBeThere({ path, identity }: Excluded): boolean {
  try {
    return identityOf(path) === identity
  } catch {
    return true
  }
}

const exclusionsOf = perStore((store) => {
  const folders = new Map<string, Excluded>()
  let since = 0
  const refresh = coalesced(async () => {
    for await (const record of store.records.list(EXCLUDED, since)) {
      folders.set(record.name, parseRecord(record, isExcluded).value)
      since = record.revision
    }
  })
  return { folders, refresh }
})

export const isExcluded = (value: unknown): value is Excluded => hasFields(value, { path: 'string', host: 'string' })

/** Remembers that a folder holds sessions, so that captures of a tree around it leave it out. Creates it if need be. */
export async function excludeFolder(store: Store, dir: string): Promise<void> {
  const { root: path } = ensureFolder(checkFolderArgument(dir))
  const { host, space } = store.processes.self
  const excluded: Excluded = { path, identity: identityOf(path) ?? '', host, space }
  const name = EXCLUDED + segmentOf(JSON.stringify([path, excluded.identity, host]))
  exclusionsOf(store).folders.set(name, excluded)
  // Check the record each time: gc may have removed it while the folder was moved aside.
  if (!(await store.records.get(name))) await writeRecord(store, name, excluded, 0)
}

/** Forgets this machine's folders of sessions that have gone. */
export async function pruneExclusions(store: Store): Promise<void> {
  const { host, space } = store.processes.self
  for (const { name, value, revision } of await listRecords(store, EXCLUDED, isExcluded)) {
    // Two machines on one server may have the same host name. An embedded store has only one machine.
    const isLocal = value.host === host && (value.space === space || !!store.folders.data)
    if (!isLocal || mayBeThere(value)) continue
    await store.records.remove(name, revision)
    if (mayBeThere(value)) await writeRecord(store, name, value, 0)
  }
}

/** Whether a folder holds this store's sessions, on any machine. */
export async function holdsSessions(store: Store, dir: string): Promise<boolean> {
  await refreshExclusions(store)
  return [...exclusionsOf(store).folders.values()].some(({ path }) => path === dir)
}

/** Learns of the folders that other processes have excluded. */
export const refreshExclusions = (store: Store) => exclusionsOf(store).refresh()

export function boundaryOf(store: Store, root: string, git: GitView | undefined): Boundary {
  const folders = new Map<string, Skipped['reason']>()
  for (const excluded of exclusionsOf(store).folders.values()) {
    const within = excluded.path.startsWith(root) && inside(root, excluded.path)
    if (within && mayBeThere(excluded)) folders.set(within, 'sessions')
  }
  for (const folder of [store.folders.data, store.folders.cache]) {
    const within = inside(root, folder && realPath(folder))
    if (within) folders.set(within, 'store')
    if (within === '') {
      throw new UsageError(
        'invalid_argument',
        `${JSON.stringify(root)} is the store's own folder. Keep the store in a folder of its own.`,
      )
    }
  }
  return { rules: Rules.of(git), folders, signature: JSON.stringify([...folders.keys()]) }
}
