// Commits to a database every 10 ms. Each commit changes every row, so a mixture of two shows.
import { DatabaseSync } from '@photostructure/sqlite'

const { file, mode } = JSON.parse(process.argv[2])
const database = new DatabaseSync(file)
database.exec(`PRAGMA journal_mode = ${mode}; PRAGMA synchronous = off; PRAGMA wal_autocheckpoint = 300;
  CREATE TABLE rows (round, filler); CREATE INDEX by_round ON rows (round);
  WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 200) INSERT INTO rows SELECT 0, zeroblob(3000) FROM n`)
setInterval(() => database.exec('UPDATE rows SET round = round + 1'), 10)
process.send('writing')
