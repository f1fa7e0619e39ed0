import * as fs from 'node:fs'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { crc32 } from 'node:zlib'
import { DatabaseSync } from '@photostructure/sqlite'
import * as belay from 'belay'
import { connect } from 'nats'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { filesMarked, listLedgers, loadCaptured } from '#internal'
import { inventoryOf, rewriteLog } from '../history/support.js'
import { collect, rejects } from '../support/async.js'
import { scratch, writeTree } from '../support/files.js'
import { PATIENTLY, startNats } from '../support/nats.js'
import { eventOf } from '../support/sessions.js'
import { DATED_SECONDS, rigOn, SEED, VALUE } from './scenario.js'

process.env.BELAY_CACHE = scratch()
const sets = fs
  .readdirSync(import.meta.dirname)
  .filter((name) => !name.endsWith('.js'))
  .map((name) => join(import.meta.dirname, name))
const FIRST = join(import.meta.dirname, 'v0.1')

function embeddedCopy(set) {
  const dir = scratch()
  fs.cpSync(join(set, 'embedded'), dir, { recursive: true })
  return dir
}

/** Runs `work` on a server that holds the streams of a fixture, with these entries in their metadata. */
async function onJetStream(set, metadata, work) {
  const server = await startNats()
  const connection = await connect({ servers: server.url })
  try {
    const { streams } = await connection.jetstreamManager(PATIENTLY)
    for (const line of fs.readFileSync(join(set, 'jetstream.jsonl'), 'utf8').trim().split('\n')) {
      const { config, subject, data } = JSON.parse(line)
      if (config) await streams.add({ ...config, metadata: { ...config.metadata, ...metadata } })
      else await connection.jetstream(PATIENTLY).publish(subject, Buffer.from(data, 'base64'))
    }
    await work(server.url, async () =>
      (await collect(streams.list())).map(({ config, state }) => [config, state.last_seq]),
    )
  } finally {
    await connection.close()
    await server.kill()
  }
}

async function using(location, work) {
  const store = await belay.openStore(location)
  return work(store).finally(() => store.close())
}

async function checkCapture(store, { ref, capture }, root) {
  const { tree, source, outer } = await loadCaptured(store, { ref, capture })
  assert.is(fs.statSync(join(root, 'dated')).mtimeMs, DATED_SECONDS * 1000)
  assert.is(fs.readlinkSync(join(root, 'absolute')), join(root, 'dated'))
  assert.equal([...filesMarked(tree, source.paths[0])], ['pointer'])
  assert.equal(outer.above, [{ rules: 'ignored\n', next: 'seed' }])
}

async function checkSession(store, id, set) {
  const { turns, memory, labels, asks } = await belay.replay(store, id, { turns: true })
  assert.equal(
    [turns.map(({ status }) => status), memory, labels],
    [['completed', 'completed', 'open'], ['kept'], { team: 'é' }],
  )
  assert.is((await belay.blame(store, id, 'kept'))[0].step, 'write')

  const session = await rigOn(store, scratch()).resumeSession(id)
  const at = (path) => join(session.root, path)
  for (const [path, content] of Object.entries(SEED))
    assert.ok(fs.readFileSync(at(path)).equals(Buffer.from(content)), path)
  assert.equal(
    [fs.readlinkSync(at('link')), fs.statSync(at('packed.bin')).mode & 0o777, fs.existsSync(at('rewound'))],
    ['notes/é.txt', 0o755, false],
  )
  // Without a capture, the times are guessed so that a program is built again.
  if (set === FIRST) assert.ok(fs.statSync(at('packed.bin')).mtimeMs < fs.statSync(at('chunked.txt')).mtimeMs)
  else await checkCapture(store, await belay.replay(store, id, { to: 1 }), session.root)
  await session.answer(asks[0].askId, 'yes')
  assert.ok(
    isDeepStrictEqual(await session.send('', { key: 'open' }), { value: VALUE, error: 'RangeError', answer: 'yes' }),
  )
  await session.send('not run again', { key: 'key' })
  if (id === 'native') await session.send('not this input', { key: 'mail' })
  assert.equal(session.view.get().context.memory, id === 'native' ? ['kept', 'asking', 'mailed'] : ['kept', 'asking'])
}

const checkStore = (set) => async (store) => {
  assert.equal(await belay.verify(store), { ok: true, problems: [] })
  const ids = (await collect(belay.listSessions(store))).map(({ id }) => id).sort()
  assert.equal(ids, ['imported', 'native', ...(set === FIRST ? [] : ['serving'])])
  if (set !== FIRST) assert.is((await eventOf(store, 'serving', 'service.emitted')).data, 'ready\n')
  await belay.gc(store)
  for (const { value } of await listLedgers(store))
    assert.equal(
      (await belay.diff(store, value.moves[0].from, value.base)).map(({ path }) => path),
      ['kept'],
    )
  assert.is((await listLedgers(store)).length, set === FIRST ? 0 : 1)
  for (const id of ['native', 'imported']) await checkSession(store, id, set)
}

for (const set of sets) {
  const name = set.split('/').at(-1)
  test(`an embedded store of ${name} opens whole, and resumes`, () => using(embeddedCopy(set), checkStore(set)))
  test(`the JetStream records of ${name} open whole, and resume`, () =>
    onJetStream(set, {}, (url) => using(url, checkStore(set))))
  test(`an archive of ${name} imports, and resumes`, () =>
    using('memory:', async (store) => {
      await belay.importSession(store, join(set, 'session.belay'))
      await checkSession(store, 'imported', set)
    }))
}

test('a newer database, or newer streams, are refused by name and left unchanged', async () => {
  const file = join(embeddedCopy(FIRST), 'belay.db')
  const database = new DatabaseSync(file)
  database.exec('PRAGMA user_version = 99; PRAGMA wal_checkpoint(TRUNCATE)')
  database.close()
  const bytes = fs.readFileSync(file)
  assert.match((await rejects(belay.openStore(join(file, '..')), 'newer_format')).message, 'format 99')
  assert.ok(fs.readFileSync(file).equals(bytes))

  await onJetStream(FIRST, { 'belay.format': '99' }, async (url, describe) => {
    const before = await describe()
    await rejects(belay.openStore(url), 'newer_format')
    assert.equal(await describe(), before)
  })
})

test('a newer archive is refused by name, and leaves nothing', () =>
  using('memory:', async (store) => {
    const bytes = fs.readFileSync(join(FIRST, 'session.belay'))
    bytes.write('"format":9', bytes.indexOf('"format":1'))
    await rejects(belay.importSession(store, join(writeTree({ bytes }), 'bytes')), 'newer_format')
    assert.equal(await inventoryOf(store), [])
  }))

test('a newer journal is refused by name, and nothing changes it', () =>
  using(embeddedCopy(FIRST), async (store) => {
    await rewriteLog(store, 'native', ({ bytes }) => {
      const newer = Buffer.from(bytes).fill(9, 4, 5)
      newer.writeUInt32LE(crc32(newer.subarray(4)))
      return newer
    })
    const describe = async () => [await inventoryOf(store), await store.logs.last('native')]
    const before = await describe()
    await rejects(belay.replay(store, 'native'), 'newer_format')
    await rejects(rigOn(store, scratch()).resumeSession('native'), 'newer_format')
    await rejects(belay.gc(store), 'newer_format')
    await rejects(belay.removeSession(store, 'native'), 'newer_format')
    assert.is((await belay.verify(store)).problems[0].kind, 'newer_format')
    assert.equal(await describe(), before)
  }))

test('a newer pack is refused by name, and gc does not take it for garbage', () =>
  using(embeddedCopy(FIRST), async (store) => {
    const [{ name, value }] = await collect(store.records.list('packs/'))
    await store.records.put(name, Buffer.from(value).fill(9, 4, 5))
    const before = await inventoryOf(store)
    await rejects(belay.gc(store), 'newer_format')
    assert.equal(await inventoryOf(store), before)
  }))

test.run()
