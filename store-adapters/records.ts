import { createHash, randomBytes } from 'node:crypto'
import { StoreError } from '../errors.js'
import type { Records, StoredRecord } from './port.js'
import type { Warn } from './warnings.js'

// Small bookkeeping records are JSON, so that an operator can read them with the store's own tools.

type HasRecords = { readonly records: Records }
export type Revised<T> = { name: string; value: T; revision: number }

export function parseRecord<T>({ name, value, revision }: StoredRecord): Revised<T> {
  try {
    return { name, revision, value: JSON.parse(new TextDecoder().decode(value)) as T }
  } catch (cause) {
    throw new StoreError('damaged', `The record ${name} is damaged. Restore the store from a backup.`, { cause })
  }
}

export async function readRecord<T>(store: HasRecords, name: string): Promise<Revised<T> | undefined> {
  const found = await store.records.get(name)
  return found && parseRecord<T>(found)
}

export const writeRecord = (store: HasRecords, name: string, value: unknown, expected?: number) =>
  store.records.put(name, Buffer.from(JSON.stringify(value)), expected)

export async function listRecords<T>(store: HasRecords, prefix: string): Promise<Revised<T>[]> {
  const found: Revised<T>[] = []
  for await (const record of store.records.list(prefix)) found.push(parseRecord<T>(record))
  return found
}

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
type Check<T> = (value: unknown) => value is T

/** A damaged record is named in a warning, and has no value. */
export function parseRebuildable<T>(store: Warns, record: StoredRecord, isValid: Check<T>): Revised<T | undefined> {
  const { name, revision } = record
  try {
    const { value } = parseRecord(record)
    if (isValid(value)) return { name, revision, value }
  } catch {}
  store.warn('record_damaged', `The record ${name} is damaged. Belay rebuilds it, or does without it.`)
  return { name, revision, value: undefined }
}

export async function readRebuildable<T>(store: Warns, name: string, isValid: Check<T>) {
  const found = await store.records.get(name)
  return found && parseRebuildable(store, found, isValid)
}

export async function listRebuildable<T>(store: Warns, prefix: string, isValid: Check<T>) {
  const found: Revised<T | undefined>[] = []
  for await (const record of store.records.list(prefix)) found.push(parseRebuildable(store, record, isValid))
  return found
}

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
