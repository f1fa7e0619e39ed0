import { StoreError, UsageError } from '../errors.js'
import { type Batch, MAX_ENTRY_BYTES, type StoreAdapter } from './port.js'

const MAX_NAME_LENGTH = 400
const SHAPES = { id: /^[\w-]+$/, name: /^[\w-]+(\/[\w-]+)*$/, prefix: /^([\w-]+\/)+$/ }

const isShaped = (text: unknown, shape: keyof typeof SHAPES) =>
  typeof text === 'string' && text.length <= MAX_NAME_LENGTH && SHAPES[shape].test(text)

const invalid = (message: string) => new UsageError('invalid_argument', message)

export const invalidCursor = (cursor: unknown) =>
  invalid(`${JSON.stringify(cursor)} is not a cursor of this store. Pass one that it gave, or none.`)

/** Reads a cursor that is one position, as those of the embedded stores are. */
export function positionOf(cursor: string): number {
  if (!/^\d{1,15}$/.test(cursor)) throw invalidCursor(cursor)
  return Number(cursor)
}

function check(text: string, shape: keyof typeof SHAPES) {
  if (isShaped(text, shape)) return text
  const rule = `Use up to ${MAX_NAME_LENGTH} letters, digits, _ and -${shape === 'id' ? '' : ', in parts split by /'}`
  throw invalid(`${JSON.stringify(text)} is not a valid ${shape} in a store. ${rule}.`)
}

function checkCount<Count extends number | undefined>(count: Count): Count {
  if (count === undefined || (Number.isSafeInteger(count) && count >= 0)) return count
  throw invalid(`A position in a store must be a whole number, 0 or more, and ${String(count)} is not.`)
}

function checkBytes(bytes: Uint8Array, most = MAX_ENTRY_BYTES) {
  if (!(bytes instanceof Uint8Array)) throw invalid('A store holds only bytes. Pass a Uint8Array.')
  if (bytes.length <= most) return bytes
  throw new UsageError('limit_exceeded', `A batch or record holds ${most} bytes, not ${bytes.length}. Use a blob.`)
}

function checkBatch(batch: Batch) {
  const { first, last, incarnation, bytes } = batch
  checkBytes(bytes)
  if (incarnation !== incarnation >>> 0)
    throw invalid(`An incarnation is a whole number under 2³², not ${incarnation}.`)
  if (Number.isInteger(first) && Number.isInteger(last) && first >= 1 && last >= first && last < 2 ** 48) return batch
  throw invalid(`A batch cannot run from ${first} to ${last}. Entries count up from 1.`)
}

/**
 * What every adapter owes its callers: no bad name reaches a path or a subject, trouble is a `StoreError`
 * (`explain` makes one of anything else), and a closed store says so.
 */
export function guard(inner: StoreAdapter, explain: (error: unknown) => unknown = (error) => error): StoreAdapter {
  const { logs, records, blobs, location, folders } = inner
  let closing: Promise<void> | undefined

  const closedError = (options?: ErrorOptions) =>
    new StoreError('store_closed', `The store at ${location} is closed. Open it again with openStore.`, options)
  const failure = (cause: unknown) => (closing ? closedError({ cause }) : explain(cause))

  const fail = (cause: unknown) => Promise.reject(failure(cause) as Error)
  function call<T>(action: () => Promise<T>): Promise<T> {
    if (closing) return Promise.reject(closedError())
    try {
      return action().catch(fail)
    } catch (error) {
      return fail(error)
    }
  }

  async function* each<T>(source: () => AsyncIterable<T>, live = false): AsyncIterable<T> {
    if (closing) throw closedError()
    try {
      yield* source()
    } catch (error) {
      if (!(live && closing)) throw failure(error)
    }
  }

  return {
    location,
    folders,
    logs: {
      append: (id, batch) => call(() => logs.append(check(id, 'id'), checkBatch(batch))),
      last: (id, incarnation) => call(() => logs.last(check(id, 'id'), incarnation)),
      read: (id, after) => each(() => logs.read(check(id, 'id'), checkCount(after))),
      follow: (id, after, signal) => each(() => logs.follow(check(id, 'id'), checkCount(after), signal), true),
      followAll: (cursor, signal) => each(() => logs.followAll(cursor, signal), true),
      cursor: () => call(() => logs.cursor()),
      list: (cursor) => each(() => logs.list(cursor)),
      find: (start, limit) =>
        call(async () => {
          checkCount(limit)
          return start === '' || isShaped(start, 'id') ? logs.find(start, limit) : []
        }),
      remove: (id) => call(() => logs.remove(check(id, 'id'))),
    },
    records: {
      get: (name) => call(() => records.get(check(name, 'name'))),
      put: (name, value, expected) =>
        call(() => records.put(check(name, 'name'), checkBytes(value), checkCount(expected))),
      remove: (name, expected) => call(() => records.remove(check(name, 'name'), checkCount(expected))),
      list: (prefix, since) => each(() => records.list(check(prefix, 'prefix'), checkCount(since))),
      watch: (prefix, signal) => each(() => records.watch(check(prefix, 'prefix'), signal), true),
    },
    blobs: {
      put: (name, bytes) => call(() => blobs.put(check(name, 'name'), checkBytes(bytes, Infinity))),
      get: (name, range) =>
        call(() => {
          checkCount(range?.length)
          checkCount(range?.offset)
          return blobs.get(check(name, 'name'), range)
        }),
      list: (prefix) => each(() => blobs.list(check(prefix, 'prefix'))),
      remove: (name) => call(() => blobs.remove(check(name, 'name'))),
    },
    compact: () => call(() => inner.compact()),
    withReserve: inner.withReserve?.bind(inner),
    close: () => (closing ??= inner.close()),
  }
}

/** Where a log ends. An absent one has no end. */
export type LogEnd = Pick<Batch, 'last' | 'incarnation'>

export const lastOf = (end: LogEnd | undefined, incarnation = end?.incarnation): number =>
  end && end.incarnation === incarnation ? end.last : 0

export const comesNext = (end: LogEnd | undefined, { first, incarnation }: Omit<Batch, 'bytes'>): boolean =>
  end ? end.last === first - 1 && end.incarnation === incarnation : first === 1

/** Every prefix that a name lies under: `a/` and `a/b/` for `a/b/c`. */
export const prefixesOf = (name: string): string[] =>
  Array.from(name.matchAll(/\//g), (slash) => name.slice(0, slash.index + 1))
