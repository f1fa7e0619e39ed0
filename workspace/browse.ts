import { SnapshotError, UsageError } from '../errors.js'
import type { Store } from '../store-adapters/store.js'
import { contentOf, damagedAt, findEntry, findRoot, readEntries, readRoot } from './content/trees.js'
import { childPath, cleanPath, namesIn, nameToBytes } from './format/names.js'
import { type Entry, MAX_PATH, type SnapshotRef } from './format/pages.js'

export const hasSnapshot = async (store: Store, ref: SnapshotRef): Promise<boolean> => !!(await findRoot(store, ref))

/** The entry at a path, or undefined. Links are never followed. */
export async function entryAt(store: Store, ref: SnapshotRef, path: string): Promise<Entry | undefined> {
  let entry: Entry | undefined = await readRoot(store, ref)
  let reached = ''
  for (const name of namesIn(cleanPath(path))) {
    entry = entry?.type === 'folder' ? await findEntry(store, entry, name, reached) : undefined
    reached = childPath(reached, name)
  }
  return entry && { ...entry }
}

async function expectAt(store: Store, ref: SnapshotRef, path: string, types: Entry['type'][]): Promise<Entry> {
  const entry = await entryAt(store, ref, path)
  if (entry && types.includes(entry.type)) return entry
  const instead = entry ? `It is a ${entry.type}.` : 'Check the path, which starts at the top of the snapshot.'
  const kind = types[0] === 'folder' ? 'folder_not_found' : 'file_not_found'
  throw new SnapshotError(kind, `Snapshot ${ref} has no ${types[0]} ${JSON.stringify(path)}. ${instead}`)
}

async function* bytesOf(store: Store, entry: Entry, path: string): AsyncGenerator<Buffer> {
  if (entry.target === undefined) yield* contentOf(store, entry, path)
  else yield nameToBytes(entry.target)
}

/** A file's bytes, piece by piece. For a link, as in git, they are its target. */
export async function* streamFile(store: Store, ref: SnapshotRef, path: string): AsyncGenerator<Buffer> {
  yield* bytesOf(store, await expectAt(store, ref, path, ['file', 'link']), path)
}

const MAX_WHOLE_FILE = 2 ** 31

/** A file's bytes. For a link, as in git, they are its target. */
export async function readFile(store: Store, ref: SnapshotRef, path: string): Promise<Buffer> {
  const entry = await expectAt(store, ref, path, ['file', 'link'])
  if (entry.size > MAX_WHOLE_FILE) {
    throw new UsageError('limit_exceeded', `${JSON.stringify(path)} is larger than 2 GiB. Read it with streamFile.`)
  }
  const whole = Buffer.alloc(entry.size)
  let at = 0
  for await (const piece of bytesOf(store, entry, path)) at += piece.copy(whole, at)
  return whole
}

/** A folder's entries, sorted by name. */
export async function listFolder(store: Store, ref: SnapshotRef, path = ''): Promise<Entry[]> {
  const entries = await readEntries(store, [await expectAt(store, ref, path, ['folder'])], path)
  return entries.map((entry) => ({ ...entry }))
}

/** Every entry of a snapshot, each folder just before what is in it. */
export async function* walk(store: Store, ref: SnapshotRef): AsyncGenerator<Entry & { readonly path: string }> {
  for (let stack = [{ ...(await readRoot(store, ref)), path: '' }], next; (next = stack.pop()); ) {
    const { path, type } = next
    if (path.length > MAX_PATH) throw damagedAt([path])
    if (path) yield { ...next }
    if (type !== 'folder') continue
    for (const entry of (await readEntries(store, [next], path)).reverse())
      stack.push({ ...entry, path: childPath(path, entry.name) })
  }
}
