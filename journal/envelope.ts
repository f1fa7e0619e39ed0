import { brotliCompressSync, brotliDecompressSync, constants, crc32 } from 'node:zlib'
import { BelayError, messageOf, StoreError } from '../errors.js'
import { MAX_ENTRY_BYTES } from '../store-adapters/port.js'
import { randomSegment } from '../store-adapters/records.js'
import { newerFormat, type Store } from '../store-adapters/store.js'

// What the journal stores is wrapped as: CRC-32 of the rest (4 bytes), format (1), form (1), body.

/** The newest that can be read. Each thing is stored in the oldest format that can hold it. */
const FORMAT = 2
const HEADER = 6
const Form = { plain: 0, brotli: 1, inBlob: 2, bundle: 3 }
const BLOB_NAME = /^values\/[\w-]{1,128}\/[\w-]{1,64}$/
const COMPRESS_FROM = 2048
const MAX_BODY_BYTES = 2 ** 31 - 1

function wrap(form: number, body: Uint8Array, format = 1): Buffer {
  const bytes = Buffer.allocUnsafe(HEADER + body.length)
  bytes[4] = format
  bytes[5] = form
  bytes.set(body, HEADER)
  bytes.writeUInt32LE(crc32(bytes.subarray(4)))
  return bytes
}

function unwrap(sealed: Uint8Array, what: string): { form: number | undefined; body: Buffer } {
  const bytes = Buffer.isBuffer(sealed) ? sealed : Buffer.from(sealed)
  if (bytes.length < HEADER || bytes.readUInt32LE() !== crc32(bytes.subarray(4))) throw new Error('wrong checksum')
  if (bytes.readUInt8(4) > FORMAT) throw newerFormat(what, bytes.readUInt8(4), FORMAT)
  return { form: bytes[5], body: bytes.subarray(HEADER) }
}

export const VALUES = 'values/'
/** Where a session's large values are. */
export const valuesOf = (sessionId: string) => `${VALUES}${sessionId}/`

export const pointerTo = (blob: string) => wrap(Form.inBlob, Buffer.from(blob))

export interface Sealed {
  /** Small enough for a batch or a record. */
  readonly bytes: Uint8Array
  /** Must be stored before `bytes`, which point at it. */
  readonly blob?: { readonly name: string; readonly bytes: Uint8Array }
}

/** `blobStart` begins the name of the blob, if one is needed. */
export function seal(body: Uint8Array, blobStart: string, format?: number): Sealed {
  const bytes =
    body.length < COMPRESS_FROM
      ? wrap(Form.plain, body, format)
      : wrap(Form.brotli, brotliCompressSync(body, { params: { [constants.BROTLI_PARAM_QUALITY]: 0 } }), format)
  if (bytes.length <= MAX_ENTRY_BYTES) return { bytes }
  const name = `${blobStart}-${randomSegment()}`
  return { bytes: pointerTo(name), blob: { name, bytes } }
}

/** The blob that sealed bytes point at, if they are whole and do. */
export function blobOf(sealed: Uint8Array): string | undefined {
  try {
    return sealed[5] === Form.inBlob ? BLOB_NAME.exec(unwrap(sealed, '').body.toString())?.[0] : undefined
  } catch {
    return undefined
  }
}

/** The last seq of each part, whose blob is named by the prefix and its index. */
type Bundle = { readonly prefix: string; readonly lasts: readonly number[] }

export const sealBundle = (bundle: Bundle) => wrap(Form.bundle, Buffer.from(JSON.stringify(bundle)))

/** The bundle that sealed bytes list, if they are whole and do. */
export function bundleIn(sealed: Uint8Array): Bundle | undefined {
  if (sealed[5] !== Form.bundle) return undefined
  try {
    const { prefix, lasts } = JSON.parse(unwrap(sealed, '').body.toString()) as Bundle
    const isRising = lasts.every((last, index) => Number.isInteger(last) && last > (lasts[index - 1] ?? 0))
    return isRising && prefix.startsWith(VALUES) ? { prefix, lasts } : undefined
  } catch {
    return undefined
  }
}

/**
 * Opens sealed bytes and decodes their body. Whatever is wrong with either is reported as damage to `what`.
 * It gives a promise only if it must fetch a blob, because a long journal is mostly small batches.
 */
export function unseal<T>(
  store: Store,
  sealed: Uint8Array,
  what: string,
  decode: (body: Buffer) => T,
  remedy = 'Restore it from a backup or an export',
): T | Promise<T> {
  const blob = blobOf(sealed)
  const open = (bytes: Uint8Array | undefined) => {
    try {
      if (!bytes) throw new Error(`its blob ${blob} is missing`)
      const { form, body } = unwrap(bytes, what)
      return decode(form === Form.brotli ? brotliDecompressSync(body, { maxOutputLength: MAX_BODY_BYTES }) : body)
    } catch (cause) {
      if (cause instanceof BelayError) throw cause
      const message = `${what} is damaged (${messageOf(cause)}). ${remedy}.`
      throw new StoreError('damaged', message, { cause })
    }
  }
  return blob ? store.blobs.get(blob).then(open) : open(sealed)
}
