import { comesNext, type LogEnd } from '../guard.js'
import type { Batch, Logs } from '../port.js'
import type { Database } from './database.js'

// A statement costs more than a row does, so all the appends of one commit share their statements.

/** How many batches are appended between two moves from `recent_places` to `settled_places`. */
const RECENT = 1024

export const LAST_POSITION = 'SELECT max(position, coalesce((SELECT max(position) FROM batches), 0)) FROM high_water'
const lastIn = (places: string) => `(SELECT max(last) FROM ${places} WHERE log = logs.key)`
const ENDS = `SELECT (${LAST_POSITION}),
  json_group_array(json_array(logs.id, logs.key, incarnation,
    coalesce(${lastIn('recent_places')}, ${lastIn('settled_places')})))
  FROM json_each(?) CROSS JOIN logs ON logs.id = value`

/** The store's last position, and the key and end of each of these logs that exists. */
export function endsOf(database: Database, ids: readonly string[]) {
  const [position, found] = database.get(ENDS, [JSON.stringify(ids)]) as [number, string]
  const ends = new Map<string, LogEnd & { key: number }>()
  for (const [id, key, incarnation, last] of JSON.parse(found) as [string, number, number, number][])
    ends.set(id, { key, incarnation, last })
  return { position, ends }
}

export const settlePlaces = (database: Database) =>
  database.exec('INSERT INTO settled_places SELECT * FROM recent_places; DELETE FROM recent_places')

/** Runs inside a transaction. Returns whether each batch was stored. */
function appendAll(database: Database, ids: readonly string[], batches: readonly Batch[]): boolean[] {
  const { position: before, ends } = endsOf(database, ids)
  let position = before
  const newLogs: (string | number)[] = []
  const rows: (number | Uint8Array)[] = []
  const places: number[] = []
  const stored = batches.map((batch, index) => {
    const { first, last, incarnation, bytes } = batch
    const id = ids[index] as string
    const end = ends.get(id)
    if (!comesNext(end, batch)) return false
    position++
    const key = end?.key ?? position
    if (!end) newLogs.push(key, id, incarnation)
    ends.set(id, { key, incarnation, last })
    rows.push(position, key, last, last - first + 1, bytes)
    places.push(key, last, position)
    return true
  })
  database.insert('logs', 3, newLogs)
  database.insert('batches', 5, rows)
  database.insert('recent_places', 3, places)
  if (Math.floor(position / RECENT) > Math.floor(before / RECENT)) settlePlaces(database)
  return stored
}

export function appender(database: Database): Logs['append'] {
  let open: { ids: string[]; batches: Batch[]; stored: Promise<boolean[]> } | undefined

  function gather() {
    const ids: string[] = []
    const batches: Batch[] = []
    const close = () => {
      if (open?.ids === ids) open = undefined
    }
    const stored = database.write(() => {
      close()
      return appendAll(database, ids, batches)
    })
    // A commit that never gets the lock fails without having come to it.
    stored.catch(close)
    return { ids, batches, stored }
  }

  return (id, batch) => {
    open ??= gather()
    open.ids.push(id)
    const index = open.batches.push(batch) - 1
    return open.stored.then((stored) => stored[index] as boolean)
  }
}
