import { randomBytes } from 'node:crypto'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { rejects } from '../support/async.js'
import { scratch } from '../support/files.js'
import { batch, tidy } from './support.js'

const { open } = tidy(test)
const BLOB = randomBytes(200_000)

const write = ({ blobs, logs }, seq) => blobs.put(`b${seq}`, BLOB).then(() => logs.append('a', batch(seq)))

/** The folder as a kill of the process would leave it. */
function copyOf(dir) {
  const copy = scratch()
  fs.cpSync(dir, copy, { recursive: true })
  return copy
}

/** A store that was closed after one write and killed after another, and a backup from between the two. */
async function twoWrites() {
  const dir = scratch()
  const first = await open(dir)
  await write(first, 1)
  await first.close()
  const older = copyOf(dir)
  await write(await open(dir), 2)
  return { dir: copyOf(dir), older }
}

const database = (dir) => join(dir, 'belay.db')
const wal = (dir) => join(dir, 'belay.db-wal')
const sizes = (dir, names) => names.map((name) => fs.statSync(join(dir, name)).size)

function restore(dir, older) {
  fs.rmSync(wal(dir))
  fs.copyFileSync(database(older), database(dir))
}

const ACCIDENTS = {
  'the database is emptied': (dir) => fs.truncateSync(database(dir)),
  'the database is deleted': (dir) => fs.rmSync(database(dir)),
  'all but the blobs is deleted': (dir) => {
    for (const name of fs.readdirSync(dir)) if (name !== 'blobs') fs.rmSync(join(dir, name))
  },
  'the WAL is deleted': (dir) => fs.rmSync(wal(dir)),
  'the WAL is cut short': (dir) => fs.truncateSync(wal(dir), 5000),
  'an older database is put back': restore,
}
for (const [accident, cause] of Object.entries(ACCIDENTS)) {
  test(`when ${accident}, the store is damaged, nothing is deleted, and a backup of the database mends it`, async () => {
    const { dir, older } = await twoWrites()
    const backup = copyOf(dir)
    cause(dir, older)
    const names = fs.readdirSync(dir, { recursive: true }).filter((name) => !name.endsWith('-shm'))
    const before = sizes(dir, names)
    for (const create of [true, false]) await rejects(open(dir, { create }), 'damaged')
    assert.equal(sizes(dir, names), before)

    for (const file of [database, wal]) fs.copyFileSync(file(backup), file(dir))
    const store = await open(dir)
    await store.compact()
    assert.is(await store.logs.last('a'), 2)
    assert.ok(BLOB.equals(await store.blobs.get('b2')))
  })
}

test('an emptied database is damaged also where no blob has a file', async () => {
  const dir = scratch()
  await (await open(dir)).close()
  fs.truncateSync(database(dir))
  await rejects(open(dir), 'damaged')
})

test('a store that loses its WAL before its first checkpoint is damaged, and not new', async () => {
  const live = scratch()
  await write(await open(live), 1)
  const dir = copyOf(live)
  for (const name of ['belay.db-wal', 'doorbell']) fs.rmSync(join(dir, name))
  await rejects(open(dir), 'damaged')
})

test('an older database is accepted once the file that the error names is deleted', async () => {
  const { dir, older } = await twoWrites()
  restore(dir, older)
  const { message } = await rejects(open(dir), 'damaged')
  fs.rmSync(/delete (\S+)/.exec(message)[1])
  const store = await open(dir)
  assert.is(await store.logs.last('a'), 1)
  assert.ok(BLOB.equals(await store.blobs.get('b1')))
})

test('no file is swept from an older database that a newer WAL does not fit', async () => {
  const { dir, older } = await twoWrites()
  const grown = await open(dir)
  await grown.logs.append('a', batch(3, 'x'.repeat(50_000)))
  await grown.close()
  await (await open(dir)).logs.append('a', batch(4))
  const mixed = copyOf(dir)
  fs.copyFileSync(database(older), database(mixed))
  await rejects(
    open(mixed).then((store) => store.compact()),
    'damaged',
  )
  assert.is(fs.readdirSync(join(mixed, 'blobs')).length, 2)
})

test.run()
