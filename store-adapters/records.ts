import { createHash, randomBytes } from 'node:crypto'
import { collect } from '../async/iterables.js'
import { StoreError } from '../errors.js'
import type { Records, StoredRecord } from './port.js'
import type { Store } from './store.js'
import type { Warn } from './warnings.js'

// Small bookkeeping records are JSON, so that an operator can read them with the store's own tools.

type HasRecords = { readonly records: Records }
export type Revised<T> = { name: string; value: T; revision: number }

type Check<T> = (value: unknown) => value is T

/** Records under one prefix, as `verify` checks them. A damaged one that cannot be rebuilt is repaired by removing it. */
export interface RecordKind {
  readonly prefix: string
  readonly isValid: Check<unknown>
  rebuild?(store: Store, name: string): unknown
}

export const REPAIR = 'run "belay verify --repair", or call verify with repair'

/** Whether a value is an object whose fields have these types. */
export const hasFields = (value: unknown, types: Record<string, 'string' | 'number' | 'object'>): boolean =>
  Object.entries(types).every(([name, type]) => typeof (Object(value)[name] ?? undefined) === type)

export function parseRecord<T>({ name, value, revision }: StoredRecord, isValid?: Check<T>): Revised<T> {
  try {
    const parsed: unknown = JSON.parse(new TextDecoder().decode(value))
    if (isValid && !isValid(parsed)) throw new Error('it lacks some of its fields')
    return { name, revision, value: parsed as T }
  } catch (cause) {
    // Nothing can be repaired in a store that does not open.
    const remedy = name === 'store' ? 'Restore the store from a backup' : `To go on without what it said, ${REPAIR}`
    throw new StoreError('damaged', `The record ${name} is damaged. ${remedy}.`, { cause })
  }
}

export async function readRecord<T>(store: HasRecords, name: string, isValid?: Check<T>) {
  const found = await store.records.get(name)
  return found && parseRecord(found, isValid)
}

export const writeRecord = (store: HasRecords, name: string, value: unknown, expected?: number) =>
  store.records.put(name, Buffer.from(JSON.stringify(value)), expected)

export const listRecords = async <T>(store: HasRecords, prefix: string, isValid?: Check<T>) =>
  (await collect(store.records.list(prefix))).map((record) => parseRecord(record, isValid))

/** Changes a record with compare-and-set, again and again until nobody else came between. Undefined removes it. */
export async function updateRecord<T>(
  store: HasRecords,
  name: string,
  change: (before: T | undefined) => T | undefined | Promise<T | undefined>,
  parse: (record: StoredRecord) => Revised<T | undefined> = parseRecord<T>,
): Promise<void> {
  for (;;) {
    const found = await store.records.get(name)
    const after = await change(found && parse(found).value)
    if (after !== undefined) {
      if (await writeRecord(store, name, after, found?.revision ?? 0)) return
    } else if (!found || (await store.records.remove(name, found.revision))) return
  }
}

// Some records only help, and can be made again or done without. Damage to one of those must stop nothing.

type Warns = HasRecords & { readonly warn: Warn }

/** A damaged record is named in a warning, and has no value. */
export function parseRebuildable<T>(store: Warns, record: StoredRecord, isValid: Check<T>): Revised<T | undefined> {
  try {
    return parseRecord(record, isValid)
  } catch {
    store.warn('record_damaged', `The record ${record.name} is damaged. Belay rebuilds it, or does without it.`)
    return { ...record, value: undefined }
  }
}

export async function readRebuildable<T>(store: Warns, name: string, isValid: Check<T>) {
  const found = await store.records.get(name)
  return found && parseRebuildable(store, found, isValid)
}

export const listRebuildable = async <T>(store: Warns, prefix: string, isValid: Check<T>) =>
  (await collect(store.records.list(prefix))).map((record) => parseRebuildable(store, record, isValid))

export const updateRebuildable = <T>(
  store: Warns,
  name: string,
  isValid: Check<T>,
  change: Parameters<typeof updateRecord<T>>[2],
) => updateRecord(store, name, change, (record) => parseRebuildable(store, record, isValid))

/** Turns any text into one segment of a name. */
export const segmentOf = (text: string): string => createHash('sha256').update(text).digest('hex').slice(0, 32)

let entropy = Buffer.alloc(0)
/** Random hex. Drawn in bulk, because ids are made for every append. */
export function randomSegment(bytes = 8): string {
  if (entropy.length < bytes) entropy = randomBytes(4096)
  const segment = entropy.toString('hex', 0, bytes)
  entropy = entropy.subarray(bytes)
  return segment
}
