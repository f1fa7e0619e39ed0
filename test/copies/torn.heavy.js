import * as fs from 'node:fs'
import { dirname, join } from 'node:path'
import { DatabaseSync } from '@photostructure/sqlite'
import * as belay from 'belay'
import * as assert from 'uvu/assert'
import { cliOn } from '../support/cli.js'
import { scratch, writeTree } from '../support/files.js'
import { eventsOf, launch } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { rerunAsOrdinaryUser, storesOfThisUser } from '../support/users.js'
import { settle, withFs } from '../workspace/support.js'
import { run, seeded, shellRig } from './c-project.js'

/** Whether SQLite finds nothing wrong, and all rows are of one commit. */
function isWhole(file) {
  const database = new DatabaseSync(file)
  try {
    const isSound = database.prepare('PRAGMA integrity_check').get().integrity_check === 'ok'
    return isSound && database.prepare('SELECT count(DISTINCT round) AS n FROM rows').get().n === 1
  } catch {
    return false
  } finally {
    database.close()
  }
}

/** Runs `work` while `write` is called each time that `file` has been read from. */
function whileReading(file, write, work) {
  const { ino } = fs.statSync(file)
  function readSync(real, fd, ...args) {
    const length = real(fd, ...args)
    if (fs.fstatSync(fd).ino === ino) write()
    return length
  }
  return withFs({ readSync }, work)
}

async function tornIn(store, dir, options) {
  const torn = []
  return { ref: await belay.snapshot(store, dir, { ...options, onTorn: (path) => torn.push(path) }), torn }
}

eachStore(
  'files that keep changing',
  (test, { open, location }) => {
    for (const mode of ['delete', 'wal']) {
      test(`every checkpoint beside a SQLite writer in ${mode} mode is whole, or names the database`, async () => {
        const store = await open()
        const session = await shellRig(store).newSession()
        const writer = launch(new URL('./sqlite-writer.js', import.meta.url), { file: `${session.root}/app.db`, mode })
        await writer.next()
        for (let round = 0; round < 3; round++) await session.checkpointWorkspace()
        await writer.kill()
        const database = new DatabaseSync(join(session.root, 'app.db'))
        database.exec('UPDATE rows SET round = -1 WHERE round NOT NULL')
        database.close()
        await session.checkpointWorkspace()

        const [, ...checkpoints] = await eventsOf(store, session.id, 'workspace.checkpointed')
        assert.is(checkpoints.at(-1).torn, undefined)
        for (const { ref, capture, torn, tornFiles = [] } of checkpoints) {
          const dir = scratch()
          assert.equal(await belay.checkout(store, ref, dir, { capture }), { tornFiles })
          assert.ok(torn ? tornFiles.some((path) => path.startsWith('app.db')) : isWhole(join(dir, 'app.db')))
        }
      })
    }

    test('a file that changes while it is read is read again', async () => {
      const [store, dir] = [await open(), writeTree({ file: 'old' })]
      const writes = ['new', 'end']
      const write = () => writes.length > 0 && fs.appendFileSync(join(dir, 'file'), writes.shift())
      const { ref, torn } = await whileReading(join(dir, 'file'), write, () => tornIn(store, dir))
      assert.is(String(await belay.readFile(store, ref, 'file')), 'oldnewend')
      assert.equal(torn, [])
    })

    test('a database whose writer stalls in a commit after the folder was listed is stored with its journal', async () => {
      const [store, dir] = [await open(), scratch()]
      const database = new DatabaseSync(join(dir, 'app.db'))
      database.exec(`CREATE TABLE rows (round, filler); PRAGMA cache_size = 1;
        WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 50) INSERT INTO rows SELECT 0, zeroblob(3000) FROM n`)
      await settle()
      function openSync(real, path, ...args) {
        if (path === join(dir, 'app.db') && !database.isTransaction) {
          database.exec('BEGIN; UPDATE rows SET round = 1')
          Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 40)
        }
        return real(path, ...args)
      }
      const { ref, torn } = await withFs({ openSync }, () => tornIn(store, dir))
      database.close()
      const copy = scratch()
      await belay.checkout(store, ref, copy)
      assert.equal(torn, [])
      assert.ok(isWhole(join(copy, 'app.db')))
    })

    test('a database that a step has just closed is not marked', async () => {
      const [store, dir] = [await open(), scratch()]
      const database = new DatabaseSync(join(dir, 'app.db'))
      database.exec('CREATE TABLE rows (round)')
      database.close()
      assert.equal((await tornIn(store, dir)).torn, [])
    })

    /** A session whose last checkpoint met a file that never held still. */
    async function tornSession(store) {
      const session = await seeded(shellRig(store), store, writeTree({ 'logs/busy': '.', still: '' }))
      const file = join(session.root, 'logs/busy')
      const write = () => fs.appendFileSync(file, '.')
      write()
      await whileReading(file, write, () => session.checkpointWorkspace())
      return session
    }

    test('the copy of a torn file stays marked through a fork, a rewind and a resume, until it is changed', async () => {
      const store = await open()
      const session = await tornSession(store)
      const { seq } = session.view.get().context
      const fork = await shellRig(store).newSession(belay.withForkOf(session.id))
      await run(session, 'true')
      await session.rewind(seq)
      await session.shutdown()
      for (const each of [
        fork,
        await shellRig(await open(), { dir: dirname(session.root) }).resumeSession(session.id),
      ]) {
        assert.equal((await run(each, 'touch logs/busy')).tornFiles, ['logs/busy'])
        assert.equal((await run(each, 'echo mended > logs/busy')).tornFiles, [])
      }
    })

    test('one that never holds still is named by the checkpoint, log, checkout, fork, rewind and seed', async () => {
      const [store, cli] = [await open(), cliOn(location)]
      const session = await tornSession(store)
      const { seq, torn, tornFiles } = (await eventsOf(store, session.id, 'workspace.checkpointed')).at(-1)
      assert.equal({ torn, tornFiles }, { torn: true, tornFiles: ['logs/busy'] })
      assert.equal((await run(session, 'true')).tornFiles, [])
      await session.shutdown()

      const moment = `${session.id}@${seq}`
      assert.match(await cli.ok('log', session.id), 'possibly torn: logs/busy')
      for (const args of [
        ['checkout', moment, scratch()],
        ['fork', moment],
        ['run', '--seed', moment, '--', 'true'],
        ['rewind', moment, '--dry-run'],
        ['rewind', moment],
      ]) {
        const { code, stderr } = await cli(...args)
        assert.is(code, 0, stderr)
        assert.match(stderr, 'logs/busy kept changing', `${args[0]} says: ${stderr}`)
      }
    })
  },
  storesOfThisUser,
)

rerunAsOrdinaryUser(import.meta.url)
