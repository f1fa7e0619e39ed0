import { newerFormat } from '../store.js'
import type { Database } from './database.js'
import { checkTables, type Paths } from './losses.js'

const DATABASE_FORMAT = 1

const PLACES = '(log INTEGER, last INTEGER, position INTEGER, PRIMARY KEY (log, last)) WITHOUT ROWID'

const SCHEMA = `
  -- A log's key is the position of its first batch. Its id is NULL while it is being removed.
  CREATE TABLE store.logs (key INTEGER PRIMARY KEY, id TEXT UNIQUE, incarnation INTEGER);
  CREATE TABLE store.batches (position INTEGER PRIMARY KEY, log INTEGER, last INTEGER, span INTEGER, bytes BLOB);
  -- The highest position before the latest removal. Cursors have passed it, so it is never used again.
  CREATE TABLE store.high_water (position INTEGER);
  INSERT INTO store.high_water VALUES (0);

  -- The index of batches is in two parts. In a single one, a commit would rewrite a page for each log in it.
  CREATE TABLE store.settled_places ${PLACES};
  CREATE TABLE store.recent_places ${PLACES};
  CREATE VIEW store.places AS SELECT * FROM settled_places UNION ALL SELECT * FROM recent_places;

  CREATE TABLE store.records (revision INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, value BLOB);
  CREATE TABLE store.record_prefixes (prefix TEXT, revision INTEGER, PRIMARY KEY (prefix, revision)) WITHOUT ROWID;

  -- A blob is either in bytes, or in a file of the blobs folder.
  CREATE TABLE store.blobs (name TEXT UNIQUE, size INTEGER, file TEXT, bytes BLOB);
  CREATE INDEX store.blobs_by_file ON blobs (file) WHERE file IS NOT NULL;

  PRAGMA store.user_version = ${DATABASE_FORMAT};`

// A short WAL is soon written over instead of grown, and syncing a file that did not grow costs far less.
// On macOS only fullfsync reaches the disk.
const SETTINGS = `
  PRAGMA store.synchronous = FULL;
  PRAGMA fullfsync = ON;
  PRAGMA temp_store = MEMORY;
  PRAGMA wal_autocheckpoint = 512;
  PRAGMA store.journal_size_limit = ${16 * 1024 * 1024};
  PRAGMA store.cache_size = -8192;`

/** Makes the tables if nobody has. Any number of processes may do so at once. */
export function prepareSchema(database: Database, paths: Paths): void {
  const format = () => database.get<[number]>('PRAGMA store.user_version')?.[0] ?? 0
  const found = format()
  if (found > DATABASE_FORMAT) throw newerFormat(`The database in ${paths.folder}`, found, DATABASE_FORMAT)
  database.exec(SETTINGS)
  if (found === 0) {
    checkTables(paths, () => format() > 0)
    database.exec('PRAGMA store.auto_vacuum = INCREMENTAL')
  }
  database.exec('PRAGMA store.journal_mode = WAL')
  if (format() === 0) database.transaction(() => format() === 0 && database.exec(SCHEMA))
}
