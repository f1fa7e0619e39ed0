import { createHash, randomBytes } from 'node:crypto'
import { StoreError } from '../errors.js'
import type { Records, StoredRecord } from './port.js'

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
): Promise<void> {
  for (;;) {
    const before = await readRecord<T>(store, name)
    const after = await change(before?.value)
    if (after !== undefined) {
      if (await writeRecord(store, name, after, before?.revision ?? 0)) return
    } else if (!before || (await store.records.remove(name, before.revision))) return
  }
}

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
