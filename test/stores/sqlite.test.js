import { spawnSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { DatabaseSync } from '@photostructure/sqlite'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { Database } from '#internal'
import { collect, collectPages, rejects, until } from '../support/async.js'
import { scratch } from '../support/files.js'
import { batch, count, inProcess, take, tidy } from './support.js'

const { open } = tidy(test)
const entries = (dir) => fs.readdirSync(dir, { recursive: true }).map((name) => [name, fs.statSync(join(dir, name))])
const sizeOf = (dir) => entries(dir).reduce((sum, [, stats]) => sum + (stats.isFile() ? stats.size : 0), 0)

/** Runs `use` on a connection of the test's own, which is really closed afterwards. */
async function directly(dir, use) {
  const database = new DatabaseSync(':memory:')
  database.prepare('ATTACH ? AS store').run(join(dir, 'belay.db'))
  await use(database)
  database.exec('DETACH store')
}

test('SQLite is 3.51.3 or later, where a checkpoint that pauses cannot corrupt the database', () => {
  const { version } = new DatabaseSync(':memory:').prepare('SELECT sqlite_version() AS version').get()
  assert.ok(version.localeCompare('3.51.3', 'en', { numeric: true }) >= 0, version)
})

test('a store is for its owner alone, and closing leaves no file open', async () => {
  const dir = join(scratch(), 'new', 'störe ?#%')
  const store = await open(dir)
  await store.blobs.put('a', randomBytes(200_000))
  for (const [name, { mode }] of entries(join(dir, '..'))) assert.is(mode & 0o077, 0, name)
  await store.close()
  // SQLite removes its WAL when the last connection closes.
  assert.equal(fs.readdirSync(dir).sort(), ['belay.db', 'blobs', 'doorbell', 'reserve'])
})

test('the writes of one tick share one commit', async () => {
  const dir = scratch()
  const store = await open(dir)
  await store.compact()
  await Promise.all(
    count(20).flatMap((n) => [
      store.logs.append(`log${n}`, batch(1)),
      store.records.put(`r/${n}`, Buffer.from('r')),
      store.blobs.put(`b/${n}`, Buffer.from('b')),
    ]),
  )
  // In the WAL, the header of a frame that ends a commit has a second number that is not 0.
  const wal = fs.readFileSync(join(dir, 'belay.db-wal'))
  let commits = 0
  for (let at = 32; at < wal.length; at += 24 + wal.readUInt32BE(8)) commits += Math.sign(wal.readUInt32BE(at + 4))
  assert.is(commits, 1)
})

test('a batch costs under 60 bytes more than it holds, and compacting gives the space back', async () => {
  const dir = scratch()
  const store = await open(dir)
  await store.compact()
  const empty = sizeOf(dir)
  const ids = count(50).map((n) => `log${n}`)
  const content = 'x'.repeat(300)
  await Promise.all(count(200).flatMap((seq) => ids.map((id) => store.logs.append(id, batch(seq, content)))))
  await store.compact()
  assert.ok((sizeOf(dir) - empty) / 10_000 < 360)

  await Promise.all(count(5000).map((seq) => store.logs.append('long', batch(seq, content))))
  await store.blobs.put('large', randomBytes(500_000))
  await store.blobs.put('small', randomBytes(100_000))
  fs.writeFileSync(join(dir, 'blobs', 'f'.repeat(32)), randomBytes(500_000))
  await Promise.all([...ids, 'long'].map((id) => store.logs.remove(id)))
  await Promise.all([store.blobs.remove('large'), store.blobs.remove('small')])
  await store.compact()
  assert.is(sizeOf(dir), empty)
})

test('writers that share a log and are killed lose nothing that was acknowledged', async () => {
  const dir = scratch()
  const main = async (openStore, dir, me) => {
    const { logs, blobs } = await openStore(dir)
    for (;;) {
      const seq = (await logs.last('shared')) + 1
      try {
        if (seq % 10 === 0) await blobs.put(`b/${seq}`, Buffer.alloc(200_000, seq))
        if (await logs.append('shared', { first: seq, last: seq, incarnation: 1, bytes: Buffer.from(me) }))
          console.log(seq)
      } catch (error) {
        // The others can keep one from the lock for any length of time.
        if (error.kind !== 'store_unavailable') throw error
      }
    }
  }
  const acknowledged = new Map()
  for (const round of count(2)) {
    const writers = new Map(count(3).map((n) => [`${round}.${n}`, inProcess(main, [dir, `${round}.${n}`])]))
    while (writers.size > 0) {
      const [me, writer] = await until(() =>
        [...writers].find(([, writer]) => writer.lines().length >= 20 || writer.exitCode !== null),
      )
      writers.delete(me)
      writer.kill('SIGKILL')
      assert.is(await writer.ended, null)
      for (const seq of writer.lines()) acknowledged.set(Number(seq), [...(acknowledged.get(Number(seq)) ?? []), me])
    }
  }

  const store = await open(dir)
  await store.compact()
  const stored = await collectPages(store.logs.read('shared', 0))
  assert.equal(
    stored.map(({ last }) => last),
    count(stored.length),
  )
  for (const [seq, writers] of acknowledged) {
    assert.equal(writers, [String(stored[seq - 1].bytes)])
    if (seq % 10 === 0) assert.ok(Buffer.alloc(200_000, seq).equals(await store.blobs.get(`b/${seq}`)))
  }
  assert.is(fs.readdirSync(join(dir, 'blobs')).length, (await collect(store.blobs.list('b/'))).length)
})

test('a write waits for a lock without holding up the event loop, or reads', async () => {
  const dir = scratch()
  const { logs } = await open(dir)
  const appends = []
  await directly(dir, async (database) => {
    database.exec('BEGIN IMMEDIATE')
    appends.push(logs.append('a', batch(1)))
    for (const _ of count(5)) await new Promise((resolve) => setTimeout(resolve, 1))
    assert.is(await logs.last('a'), 0)
    database.exec('COMMIT')
  })
  assert.equal(await Promise.all(appends), [true])
})

test('a follower hears of a commit whose writer never rang', async () => {
  const dir = scratch()
  const { logs } = await open(dir)
  await logs.append('a', batch(1))
  const heard = take(logs.follow('a', 1), 1)
  await new Promise(setImmediate)
  const commit = "INSERT INTO batches VALUES (2, 1, 2, 1, x'00'); INSERT INTO recent_places VALUES (1, 2, 2)"
  await directly(dir, (database) => database.exec(`BEGIN; ${commit}; COMMIT`))
  assert.is((await heard)[0].last, 2)
})

test('logs stay whole as their places settle, and no call on one reads a whole table', async () => {
  const dir = scratch()
  const statements = new Set()
  const originals = { run: Database.prototype.run, get: Database.prototype.get, all: Database.prototype.all }
  for (const [name, original] of Object.entries(originals)) {
    Database.prototype[name] = function (sql, parameters) {
      statements.add(sql)
      return original.call(this, sql, parameters)
    }
  }
  try {
    const { logs } = await open(dir)
    const ids = count(70).map((n) => `log${n}`)
    for (const seq of count(40)) {
      // Each is raced for within one commit.
      const stored = await Promise.all([...ids, ...ids].map((id) => logs.append(id, batch(seq))))
      assert.equal(stored, [...ids.map(() => true), ...ids.map(() => false)])
    }
    await logs.remove(ids.pop())
    for (const id of ids) {
      const lasts = (await collectPages(logs.read(id, 3))).map(({ last }) => last)
      assert.equal([lasts, await logs.last(id)], [count(40).slice(3), 40])
    }
  } finally {
    Object.assign(Database.prototype, originals)
  }
  assert.ok(statements.size > 5)
  await directly(dir, (database) => {
    assert.is(database.prepare('SELECT * FROM batches').all().length, 69 * 40)
    for (const sql of [...statements].filter((sql) => /^(SELECT|UPDATE|DELETE)/.test(sql))) {
      const plan = database.prepare(`EXPLAIN QUERY PLAN ${sql}`).all()
      for (const { detail } of plan) assert.not.match(detail, /SCAN (batches|logs|settled_places)/, sql)
    }
  })
})

test('a database of a newer format is refused, and left unchanged', async () => {
  const dir = scratch()
  await (await open(dir)).close()
  await directly(dir, (database) => database.exec('PRAGMA store.user_version = 2'))
  const before = fs.readFileSync(join(dir, 'belay.db'))
  assert.match((await rejects(open(dir), 'newer_format')).message, 'format 2')
  assert.ok(before.equals(fs.readFileSync(join(dir, 'belay.db'))))
})

test('a damaged database is called so, and is never read as a shorter one', async () => {
  const dir = scratch()
  const file = join(dir, 'belay.db')
  const store = await open(dir)
  await Promise.all(count(100).map((seq) => store.logs.append('a', batch(seq, `<${seq}>`.padEnd(1000)))))
  await store.records.put('r', Buffer.from('<record>'))
  await store.blobs.put('b', Buffer.from('<blob>'))
  await store.close()

  const bytes = fs.readFileSync(file)
  for (const mark of ['<50>', '<blob>']) bytes[bytes.indexOf(mark) & ~4095] = 0xff
  fs.writeFileSync(file, bytes)
  const damaged = await open(dir)
  await rejects(collectPages(damaged.logs.read('a', 0)), 'damaged')
  await rejects(damaged.blobs.get('b'), 'damaged')
  assert.is(String((await damaged.records.get('r')).value), '<record>')
  await damaged.close()

  fs.writeFileSync(file, 'not a database '.repeat(100))
  await rejects(open(dir), 'damaged')
})

test('putting a blob again repairs its file', async () => {
  const dir = scratch()
  const { blobs } = await open(dir)
  const blob = randomBytes(200_000)
  await blobs.put('a', blob)
  fs.rmSync(join(dir, 'blobs', fs.readdirSync(join(dir, 'blobs'))[0]))
  assert.is(await blobs.get('a'), undefined)
  await blobs.put('a', blob)
  assert.ok(blob.equals(await blobs.get('a')))
})

test('a full disk is store_full, and what was stored still reads', async () => {
  const dir = scratch()
  // A small disk of the child's own where the system allows one, and everywhere a limit on the size of files.
  const smallDisk = ['unshare', '-Urm', 'sh', '-c', 'mount -t tmpfs -o size=1m none "$0" && exec "$@"', dir]
  const smallFiles = ['sh', '-c', 'ulimit -f 1024 && exec "$@"', 'sh']
  const canMount = spawnSync(smallDisk[0], [...smallDisk.slice(1), 'true']).status === 0
  const main = async (openStore, dir) => {
    const { logs, blobs, close } = await openStore(dir)
    console.log(await blobs.put('a', Buffer.alloc(2_000_000)).catch((error) => error.kind))
    let seq = 0
    try {
      while (await logs.append('a', { first: seq + 1, last: seq + 1, incarnation: 1, bytes: Buffer.alloc(20_000) }))
        seq++
    } catch (error) {
      console.log(error.kind)
    }
    console.log(seq > 0 && (await logs.last('a')) === seq && !(await blobs.get('a')))
    await close()
  }
  for (const limit of canMount ? [smallDisk, smallFiles] : [smallFiles]) {
    const child = inProcess(main, [dir], limit)
    assert.is(await child.ended, 0)
    assert.equal(child.lines(), ['store_full', 'store_full', 'true'])
  }
  const { logs } = await open(dir)
  assert.ok(await logs.append('a', batch((await logs.last('a')) + 1)))
  assert.equal(fs.readdirSync(join(dir, 'blobs')), [])
})
test.run()
