import { sumOf } from '../../async/iterables.js'
import { ByteReader, ByteWriter, headerOf, ID_BYTES, idOf } from './bytes.js'
import { MAX_CHUNK, MIN_CHUNK } from './chunks.js'
import { nameFromBytes, nameToBytes } from './names.js'

/** 64 hex characters that name a tree of files. Equal trees have equal refs. */
export type SnapshotRef = string

/** A stored object and how much it stands for: bytes of a file, or entries at any depth of a folder. */
export interface Part {
  readonly id: string
  readonly size: number
}

export interface Entry {
  readonly name: string
  readonly type: 'file' | 'folder' | 'link'
  /** The permission bits. */
  readonly mode: number
  /** The bytes of a file or of a link's target. For a folder, the entries in it at any depth. */
  readonly size: number
  /** Equal for equal content of one type. A folder's id is a ref. */
  readonly id: string
  /** Where a link points. */
  readonly target?: string | undefined
}

/** A run of a folder's entries, or the parts that make up a large folder or a large file. */
export type Page = { readonly size: number } & (
  | { readonly kind: 'entries'; readonly entries: readonly Entry[] }
  | { readonly kind: 'folder' | 'file'; readonly parts: readonly Part[] }
)
export type EncodedPage = Part & { readonly bytes: Buffer }

export const MAX_ENTRIES = 10_000_000
export const MAX_FILE_BYTES = 2 ** 40
/** No system takes a longer path, name or link target. */
export const MAX_PATH = 4096
export const PERMISSIONS = 0o777

const MAGIC = 'BLYT'
const HEADER = headerOf(MAGIC)
const KINDS = ['entries', 'folder', 'file'] as const
const TYPES = ['file', 'folder', 'link'] as const
const SIZE_BYTES = 6

/** Longer lists are split, so that one edit stores one short page on each level. */
const UNSPLIT_ITEMS = 64
const AVERAGE_ITEMS = 32
/** Even with the longest names and targets, such a page fits a frame. */
const MAX_ITEMS = 128

const weightOf = (entry: Entry) => (entry.type === 'folder' ? entry.size + 1 : 1)
export const totalSize = (parts: readonly { size: number }[]) => sumOf(parts, (part) => part.size)

/** Whether this part of a file is a chunk, and not a page of further parts. */
export const isChunk = (part: { size: number }) => part.size <= MAX_CHUNK

export const isPage = (bytes: Buffer) => bytes.toString('latin1', 0, MAGIC.length) === MAGIC

function startPage(kind: Page['kind'], capacity: number): ByteWriter {
  return new ByteWriter(HEADER.length + 1 + capacity).put(HEADER).uint(KINDS.indexOf(kind), 1)
}

const endPage = ({ written }: ByteWriter, size: number): EncodedPage => ({ id: idOf(written), size, bytes: written })

function encodeEntries(entries: readonly Entry[]): EncodedPage {
  const room = ({ name, size, type }: Entry) => 5 + 3 * name.length + SIZE_BYTES + (type === 'link' ? size : ID_BYTES)
  const page = startPage('entries', sumOf(entries, room))
  let size = 0
  for (const entry of entries) {
    const name = nameToBytes(entry.name)
    page
      .uint(TYPES.indexOf(entry.type), 1)
      .uint(entry.mode, 2)
      .uint(name.length, 2)
      .put(name)
      .uint(entry.size, SIZE_BYTES)
    if (entry.target === undefined) page.id(entry.id)
    else page.put(nameToBytes(entry.target))
    size += weightOf(entry)
  }
  return endPage(page, size)
}

function encodeParts(kind: 'folder' | 'file', parts: readonly Part[]): EncodedPage {
  const page = startPage(kind, parts.length * (SIZE_BYTES + ID_BYTES))
  for (const { id, size } of parts) page.uint(size, SIZE_BYTES).id(id)
  return endPage(page, totalSize(parts))
}

/** Splits a list after the items whose hashes say so. An edit elsewhere in the list then moves no boundary. */
function* split<T>(items: readonly T[], hashOf: (item: T) => number): Generator<readonly T[]> {
  let start = 0
  for (let end = 1; items.length > UNSPLIT_ITEMS && end < items.length; end++) {
    const length = end - start
    if (length === MAX_ITEMS || (length > 1 && hashOf(items[end - 1] as T) % AVERAGE_ITEMS === 0)) {
      yield items.slice(start, end)
      start = end
    }
  }
  yield items.slice(start)
}

function hashOfName({ name }: Entry): number {
  let hash = 0x811c9dc5
  for (let i = 0; i < name.length; i++) hash = Math.imul(hash ^ name.charCodeAt(i), 0x01000193)
  return Math.imul(hash ^ (hash >>> 15), 0x85ebca6b) >>> 24
}

/** A folder's entries, in the groups that share a page. */
export const groupsOf = <T extends Entry>(entries: readonly T[]) => split(entries, hashOfName)

/** The pages above these parts, with the top one last. */
export function* pagesOver(kind: 'folder' | 'file', parts: readonly Part[]): Generator<EncodedPage> {
  if (parts.length === 1) return
  const above: Part[] = []
  for (const group of split(parts, ({ id }) => Number.parseInt(id.slice(0, 2), 16))) {
    const page = encodeParts(kind, group)
    // Readers tell a chunk from a page by its size, so a few small chunks get no page of their own.
    if (group.length === 1 || (kind === 'file' && isChunk(page))) above.push(...group)
    else {
      above.push(page)
      yield page
    }
  }
  yield* pagesOver(kind, above)
}

/** The pages of a folder, given its entries sorted by name, with the top one last. */
export function* pagesOfFolder(entries: readonly Entry[]): Generator<EncodedPage> {
  const parts: Part[] = []
  for (const group of groupsOf(entries)) {
    const page = encodeEntries(group)
    parts.push({ id: page.id, size: page.size })
    yield page
  }
  yield* pagesOver('folder', parts)
}

export const EMPTY_PAGE = encodeEntries([])
/** The snapshot of an empty folder, which every store has. */
export const EMPTY_REF: SnapshotRef = EMPTY_PAGE.id

function decodeEntry(reader: ByteReader): Entry {
  const type = TYPES[reader.uint(1)] as Entry['type']
  const mode = reader.uint(2)
  const name = nameFromBytes(reader.take(reader.uint(2)))
  const size = reader.uint(SIZE_BYTES)
  reader.check(type !== undefined && mode <= PERMISSIONS && size <= MAX_FILE_BYTES, 'an entry is malformed')
  reader.check(name.length <= MAX_PATH && !/^\.{0,2}$|[/\0]/.test(name), 'a name would leave its folder')
  if (type !== 'link') return { name, type, mode, size, id: reader.id(), target: undefined }
  const target = reader.take(size)
  reader.check(size > 0 && size <= MAX_PATH && !target.includes(0), 'a link is malformed')
  return { name, type, mode, size, id: idOf(target), target: nameFromBytes(target) }
}

export function decodePage(bytes: Uint8Array): Page {
  const reader = new ByteReader(bytes, 'A page of a snapshot')
  reader.header(MAGIC)
  const kind = KINDS[reader.uint(1)] as Page['kind']
  reader.check(kind !== undefined, 'its kind is unknown')
  const entries: Entry[] = []
  const parts: Part[] = []
  let size = 0
  while (!reader.done) {
    reader.check(entries.length + parts.length < MAX_ITEMS, 'it is too long')
    if (kind === 'entries') {
      const entry = decodeEntry(reader)
      reader.check((entries.at(-1)?.name ?? '') < entry.name, 'its names are out of order')
      entries.push(entry)
      size += weightOf(entry)
    } else {
      const part = { size: reader.uint(SIZE_BYTES), id: reader.id() }
      // Without a minimum, a forged archive could make a few small pages expand into a huge amount of work.
      reader.check(part.size >= (kind === 'file' && !reader.done ? MIN_CHUNK : 1), 'a part is too small')
      parts.push(part)
      size += part.size
    }
  }
  reader.check(size <= (kind === 'file' ? MAX_FILE_BYTES : MAX_ENTRIES), 'it stands for more than a snapshot can hold')
  reader.check(kind === 'entries' || parts.length > 1, 'it has too few parts')
  return kind === 'entries' ? { kind, size, entries } : { kind, size, parts }
}
