import { comesNext, guard, lastOf, positionOf, prefixesOf } from '../guard.js'
import { ALL_LOGS, Notifier, type Pages, readItems, readPages } from '../live.js'
import type { Batch, Blobs, Logs, Records, StoreAdapter, StoredRecord } from '../port.js'

const PAGE_SIZE = 256

/** A store that lives and dies with its process, for tests. It has no timers: the same calls give the same run. */
export function memoryAdapter(): StoreAdapter {
  const notifier = new Notifier()
  return guard({
    location: 'memory:',
    folders: {},
    logs: memoryLogs(notifier),
    records: memoryRecords(notifier),
    blobs: memoryBlobs(),
    compact: async () => {},
    close: async () => notifier.close(),
  })
}

/** Bytes are copied in and out, as a real store's are, so that a caller who reuses a buffer changes nothing. */
const copy = (bytes: Uint8Array) => Buffer.from(bytes)

/** Pages through a list that is sorted by `position`. */
function pagesOf<Row, T>(rows: () => Row[], position: (row: Row) => number, present: (row: Row) => T): Pages<T> {
  return {
    async page(after) {
      const all = rows()
      let low = 0
      for (let high = all.length; low < high; ) {
        const middle = (low + high) >>> 1
        if (position(all[middle] as Row) > after) high = middle
        else low = middle + 1
      }
      const found = all.slice(low, low + PAGE_SIZE)
      const last = found.at(-1)
      return { items: found.map(present), next: last ? position(last) : after, done: found.length < PAGE_SIZE }
    },
  }
}

function memoryLogs(notifier: Notifier): Logs {
  type Row = Batch & { id: string; position: number }
  const logs = new Map<string, { created: number; rows: Row[] }>()
  let everything: Row[] = []
  let position = 0

  const batchOf = ({ first, last, incarnation, bytes }: Batch) => ({ first, last, incarnation, bytes: copy(bytes) })
  const rowsOf = (id: string) => logs.get(id)?.rows ?? []
  const batches = (id: string) =>
    pagesOf(
      () => rowsOf(id),
      (row) => row.last,
      batchOf,
    )
  const allBatches = pagesOf(
    () => everything,
    (row) => row.position,
    (row) => ({ ...batchOf(row), id: row.id, cursor: String(row.position) }),
  )

  return {
    async append(id, batch) {
      if (!comesNext(rowsOf(id).at(-1), batch)) return false
      const row = { ...batchOf(batch), id, position: ++position }
      if (batch.first === 1) logs.set(id, { created: position, rows: [] })
      rowsOf(id).push(row)
      everything.push(row)
      notifier.notify(id)
      notifier.notify(ALL_LOGS)
      return true
    },
    last: async (id, incarnation) => lastOf(rowsOf(id).at(-1), incarnation),
    read: (id, after) => readPages(batches(id), after),
    follow: (id, after, signal) => notifier.follow(id, batches(id), after, { signal, holds: true }),
    followAll: (cursor = '0', signal) =>
      notifier.follow(ALL_LOGS, allBatches, positionOf(cursor), { signal, holds: true }),
    cursor: async () => String(position),
    async *list(cursor) {
      const before = cursor === undefined ? Number.POSITIVE_INFINITY : positionOf(cursor)
      for (const [id, { created }] of [...logs].reverse()) if (created < before) yield { id, cursor: String(created) }
    },
    find: async (start, limit) => [...logs.keys()].filter((id) => id.startsWith(start)).slice(0, limit),
    async remove(id) {
      if (logs.delete(id)) everything = everything.filter((row) => row.id !== id)
    },
  }
}

function memoryRecords(notifier: Notifier): Records {
  // A write removes its name and adds it again, so the map's own order is that of revisions.
  const records = new Map<string, StoredRecord>()
  let revision = 0

  const present = (record: StoredRecord) => ({ ...record, value: copy(record.value) })
  const differs = (name: string, expected?: number) =>
    expected !== undefined && expected !== (records.get(name)?.revision ?? 0)
  const under = (prefix: string) =>
    pagesOf(
      () => [...records.values()].filter(({ name }) => name.startsWith(prefix)),
      (record) => record.revision,
      present,
    )

  return {
    async get(name) {
      const record = records.get(name)
      return record && present(record)
    },
    async put(name, value, expected) {
      if (differs(name, expected)) return undefined
      records.delete(name)
      records.set(name, { name, value: copy(value), revision: ++revision })
      for (const prefix of prefixesOf(name)) notifier.notify(prefix)
      return revision
    },
    async remove(name, expected) {
      if (differs(name, expected)) return false
      records.delete(name)
      return true
    },
    list: (prefix, since = 0) => readItems(under(prefix), since),
    watch: (prefix, signal) => notifier.follow(prefix, under(prefix), 0, { signal, holds: false }),
  }
}

function memoryBlobs(): Blobs {
  const blobs = new Map<string, Uint8Array>()
  return {
    put: async (name, bytes) => void blobs.set(name, copy(bytes)),
    async get(name, range) {
      const bytes = blobs.get(name)
      return bytes && copy(range ? bytes.subarray(range.offset, range.offset + range.length) : bytes)
    },
    async *list(prefix) {
      for (const [name, bytes] of Array.from(blobs)) if (name.startsWith(prefix)) yield { name, size: bytes.length }
    },
    remove: async (name) => void blobs.delete(name),
  }
}
