import { createHash } from 'node:crypto'
import type { FileHandle } from 'node:fs/promises'
import { HistoryError } from '../errors.js'
import { isSessionId } from '../journal/ids.js'
import { newerFormat } from '../store-adapters/store.js'
import { idOf, MAX_PIECE_BYTES } from '../workspace/index.js'

// An archive is a tar file: the manifest, then entries that are named for their SHA-256, then a checksum of the
// manifest and those names. So its shape can be checked from its headers alone, and each entry when it is read.
// No name in it is ever used as a path.

/** Format 2 added captures. */
const FORMAT = 2
const BLOCK = 512
const MANIFEST = 'belay-session.json'
const CHECKSUM = 'checksum'
const MAX_ENTRIES = 1_000_000
export const MAX_BYTES = { journal: 1024 ** 3, content: MAX_PIECE_BYTES }

export type Section = keyof typeof MAX_BYTES
type Manifest = { readonly id: string; readonly seq: number }
type Located = { readonly name: string; readonly offset: number; readonly size: number }

const paddingOf = (size: number) => (BLOCK - (size % BLOCK)) % BLOCK

export const invalidArchive = (file: string, fault: string, options?: ErrorOptions) =>
  new HistoryError('invalid_archive', `${file} is not a whole Belay archive: ${fault}. Export it again.`, options)

/** The bytes of an archive. */
export async function* encodeArchive(manifest: Manifest, entries: AsyncIterable<[Section, Uint8Array]>) {
  const { Header } = await import('tar/header')
  function* entry(path: string, bytes: Uint8Array) {
    const block = Buffer.alloc(BLOCK)
    new Header({ path, type: 'File', mode: 0o600, size: bytes.length, mtime: new Date(0) }).encode(block)
    yield* [block, bytes, Buffer.alloc(paddingOf(bytes.length))]
  }
  const opening = Buffer.from(`${JSON.stringify({ format: FORMAT, ...manifest })}\n`)
  const checksum = createHash('sha256').update(opening)
  yield* entry(MANIFEST, opening)
  for await (const [section, bytes] of entries) {
    const name = `${section}/${idOf(bytes)}`
    checksum.update(name)
    yield* entry(name, bytes)
  }
  yield* entry(CHECKSUM, Buffer.from(checksum.digest('hex')))
  yield Buffer.alloc(2 * BLOCK)
}

function parseManifest(file: string, bytes: Buffer): Manifest {
  let found: Partial<Manifest & { format: number }> = {}
  try {
    found = Object(JSON.parse(bytes.toString()))
  } catch {}
  const { format = 0, id, seq } = found
  if (typeof format === 'number' && format > FORMAT) throw newerFormat(`The archive ${file}`, format, FORMAT)
  if ([1, FORMAT].includes(format) && isSessionId(id) && typeof seq === 'number') return { id, seq }
  throw invalidArchive(file, 'its manifest is malformed')
}

/** Checks an archive's shape, having read little but its headers. */
export async function openArchive(file: string, handle: FileHandle) {
  const { Header } = await import('tar/header')
  const { size: length } = await handle.stat()
  let at = 0

  async function read(offset: number, size: number): Promise<Buffer> {
    const found = offset + size <= length && (await handle.read(Buffer.alloc(size), 0, size, offset))
    if (found && found.bytesRead === size) return found.buffer
    throw invalidArchive(file, 'it is cut short')
  }

  async function next(): Promise<Located> {
    const block = await read(at, BLOCK)
    const header = new Header()
    try {
      header.decode(block, 0)
    } catch {}
    const { cksumValid, type, path: name = '', size = -1 } = header
    if (!cksumValid || type !== 'File' || size < 0) throw invalidArchive(file, `there is no file at byte ${at}`)
    const offset = at + BLOCK
    at = offset + size + paddingOf(size)
    return { name, offset, size }
  }

  let entry = await next()
  if (entry.name !== MANIFEST || entry.size > 64 * 1024) throw invalidArchive(file, 'it does not begin with a manifest')
  const opening = await read(entry.offset, entry.size)
  const manifest = parseManifest(file, opening)
  const checksum = createHash('sha256').update(opening)
  const sections: Record<Section, Located[]> = { journal: [], content: [] }
  for (let count = 1; (entry = await next()).name !== CHECKSUM; count++) {
    const section = /^(journal|content)\/[0-9a-f]{64}$/.exec(entry.name)?.[1] as Section | undefined
    if (!section) throw invalidArchive(file, `${JSON.stringify(entry.name)} does not belong in it`)
    if (entry.size > MAX_BYTES[section])
      throw invalidArchive(file, `${entry.name} has over ${MAX_BYTES[section]} bytes`)
    if (count > MAX_ENTRIES) throw invalidArchive(file, `it has over ${MAX_ENTRIES} entries`)
    sections[section].push(entry)
    checksum.update(entry.name)
  }
  if (entry.size !== 64 || (await read(entry.offset, 64)).toString() !== checksum.digest('hex'))
    throw invalidArchive(file, 'it does not match its checksum')
  if ((await read(at, 2 * BLOCK)).some(Boolean) || length !== at + 2 * BLOCK)
    throw invalidArchive(file, 'something has been added to it')

  async function* entriesOf(section: Section) {
    for (const { name, offset, size } of sections[section]) {
      const bytes = await read(offset, size)
      const hash = idOf(bytes)
      if (name !== `${section}/${hash}`) throw invalidArchive(file, `${name} does not match its hash`)
      yield { name: hash, bytes }
    }
  }
  return { manifest, length, entriesOf }
}
