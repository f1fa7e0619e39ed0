import { prefixesOf } from '../guard.js'
import { type Notifier, readItems } from '../live.js'
import type { Records, StoredRecord } from '../port.js'
import { bytesOf, type Database } from './database.js'

const LIST = `SELECT revision, name, value FROM record_prefixes CROSS JOIN records USING (revision)
  WHERE prefix = ? AND revision > ? ORDER BY revision`

type Row = [revision: number, name: string, value: Uint8Array]
const recordOf = ([revision, name, value]: Row): StoredRecord => ({ name, value: bytesOf(value), revision })

export function sqliteRecords(database: Database, notifier: Notifier): Records {
  const under = (prefix: string) => database.pages(LIST, [prefix], recordOf)
  const revisionOf = (name: string) =>
    database.get<[number]>('SELECT revision FROM records WHERE name = ?', [name])?.[0] ?? 0

  function removeIf(name: string, expected: number | undefined): boolean {
    const revision = revisionOf(name)
    if (expected !== undefined && expected !== revision) return false
    if (revision === 0) return true
    database.run('DELETE FROM records WHERE revision = ?', [revision])
    for (const prefix of prefixesOf(name)) {
      database.run('DELETE FROM record_prefixes WHERE prefix = ? AND revision = ?', [prefix, revision])
    }
    return true
  }

  return {
    get: (name) =>
      database.read(() => {
        const row = database.get<Row>('SELECT revision, name, value FROM records WHERE name = ?', [name])
        return row && recordOf(row)
      }),
    put: (name, value, expected) =>
      database.write(() => {
        if (!removeIf(name, expected)) return undefined
        database.run('INSERT INTO records (name, value) VALUES (?, ?)', [name, value])
        const revision = revisionOf(name)
        for (const prefix of prefixesOf(name))
          database.run('INSERT INTO record_prefixes VALUES (?, ?)', [prefix, revision])
        return revision
      }),
    remove: (name, expected) => database.remove(() => removeIf(name, expected)),
    list: (prefix, since = 0) => readItems(under(prefix), since),
    watch: (prefix, signal) => notifier.follow(prefix, under(prefix), 0, { signal, holds: false }),
  }
}
