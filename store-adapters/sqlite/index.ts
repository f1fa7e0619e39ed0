import { existsSync, mkdirSync, realpathSync, writeFileSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { hasCode, StoreError } from '../../errors.js'
import { OWNER_ONLY, syncFolder } from '../disk.js'
import { guard } from '../guard.js'
import type { StoreAdapter } from '../port.js'
import { storeNotFound } from '../store.js'
import { sqliteBlobs, sweepBlobFiles } from './blobs.js'
import { Database } from './database.js'
import { openDoorbell } from './doorbell.js'
import { finishRemovals, sqliteLogs } from './logs.js'
import { checkFile, checkProgress, type Paths } from './losses.js'
import { sqliteRecords } from './records.js'
import { prepareSchema } from './schema.js'

const pathsIn = (folder: string): Paths => ({
  folder,
  database: join(folder, 'belay.db'),
  blobs: join(folder, 'blobs'),
  doorbell: join(folder, 'doorbell'),
})

export async function openSqlite(location: string, create = true): Promise<StoreAdapter> {
  const given = pathsIn(resolve(location))
  const database = new Database(given.folder)
  try {
    checkFile(given)
    if (!create && !existsSync(given.database)) throw storeNotFound(given.folder)
    const folder = await makeFolder(given.folder)
    const paths = pathsIn(folder)
    // A capture tells a store by these, and must be able to as soon as there is a database.
    if (!existsSync(paths.database)) {
      await makeFolder(paths.blobs)
      for (const path of [paths.doorbell, paths.database]) createIfAbsent(path)
    }
    await database.open(paths.database, () => {
      prepareSchema(database, paths)
      checkProgress(database, paths)
    })
    await makeFolder(paths.blobs)
    const doorbell = openDoorbell(database, paths.doorbell)
    database.onCommit = () => doorbell.notify()

    const adapter: StoreAdapter = {
      location: folder,
      folders: { data: folder, cache: join(folder, 'cache') },
      logs: sqliteLogs(database, doorbell.notifier),
      records: sqliteRecords(database, doorbell.notifier),
      blobs: sqliteBlobs(database, paths.blobs),
      async compact() {
        await sweepBlobFiles(database, paths.blobs)
        await finishRemovals(database)
        await shrink(database)
      },
      withReserve: database.reserve.allow,
      async close() {
        await database.close()
        doorbell.close()
      },
    }
    return guard(adapter, database.explain)
  } catch (error) {
    await database.close()
    throw database.explain(error)
  }
}

/** Returns the real path. A new folder is durable only once each folder that gained an entry is synced. */
async function makeFolder(path: string): Promise<string> {
  try {
    const topmost = mkdirSync(path, { recursive: true, mode: OWNER_ONLY.folder })
    for (let made = path; topmost && made.length >= topmost.length; made = dirname(made))
      await syncFolder(dirname(made))
    return realpathSync(path)
  } catch (cause) {
    if (!hasCode(cause, 'EEXIST', 'ENOTDIR', 'ENOENT', 'ENAMETOOLONG', 'ELOOP')) throw cause
    const message = `${path} cannot be a folder: a file is in the way, or the path is not valid. Choose another store.`
    throw new StoreError('invalid_location', message, { cause })
  }
}

/** SQLite's other files get this one's mode. */
function createIfAbsent(file: string) {
  try {
    writeFileSync(file, '', { flag: 'wx', mode: OWNER_ONLY.file })
  } catch (error) {
    if (!hasCode(error, 'EEXIST')) throw error
  }
}

/** Gives free pages back a few at a time, so that other writers get their turns, and then empties the WAL. */
async function shrink(database: Database) {
  const freeSome = () => {
    database.exec('PRAGMA store.incremental_vacuum(256)')
    return database.get<[number]>('PRAGMA store.freelist_count')?.[0]
  }
  // Other processes try the lock once a millisecond.
  while (await database.remove(freeSome)) await sleep(2)
  // A reader or writer in another process gets in the way only for a moment. Past that, the next compact does it.
  for (let tries = 0; tries < 200 && !database.checkpoint(); tries++) await sleep(5)
}
