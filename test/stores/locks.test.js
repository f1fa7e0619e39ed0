import { execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { Database, Locks } from '#internal'
import { until } from '../support/async.js'
import { scratch } from '../support/files.js'
import { stress } from './stress/stress.js'
import { batch, inProcess, tidy } from './support.js'

const { open } = tidy(test)

/** Makes this process lose every lock that SQLite has. */
function readFiles(dir) {
  for (const name of ['belay.db', 'belay.db-wal', 'belay.db-shm']) fs.readFileSync(join(dir, name))
}

/** What a script prints in another process, where `file` is the store's database. */
function elsewhere(dir, script) {
  const imports = `
    import { DatabaseSync } from '${import.meta.resolve('@photostructure/sqlite')}'
    import { Database } from '${import.meta.resolve('#internal')}'
    const file = process.argv[1]`
  const words = ['--input-type=module', '-e', `${imports}\n${script}`, join(dir, 'belay.db')]
  return execFileSync(process.execPath, words, { encoding: 'utf8' }).trim()
}

const visitors = {
  Belay: async (dir) => (await open(dir)).close(),
  'another program': (dir) => elsewhere(dir, "new DatabaseSync(file).exec('SELECT * FROM logs')"),
}
for (const [name, visit] of Object.entries(visitors)) {
  test(`a process that read its store's files loses nothing when ${name} opens and closes the store`, async () => {
    const dir = scratch()
    const main = async (openStore, dir) => {
      const { readFileSync } = await import('node:fs')
      const { logs } = await openStore(dir)
      const append = (seq) => logs.append('a', { first: seq, last: seq, incarnation: 1, bytes: Buffer.from('x') })
      await append(1)
      for (const end of ['', '-wal', '-shm']) readFileSync(`${dir}/belay.db${end}`)
      console.log('read')
      await new Promise((resolve) => process.stdin.once('data', resolve))
      for (let seq = 2; seq <= 6; seq++) await append(seq)
      process.kill(process.pid, 'SIGKILL')
    }
    const writer = inProcess(main, [dir])
    await until(() => writer.lines().length > 0)
    await visit(dir)
    writer.stdin.write('go on')
    await writer.ended
    assert.is(await (await open(dir)).logs.last('a'), 6)
  })
}

test('a writer that reads the files in the middle of its transaction still keeps other writers out', async () => {
  const dir = scratch()
  await open(dir)
  const database = new Database(dir)
  await database.open(join(dir, 'belay.db'), () => {})
  const rival = `
    const database = new Database('')
    await database.open(file, () => {})
    try { database.transaction(() => console.log('wrote')) } catch (error) { console.log(error.message) }`
  const said = database.transaction(() => {
    readFiles(dir)
    return elsewhere(dir, rival)
  })
  await database.close()
  assert.is(said, 'database is locked')
  assert.is(elsewhere(dir, rival), 'wrote')
})

const DURING_A_QUERY = [
  ['a commit', '', 1],
  ['a commit and a checkpoint', 'PRAGMA wal_checkpoint', 2],
  ['a restart of the WAL', 'PRAGMA wal_checkpoint(TRUNCATE)', 2],
]
for (const [what, sql, expected] of DURING_A_QUERY) {
  test(`a query that has lost its lock runs ${expected === 1 ? 'once' : 'again'} after ${what}`, async () => {
    const dir = scratch()
    await (await open(dir)).logs.append('a', batch(1))
    const locks = new Locks(join(dir, 'belay.db'))
    const nothing = () => {}
    locks.open(nothing, nothing)
    let runs = 0
    locks.read(() => {
      if (++runs === 1) elsewhere(dir, `new DatabaseSync(file).exec('UPDATE high_water SET position = 1; ${sql}')`)
    })
    locks.close(nothing)
    assert.is(runs, expected)
  })
}

test('eight writers that read the files, and are frozen and killed, lose no turn', async () => {
  const { faults } = await stress(({ turns, kills }) => turns >= 500 && kills >= 8)
  assert.equal(faults, [])
})

test.run()
