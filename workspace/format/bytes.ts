import { hash } from 'node:crypto'
import { StoreError } from '../../errors.js'
import { newerFormat } from '../../store-adapters/store.js'

export const ID_BYTES = 32
const FORMAT = 1

/** What content is stored under: its SHA-256, in hex. */
export const idOf = (bytes: Uint8Array): string => hash('sha256', bytes)

/** Copies a view that is smaller than its buffer, since sending it to a worker would copy the whole buffer. */
export const compact = (bytes: Uint8Array) => (bytes.length === bytes.buffer.byteLength ? bytes : new Uint8Array(bytes))

/** Every format opens with four letters that name it, and its version. */
export const headerOf = (magic: string) => Buffer.from([...Buffer.from(magic), FORMAT])

/** Reads untrusted bytes from front to back. Whatever is wrong with them is a `damaged` error. */
export class ByteReader {
  readonly bytes: Buffer
  readonly #what: string
  at = 0

  constructor(bytes: Uint8Array, what: string) {
    this.bytes = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength)
    this.#what = what
  }

  get done(): boolean {
    return this.at === this.bytes.length
  }

  check(condition: boolean, fault: string): void {
    if (!condition) throw new StoreError('damaged', `${this.#what} is damaged: ${fault}.`)
  }

  header(magic: string): void {
    this.check(this.bytes.toString('latin1', this.#skip(4), this.at) === magic, 'its header is wrong')
    const format = this.uint(1)
    if (format > FORMAT) throw newerFormat(this.#what, format, FORMAT)
    this.check(format === FORMAT, 'its header is wrong')
  }

  uint(length: number): number {
    return this.bytes.readUIntLE(this.#skip(length), length)
  }

  id(): string {
    return this.bytes.toString('hex', this.#skip(ID_BYTES), this.at)
  }

  take(length: number): Buffer {
    return this.bytes.subarray(this.#skip(length), this.at)
  }

  /** All the rest, which must be JSON of a certain shape. */
  json<T>(isWellFormed: (value: unknown) => value is T): T {
    let value: unknown
    try {
      value = JSON.parse(this.take(this.bytes.length - this.at).toString())
    } catch {}
    this.check(isWellFormed(value), 'its JSON is malformed')
    return value as T
  }

  #skip(length: number): number {
    this.check(this.at + length <= this.bytes.length, 'it ends too soon')
    return (this.at += length) - length
  }
}

/** Writes bytes from front to back, up to a capacity that is known in advance. */
export class ByteWriter {
  readonly #bytes: Buffer
  #at = 0

  constructor(capacity: number) {
    this.#bytes = Buffer.allocUnsafe(capacity)
  }

  get written(): Buffer {
    return this.#bytes.subarray(0, this.#at)
  }

  uint(value: number, length: number): this {
    this.#at = this.#bytes.writeUIntLE(value, this.#at, length)
    return this
  }

  id(id: string): this {
    this.#at += this.#bytes.write(id, this.#at, 'hex')
    return this
  }

  put(bytes: Uint8Array): this {
    this.#bytes.set(bytes, this.#at)
    this.#at += bytes.length
    return this
  }
}
