import { collect } from '../../async/iterables.js'
import { Lru } from '../../async/lru.js'
import { hasKind, SnapshotError, StoreError } from '../../errors.js'
import { perStore, type Store } from '../../store-adapters/store.js'
import { findByName, listPaths } from '../format/names.js'
import { decodePage, type Entry, isChunk, isPage, type Page, type Part, type SnapshotRef } from '../format/pages.js'
import { paced } from '../pacing.js'
import { catalogOf } from './catalog.js'
import { readObject } from './objects.js'

export const isRef = (text: unknown): text is SnapshotRef => typeof text === 'string' && /^[0-9a-f]{64}$/.test(text)

export function checkRef(ref: SnapshotRef): void {
  if (isRef(ref)) return
  throw new SnapshotError(
    'invalid_ref',
    `${JSON.stringify(ref)} is not a snapshot ref. A ref is 64 hex characters, as snapshot() returns it.`,
  )
}

export const snapshotNotFound = (ref: SnapshotRef) =>
  new SnapshotError(
    'snapshot_not_found',
    `Snapshot ${ref} is not in this store. Open the store that holds it, or capture the folder again.`,
  )

export const damagedAt = (paths: readonly string[], { ref, ...options }: ErrorOptions & { ref?: SnapshotRef } = {}) =>
  new StoreError(
    'damaged',
    `The stored content of ${listPaths(paths)}${ref ? ` in snapshot ${ref}` : ''} is missing or damaged. ` +
      'Capturing the same content again repairs it.',
    options,
  )

/** Weighed in entries. */
const decodedPages = perStore(() => new Lru<Page>(100_000))

async function loadPage(store: Store, id: string, path: string): Promise<Page> {
  const known = decodedPages(store).get(id)
  if (known) return paced(() => known)
  const bytes = await readObject(store, id)
  if (!bytes) throw damagedAt([path])
  try {
    const page = await paced(() => decodePage(bytes))
    decodedPages(store).set(id, page, 1 + (page.kind === 'entries' ? page.entries : page.parts).length)
    return page
  } catch (cause) {
    throw hasKind(cause, 'damaged') ? damagedAt([path], { cause }) : cause
  }
}

/** A page, checked against what its parent says of it. `path` is for errors. */
export async function readPage(store: Store, part: Part, type: 'folder' | 'file', path: string): Promise<Page> {
  const page = await loadPage(store, part.id, path)
  if (page.size !== part.size || (page.kind === 'file') !== (type === 'file')) throw damagedAt([path])
  return page
}

/** A snapshot as an entry without a name, or nothing if the store does not have it. */
export async function findRoot(store: Store, ref: SnapshotRef): Promise<Entry | undefined> {
  checkRef(ref)
  const catalog = catalogOf(store)
  await catalog.catchUp()
  const bytes = await readObject(store, ref)
  if (!bytes && catalog.places(ref).some(({ frame }) => !catalog.condemned.has(frame.pack))) throw damagedAt([''])
  const page = bytes && isPage(bytes) ? await loadPage(store, ref, '') : undefined
  if (!page || page.kind === 'file') return undefined
  return { name: '', type: 'folder', mode: 0o755, size: page.size, id: ref, target: undefined }
}

export async function readRoot(store: Store, ref: SnapshotRef): Promise<Entry> {
  const root = await findRoot(store, ref)
  if (!root) throw snapshotNotFound(ref)
  return root
}

/** The entries under some parts of a folder, sorted by name. */
export async function readEntries(store: Store, parts: readonly Part[], path: string): Promise<Entry[]> {
  const entries: Entry[] = []
  for (let stack = parts.toReversed(), part; (part = stack.pop()); ) {
    const page = await readPage(store, part, 'folder', path)
    if (page.kind !== 'entries') stack.push(...page.parts.toReversed())
    // One name twice could be a link, and then a folder that is written through it.
    else if (entries.length > 0 && (entries.at(-1) as Entry).name >= (page.entries[0] as Entry).name)
      throw damagedAt([path])
    else entries.push(...page.entries)
  }
  return entries
}

/** One entry of a folder, without reading all of a large one. */
export async function findEntry(store: Store, folder: Part, name: string, path: string): Promise<Entry | undefined> {
  const firstName = async (part: Part): Promise<string> => {
    const page = await readPage(store, part, 'folder', path)
    return page.kind === 'entries' ? (page.entries[0] as Entry).name : firstName(page.parts[0] as Part)
  }
  const page = await readPage(store, folder, 'folder', path)
  if (page.kind === 'entries') return findByName(page.entries, name)
  let low = 0
  for (let high = page.parts.length; high - low > 1; ) {
    const middle = (low + high) >>> 1
    if ((await firstName(page.parts[middle] as Part)) <= name) low = middle
    else high = middle
  }
  return findEntry(store, page.parts[low] as Part, name, path)
}

/** A file's chunks, in order. */
export async function* chunksOf(store: Store, file: Part, path: string): AsyncGenerator<Part> {
  for (let stack = [file], part; (part = stack.pop()); ) {
    const page = isChunk(part) ? undefined : await readPage(store, part, 'file', path)
    if (page?.kind === 'file') stack.push(...page.parts.toReversed())
    else yield part
  }
}

export async function* contentOf(store: Store, file: Part, path: string): AsyncGenerator<Buffer> {
  for await (const { id, size } of chunksOf(store, file, path)) {
    const bytes = await readObject(store, id)
    if (bytes?.length !== size) throw damagedAt([path])
    yield Buffer.from(bytes)
  }
}

export const bytesOf = async (store: Store, file: Part, path: string) =>
  Buffer.concat(await collect(contentOf(store, file, path)))
