import { lastOf, positionOf } from '../guard.js'
import { ALL_LOGS, type Notifier, type Pages, readItems, readPages } from '../live.js'
import type { Batch, Logs } from '../port.js'
import { appender, endsOf, LAST_POSITION, settlePlaces } from './appends.js'
import { bytesOf, type Database, PAGE_ROWS, pageOf } from './database.js'

/** Rows deleted in one transaction, so that removing a long log holds up nobody. */
const ROWS_PER_REMOVAL = 2000

// A page comes as one row, because making a buffer for each batch is most of reading a long log.
const READ = `SELECT (SELECT incarnation FROM logs WHERE id = ?1),
  json_group_array(json_array(last, span, length(bytes))), CAST(group_concat(bytes, '') AS BLOB)
  FROM (SELECT last, position FROM places WHERE log = (SELECT key FROM logs WHERE id = ?1) AND last > ?2
    ORDER BY last LIMIT ${PAGE_ROWS}) CROSS JOIN batches USING (position, last)`
const READ_ALL = `SELECT position, id, incarnation, last, span, bytes FROM batches CROSS JOIN logs ON key = log
  WHERE position > ? AND id IS NOT NULL ORDER BY position`
const LIST = 'SELECT key, id FROM logs WHERE key < ? AND +id IS NOT NULL ORDER BY key DESC'
const FIND = `SELECT id FROM logs WHERE id >= ?1 AND id < ?1 || '~' LIMIT ?2`

type BatchRow = Parameters<typeof batchOf>
type PageRow = [incarnation: number, shapes: string, joined: Uint8Array | null]

const batchOf = (incarnation: number, last: number, span: number, bytes: Uint8Array): Batch => ({
  first: last - span + 1,
  last,
  incarnation,
  bytes: bytesOf(bytes),
})

export function sqliteLogs(database: Database, notifier: Notifier): Logs {
  const batches = (id: string): Pages<Batch> => ({
    async page(after) {
      const [incarnation, shapes, joined] = await database.read(() => database.get(READ, [id, after]) as PageRow)
      let end = 0
      const items = (JSON.parse(shapes) as [number, number, number][]).map(([last, span, size]) =>
        batchOf(incarnation, last, span, joined?.subarray(end, (end += size)) ?? Buffer.alloc(0)),
      )
      return pageOf(items, items.at(-1)?.last ?? after)
    },
  })
  const allBatches = database.pages(READ_ALL, [], ([position, id, ...row]: [number, string, ...BatchRow]) => ({
    ...batchOf(...row),
    id,
    cursor: String(position),
  }))
  const newestFirst = database.pages(LIST, [], ([key, id]: [number, string]) => ({ id, cursor: String(key) }))

  return {
    append: appender(database),
    last: (id, incarnation) => database.read(() => lastOf(endsOf(database, [id]).ends.get(id), incarnation)),
    read: (id, after) => readPages(batches(id), after),
    follow: (id, after, signal) => notifier.follow(id, batches(id), after, { signal, holds: true }),
    followAll: (cursor = '0', signal) =>
      notifier.follow(ALL_LOGS, allBatches, positionOf(cursor), { signal, holds: true }),
    cursor: () => database.read(() => String(database.get(LAST_POSITION)?.[0] as number)),
    list: (cursor) => readItems(newestFirst, cursor === undefined ? Number.MAX_SAFE_INTEGER : positionOf(cursor)),
    find: (start, limit) => database.read(() => database.all<[string]>(FIND, [start, limit]).flat()),
    async remove(id) {
      await Promise.all([
        database.remove(() => database.run('UPDATE logs SET id = NULL WHERE id = ?', [id])),
        finishRemovals(database),
      ])
    },
  }
}

/** Deletes the batches of logs that have lost their id, whichever process began to remove them. */
export async function finishRemovals(database: Database): Promise<void> {
  const deleteSome = () => {
    const [key] = database.get<[number]>('SELECT key FROM logs WHERE id IS NULL LIMIT 1') ?? []
    if (key === undefined) return false
    settlePlaces(database)
    database.run(`UPDATE high_water SET position = (${LAST_POSITION})`)
    const some = `FROM settled_places WHERE log = ?1 ORDER BY last LIMIT ${ROWS_PER_REMOVAL}`
    database.run(`DELETE FROM batches WHERE position IN (SELECT position ${some})`, [key])
    const count = database.run(`DELETE FROM settled_places WHERE log = ?1 AND last IN (SELECT last ${some})`, [key])
    if (count < ROWS_PER_REMOVAL) database.run('DELETE FROM logs WHERE key = ?', [key])
    return true
  }
  while (await database.remove(deleteSome));
}
