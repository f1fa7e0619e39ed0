import { UsageError } from '../errors.js'
import { reviveError, storeError } from './stored-error.js'

// msgpackr changes some values silently. Here each becomes plain data that it keeps exactly, or is refused.

export const MAX_VALUE_BYTES = 256 * 1024 * 1024
export const MAX_VALUE_DEPTH = 500
/** An object takes one byte in the store, and some sixty in each copy that a session makes of it. */
export const MAX_VALUE_OBJECTS = 1_000_000

/** Stands for a value that plain data cannot. To be unambiguous, objects with a `$` of their own are wrapped too. */
type Tagged = { $: string; v?: unknown }

const BINARY_TYPES = [
  Uint8Array,
  Uint8ClampedArray,
  Int8Array,
  Uint16Array,
  Int16Array,
  Uint32Array,
  Int32Array,
  Float32Array,
  Float64Array,
  BigInt64Array,
  BigUint64Array,
]
/** Decoding UTF-8 would replace a lone surrogate, and drop a byte order mark at the start. */
const isPlainText = (text: string) =>
  text.charCodeAt(0) !== 0xfeff && (text as string & { isWellFormed(): boolean }).isWellFormed()
/** Keys that mean something here or to msgpackr. */
const SPECIAL_KEYS = new Set(['$', '__proto__', 'constructor', 'toJSON'])
const isPlainKey = (key: string) => !SPECIAL_KEYS.has(key) && isPlainText(key)
const bytesOf = (view: ArrayBufferView) => Buffer.from(new Uint8Array(view.buffer, view.byteOffset, view.byteLength))

class Encoder {
  private readonly path: (string | number)[] = []
  private readonly ancestors: object[] = []
  private bytes = 0
  private objects = 0

  /** Only a value that comes from a user has a `what`, which names it in errors, and is held to the limits. */
  constructor(private readonly what?: string) {}

  encode(value: unknown): unknown {
    const encoded = this.encodeAny(value)
    // What is counted is the result, because some primitives become objects.
    if (typeof encoded === 'object' && encoded !== null && ++this.objects > MAX_VALUE_OBJECTS && this.what)
      this.tooMuch(`has more than ${MAX_VALUE_OBJECTS.toLocaleString('en')} objects and arrays`)
    return encoded
  }

  private encodeAny(value: unknown): unknown {
    this.count(typeof value === 'string' ? value.length : 8)
    switch (typeof value) {
      case 'string':
        if (isPlainText(value)) return value
        // With its buffer, it takes the room of about ten objects.
        this.objects += 9
        return { $: 'utf16', v: Buffer.from(value, 'utf16le') }
      case 'number':
        return Object.is(value, -0) ? { $: '-0' } : value
      case 'bigint':
        return { $: 'bigint', v: value.toString() }
      case 'function':
      case 'symbol':
        return this.refuse(`a ${typeof value}`)
      case 'object': {
        if (value === null) return value
        if (this.ancestors.includes(value)) this.refuse('circular')
        if (this.ancestors.push(value) > MAX_VALUE_DEPTH && this.what)
          this.tooMuch(`is nested more than ${MAX_VALUE_DEPTH} deep`)
        const encoded = this.encodeObject(value)
        this.ancestors.pop()
        return encoded
      }
      default:
        return value
    }
  }

  private encodeAt(key: string | number, value: unknown) {
    this.path.push(key)
    const encoded = this.encode(value)
    this.path.pop()
    return encoded
  }

  /** The copy is made at its full size, because one that grows leaves twice that behind. */
  private encodeAll(items: Iterable<unknown>) {
    const copy = [...items]
    for (let index = 0; index < copy.length; index++) copy[index] = this.encodeAt(index, copy[index])
    return copy
  }

  private encodeObject(value: object): unknown {
    const type = Object.getPrototypeOf(value)?.constructor as { name: string } | undefined
    // By name, because some test runners give their tests an Object and an Array of their own.
    if (type?.name === 'Array') return this.encodeAll(value as unknown[])
    if (!type || type.name === 'Object') return this.encodePlain(value as Record<string, unknown>)
    if (type === Date) return { $: 'Date', v: (value as Date).getTime() }
    if (type === Map || type === Set) return { $: type === Map ? 'Map' : 'Set', v: this.encodeAll(value as Set<never>) }
    if (type === URL) return { $: 'URL', v: (value as URL).href }
    if (type === RegExp) return { $: 'RegExp', v: this.encodeAll([(value as RegExp).source, (value as RegExp).flags]) }
    if (value instanceof Error) return { $: 'Error', v: this.encode(storeError(value)) }
    if (type === ArrayBuffer) return { $: 'ArrayBuffer', v: this.encode(Buffer.from(value as ArrayBuffer)) }
    if (type !== Buffer && !BINARY_TYPES.includes(type as never)) this.refuse(`an instance of ${type.name}`)
    this.count((value as Buffer).byteLength)
    const bytes = bytesOf(value as Buffer)
    return type === Buffer ? bytes : { $: value.constructor.name, v: bytes }
  }

  private encodePlain(value: Record<string, unknown>) {
    const symbols = Object.getOwnPropertySymbols(value)
    if (symbols.some((key) => Object.prototype.propertyIsEnumerable.call(value, key))) this.refuse('keyed by a symbol')
    const keys = Object.keys(value)
    if (!keys.every(isPlainKey)) {
      return { $: 'Object', v: keys.map((key) => [this.encode(key), this.encodeAt(key, value[key])]) }
    }
    const encoded: Record<string, unknown> = {}
    for (const key of keys) {
      this.bytes += key.length
      encoded[key] = this.encodeAt(key, value[key])
    }
    return encoded
  }

  private count(bytes: number) {
    this.bytes += bytes
    if (this.bytes > MAX_VALUE_BYTES && this.what) this.tooMuch(`is larger than ${MAX_VALUE_BYTES / 2 ** 20} MiB`)
  }

  private tooMuch(how: string): never {
    throw new UsageError('limit_exceeded', `The ${this.what} ${how}. Keep data like that in a file of the workspace.`)
  }

  private refuse(why: string): never {
    const path = this.path.map((key) => (typeof key === 'number' ? `[${key}]` : `.${key}`)).join('')
    throw new UsageError(
      'unstorable_value',
      `The ${this.what} cannot be stored: value${path} is ${why}. Use plain data, such as objects, arrays and strings.`,
    )
  }
}

const isPlainAsIs = (value: unknown) =>
  value === undefined ||
  (typeof value === 'number' && value !== 0) ||
  (typeof value === 'string' && value.length <= MAX_VALUE_BYTES && isPlainText(value))

export const encodeValue = (value: unknown, what?: string): unknown =>
  isPlainAsIs(value) ? value : new Encoder(what).encode(value)

/** The value as it would come back from the store, sharing nothing with the original. With `what`, limits apply. */
export const copyValue = <T>(value: T, what?: string): T => decodeValue(encodeValue(value, what)) as T

/** Undoes `encodeValue`, reusing the objects that it is given. */
export function decodeValue(encoded: unknown): unknown {
  if (typeof encoded !== 'object' || encoded === null || Buffer.isBuffer(encoded)) return encoded
  if (Array.isArray(encoded)) {
    for (let index = 0; index < encoded.length; index++) encoded[index] = decodeValue(encoded[index])
    return encoded
  }
  if ('$' in encoded) return untag((encoded as Tagged).$, decodeValue((encoded as Tagged).v) as never)
  const plain = encoded as Record<string, unknown>
  for (const key of Object.keys(plain)) plain[key] = decodeValue(plain[key])
  return plain
}

function untag(tag: string, value: never): unknown {
  switch (tag) {
    case '-0':
      return -0
    case 'utf16':
      return (value as Buffer).toString('utf16le')
    case 'bigint':
      return BigInt(value)
    case 'Object':
      return Object.fromEntries(value)
    case 'Date':
      return new Date(value)
    case 'Map':
      return new Map(value)
    case 'Set':
      return new Set(value)
    case 'URL':
      return new URL(value)
    case 'RegExp':
      return new RegExp(value[0], value[1])
    case 'Error':
      return reviveError(value)
  }
  // Concatenating refuses all but bytes. Given a length instead, the constructor would allocate that much.
  const { buffer } = new Uint8Array(Buffer.concat([value]))
  if (tag === 'ArrayBuffer') return buffer
  const Type = BINARY_TYPES.find(({ name }) => name === tag) as Uint8ArrayConstructor
  return new Type(buffer)
}
