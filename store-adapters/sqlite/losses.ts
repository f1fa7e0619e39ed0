import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs'
import { StoreError } from '../../errors.js'
import { isBlobFile } from './blobs.js'
import type { Database } from './database.js'
import { progressIn, progressOf } from './doorbell.js'

// To SQLite, a database that was emptied, replaced by an older copy or parted from its WAL is a sound one. Only the
// rest of the folder shows the loss. Each check looks at that first, because another process may be writing meanwhile.

export type Paths = Record<'folder' | 'database' | 'blobs' | 'doorbell', string>

const isEmpty = (file: string) => !existsSync(file) || !statSync(file, { throwIfNoEntry: false })?.size

const wasWrittenTo = ({ blobs, doorbell }: Paths) =>
  !isEmpty(doorbell) || (existsSync(blobs) && readdirSync(blobs).some(isBlobFile))

function emptied({ folder }: Paths) {
  const what = `The store at ${folder} is damaged: it has been written to, but belay.db is missing or holds nothing.`
  return new StoreError('damaged', `${what} Restore it from a backup, or move the folder away to start a new store.`)
}

/** Comes before SQLite sees the folder, as it deletes a WAL that lies beside an empty file. */
export function checkFile(paths: Paths): void {
  const { database } = paths
  if (!isEmpty(database)) return
  if ((wasWrittenTo(paths) || !isEmpty(`${database}-wal`)) && isEmpty(database)) throw emptied(paths)
}

/** Until the first checkpoint, the tables are only in the WAL. */
export function checkTables(paths: Paths, hasTables: () => boolean): void {
  if (wasWrittenTo(paths) && !hasTables()) throw emptied(paths)
}

export function checkProgress(database: Database, { folder, doorbell }: Paths): void {
  if (isEmpty(doorbell) || progressIn(readFileSync(doorbell)) <= progressOf(database)) return
  const what = `The store at ${folder} is damaged: belay.db lacks the latest writes.`
  const why = 'It is an older copy, or belay.db-wal was lost.'
  const remedy = `Put the newer files back. Or delete ${doorbell} to go on without those writes, whose files gc then frees.`
  throw new StoreError('damaged', `${what} ${why} ${remedy}`)
}
