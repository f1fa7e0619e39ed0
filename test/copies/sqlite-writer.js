// Commits to a database every 10 ms. Each commit changes its first and its last row, which are megabytes apart, so a
// reader that takes no care gets a mixture.
import { DatabaseSync } from '@photostructure/sqlite'

const ROWS = 4000
const { file, mode } = JSON.parse(process.argv[2])
const database = new DatabaseSync(file)
database.exec(`PRAGMA journal_mode = ${mode}; PRAGMA synchronous = off; PRAGMA wal_autocheckpoint = 2;
  CREATE TABLE rows (round, filler);
  WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT ${ROWS})
    INSERT INTO rows SELECT iif(i IN (1, ${ROWS}), 0, NULL), zeroblob(3000) FROM n`)
setInterval(() => database.exec(`UPDATE rows SET round = round + 1 WHERE rowid IN (1, ${ROWS})`), 10)
process.send('writing')
