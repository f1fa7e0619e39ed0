import { promisify } from 'node:util'
import { brotliCompress, brotliCompressSync, brotliDecompress, brotliDecompressSync, constants } from 'node:zlib'
import { sumOf } from '../../async/iterables.js'
import { ByteReader, ByteWriter, compact, headerOf, ID_BYTES, idOf } from './bytes.js'
import { type Part, type SnapshotRef, totalSize } from './pages.js'

// A pack is a table, then frames. A frame is objects, compressed together.

export const MAX_FRAME_BYTES = 1280 * 1024
/** Keeps a pack's table within one record. */
export const MAX_PACK_OBJECTS = 12_000

const MAGIC = 'BLYP'
const HEADER = headerOf(MAGIC)
const BROTLI = 1
const ROW_BYTES = ID_BYTES + 4
const CHECKSUM_BYTES = 8

export interface PackedFrame {
  readonly objects: readonly Part[]
  readonly stored: Uint8Array
}

/** Where a frame lies in its pack, and its size once decompressed. */
export interface FrameExtent {
  readonly offset: number
  readonly length: number
  readonly size: number
}

export interface PackTable {
  /** The snapshots that this pack pins while its writer's gc lease lasts. */
  readonly pins: readonly SnapshotRef[]
  readonly frames: readonly (FrameExtent & { readonly objects: readonly Part[] })[]
  /** Of the whole pack. */
  readonly length: number
}

const checksumOf = (bytes: Buffer) => Buffer.from(idOf(bytes), 'hex').subarray(0, CHECKSUM_BYTES)

export function encodePack(
  frames: readonly PackedFrame[],
  pins: readonly SnapshotRef[] = [],
): { table: Buffer; bytes: Buffer } {
  const room = sumOf(frames, ({ objects, stored }) => 8 + objects.length * ROW_BYTES + stored.length)
  const pack = new ByteWriter(HEADER.length + 7 + pins.length * ID_BYTES + CHECKSUM_BYTES + room)
  pack.put(HEADER).uint(BROTLI, 1).uint(pins.length, 2)
  for (const pin of pins) pack.id(pin)
  pack.uint(frames.length, 4)
  for (const { objects, stored } of frames) {
    pack.uint(stored.length, 4).uint(objects.length, 4)
    for (const { id, size } of objects) pack.id(id).uint(size, 4)
  }
  const table = pack.put(checksumOf(pack.written)).written
  for (const { stored } of frames) pack.put(stored)
  return { table, bytes: pack.written }
}

/** Reads the table at the start of these bytes. The frames need not follow. */
export function decodeTable(bytes: Uint8Array, what: string): PackTable {
  const reader = new ByteReader(bytes, what)
  reader.header(MAGIC)
  reader.check(reader.uint(1) === BROTLI, 'its codec is unknown')
  const pins = Array.from({ length: reader.uint(2) }, () => reader.id())
  const frames = []
  let room = MAX_PACK_OBJECTS
  for (let count = reader.uint(4); count > 0; count--) {
    const length = reader.uint(4)
    const rows = reader.uint(4)
    reader.check(rows > 0 && (room -= rows) >= 0, 'it lists too many objects, or none')
    const objects = Array.from({ length: rows }, () => ({ id: reader.id(), size: reader.uint(4) }))
    const size = totalSize(objects)
    reader.check(size <= MAX_FRAME_BYTES && length <= 2 * MAX_FRAME_BYTES, 'a frame is too large')
    frames.push({ offset: 0, length, size, objects })
  }
  const expected = checksumOf(reader.bytes.subarray(0, reader.at))
  reader.check(expected.equals(reader.take(CHECKSUM_BYTES)), 'its table does not match its checksum')
  let length = reader.at
  for (const frame of frames) {
    frame.offset = length
    length += frame.length
  }
  return { pins, frames, length }
}

/** Below this, handing a frame to one of Node's threads takes longer than compressing it. */
const WORTH_A_THREAD = 256 * 1024

/**
 * Quality 2 is the lowest whose output is quick to decompress. A small frame holds up the main thread, so it gets
 * quality 1, which takes half the time for 8% more bytes. The window is the size of a frame.
 */
export async function compress(raw: Uint8Array): Promise<Uint8Array> {
  const [run, quality] = raw.length < WORTH_A_THREAD ? [brotliCompressSync, 1] : [promisify(brotliCompress), 2]
  const params = { [constants.BROTLI_PARAM_QUALITY]: quality, [constants.BROTLI_PARAM_LGWIN]: 20 }
  return compact(await run(raw, { params, chunkSize: raw.length + 1024 }))
}

const limitedTo = (size: number) => ({ maxOutputLength: size + 1, chunkSize: size + 64 })

/** A frame's objects, or nothing if it is damaged. It never grows past the size that its table gives. */
export function decompress(stored: Uint8Array, size: number): Buffer | undefined {
  try {
    return brotliDecompressSync(stored, limitedTo(size))
  } catch {
    return undefined
  }
}

/** The same, on one of Node's own threads. */
export const decompressAsync = (stored: Uint8Array, size: number): Promise<Buffer | undefined> =>
  promisify(brotliDecompress)(stored, limitedTo(size)).catch(() => undefined)

/** An object out of a decompressed frame, if it is what its id says. */
export function objectIn(raw: Buffer | undefined, { id, offset, size }: Part & { offset: number }): Buffer | undefined {
  const bytes = raw?.subarray(offset, offset + size)
  return bytes?.length === size && idOf(bytes) === id ? bytes : undefined
}
