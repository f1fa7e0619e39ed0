import { randomBytes } from 'node:crypto'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { connect, headers } from 'nats'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { FrameCache } from '#internal'
import { collect, collectPages, rejects, until, withRetry } from '../support/async.js'
import { scratch } from '../support/files.js'
import { PATIENTLY, runNats, startNats } from '../support/nats.js'
import { freePort } from '../support/ports.js'
import { appendAll, batch, count, inProcess, take, tidy } from './support.js'

const { open, own } = tidy(test)
const RECORDS = 'belay-default-records'
const BLOBS = 'belay-default-blobs'

/** A server, a store on it, and a client of the test's own with which to look behind the store. */
async function setUp(options) {
  const server = await own(startNats(options))
  const store = await open(server.url)
  const client = await connect({ port: server.port, reconnect: false })
  const { streams } = await client.jetstreamManager(PATIENTLY)
  /** The subjects of the requests that stores send while `action` runs. */
  async function requestsOf(action) {
    const subjects = []
    const spy = client.subscribe('>', { callback: (_, { reply, subject }) => reply && subjects.push(subject) })
    await client.flush()
    await action()
    await spy.drain()
    return subjects
  }
  async function blobMessages() {
    const { subjects = {} } = (await streams.info(BLOBS, { subjects_filter: '>' })).state
    return Object.keys(subjects).filter((subject) => !subject.includes('~reserve')).length
  }
  return { server, store, client, streams, requestsOf, blobMessages }
}

test('opening takes a request for each stream and one more, an append one, and reading a small log two', async () => {
  const { server, store, requestsOf } = await setUp()
  let other
  assert.is((await requestsOf(async () => (other = await open(server.url)))).length, 11)
  assert.is((await requestsOf(() => appendAll(store, 'a', 1, 5))).length, 5)
  assert.is((await requestsOf(() => collectPages(other.logs.read('a', 0)))).length, 2)
  assert.is((await requestsOf(() => appendAll(other, 'a', 6, 6))).length, 1)
  assert.is((await requestsOf(() => collect(other.records.list('none/')))).length, 1)
  assert.ok((await server.monitor('varz')).jetstream.config.sync_always)
})

test('the server sends only what a reader gets to', async () => {
  const { server, store } = await setUp()
  for (const seq of count(1500)) await store.logs.append('a', batch(seq, 'x'.repeat(seq <= 20 ? 500_000 : 1)))
  await Promise.all(count(2000).map((n) => store.logs.append(`log${n}`, batch(1))))
  async function sentDuring(action) {
    const before = await server.monitor('varz')
    await action()
    const after = await server.monitor('varz')
    return { messages: after.out_msgs - before.out_msgs, bytes: after.out_bytes - before.out_bytes }
  }
  const deep = await sentDuring(async () => assert.is((await collectPages(store.logs.read('a', 1450))).length, 50))
  assert.ok(deep.messages < 150, deep.messages)
  const slow = await sentDuring(() => take(store.logs.follow('a', 0), 1))
  // The first batch and one page, of a log of 10 MB.
  assert.ok(slow.bytes < 2_500_000, slow.bytes)
  const page = await sentDuring(() => take(store.logs.list(), 20))
  assert.ok(page.messages < 600, page.messages)
  assert.is(new Set((await collect(store.logs.list())).map(({ id }) => id)).size, 2001)
})

test('listing finds a crowd of logs that lies behind a long one', async () => {
  const { store, client } = await setUp()
  const publish = (subject) => client.publish(`belay.default.j0.${subject}`, Buffer.alloc(12))
  for (const n of count(600)) publish(`first.lo.log${n}`)
  for (const _ of count(1500)) publish('next.lo.log1')
  await until(async () => (await store.logs.cursor()).startsWith('2100.'))
  assert.equal(
    (await collect(store.logs.list())).map(({ id }) => id),
    count(600).map((n) => `log${601 - n}`),
  )
})

test('what is removed or replaced leaves no message behind', async () => {
  const { store, streams, blobMessages } = await setUp()
  for (const n of count(5)) {
    await store.records.remove(`in/${n}`, await store.records.put(`in/${n}`, Buffer.from('input'), 0))
    await store.blobs.put('b/a', Buffer.alloc(600_000))
  }
  await store.blobs.remove('b/a')
  assert.is((await streams.info(RECORDS)).state.messages, 1)
  assert.is(await blobMessages(), 0)
})

test('a tombstone that a crash left counts as absent, and compacting removes it but spares an upload', async () => {
  const { store, client, streams } = await setUp()
  const removed = headers()
  removed.set('Belay-Removed', 'true')
  for (const name of ['a', 'b'])
    await client.request(`belay.default.records.in.${name}`, '', { ...PATIENTLY, headers: removed })
  await client.request('belay.default.blobs.frame.underway.0', 'frame', PATIENTLY)
  assert.is(await store.records.get('in/a'), undefined)
  assert.equal(await collect(store.records.list('in/')), [])
  assert.ok(await store.records.put('in/a', Buffer.from(''), 0))
  await store.compact()
  assert.is((await streams.info(RECORDS)).state.messages, 2)
  assert.is((await streams.info(BLOBS)).state.messages, 1)
})

test('compacting removes the frames of an upload that was never finished, once they are old', async () => {
  const { store, client, blobMessages } = await setUp()
  await store.blobs.put('a', Buffer.alloc(600_000))
  await client.request('belay.default.blobs.frame.abandoned.0', 'frame', PATIENTLY)
  // Ages come from the server's clock. Read like this, each of its milliseconds is more than a day.
  const parse = Date.parse
  Date.parse = (time) => parse(time) * 1e8
  try {
    await until(async () => (await store.compact()) ?? (await blobMessages()) === 4)
  } finally {
    Date.parse = parse
  }
  assert.is((await store.blobs.get('a')).length, 600_000)
})

test('the cache serves ranges, heals itself, and hides no loss from a whole read or after compacting', async () => {
  const { store, streams, requestsOf } = await setUp()
  const blob = randomBytes(600_000)
  const range = { offset: 0, length: blob.length }
  const readsRight = async () => assert.ok(blob.equals(await store.blobs.get('a', range)))
  await store.blobs.put('a', blob)
  await readsRight()
  assert.is((await requestsOf(readsRight)).length, 1)

  const folder = join(store.folders.cache, 'frames')
  for (const name of fs.readdirSync(folder)) fs.writeFileSync(join(folder, name), 'rot', { flag: 'r+' })
  await readsRight()

  await streams.purge(BLOBS, { filter: 'belay.default.blobs.frame.*.1' })
  assert.is(await store.blobs.get('a'), undefined)
  await store.compact()
  assert.is(await store.blobs.get('a', range), undefined)
  await store.blobs.put('a', blob)
  await readsRight()
})

test('the cache keeps to its size, and to its age', async () => {
  const dir = scratch()
  const cache = new FrameCache(dir, { bytes: 100_000, ageMs: 3_600_000 })
  for (const n of count(100)) await cache.put(`frame${n}`, Buffer.alloc(5000))
  const kept = fs.readdirSync(dir)
  assert.ok(kept.length >= 15 && kept.length <= 20)
  assert.ok(await cache.get(kept[0]))
  fs.utimesSync(join(dir, kept[0]), 0, new Date(Date.now() - 3_700_000))
  assert.is(await cache.get(kept[0]), undefined)
  for (const name of kept) fs.utimesSync(join(dir, name), 0, 0)
  for (const n of count(5)) await cache.put(`later${n}`, Buffer.alloc(5000))
  assert.ok(await cache.get('later5'))
  assert.not(kept.some((name) => fs.existsSync(join(dir, name))))
})

test('a store that is made again has another cache, and one of a newer format is refused', async () => {
  const { server, store, streams } = await setUp()
  await streams.delete(RECORDS)
  assert.is.not((await open(server.url)).folders.cache, store.folders.cache)
  await streams.update(RECORDS, { metadata: { 'belay.format': '3' } })
  await rejects(open(server.url), 'newer_format')
})

test('a full server is store_full, keeps its history, and works again once there is room', async () => {
  const { store } = await setUp({
    config: 'accounts { A { jetstream: { max_file: 2MB }, users: [{ user: a }] } }\nno_auth_user: a',
  })
  await rejects(store.blobs.put('a', Buffer.alloc(3_000_000)), 'store_full')
  const large = (seq) => store.logs.append('a', batch(seq, 'x'.repeat(500_000)))
  for (const seq of count(4)) assert.ok(await large(seq))
  await rejects(large(5), 'store_full')
  assert.is((await collectPages(store.logs.read('a', 0))).length, 4)
  await store.logs.remove('a')
  assert.ok(await large(1))
})

test('a full store removes a record only at its revision', async () => {
  const { url } = await own(startNats({ jetstream: 'max_file_store: 1MB' }))
  const store = await open(url)
  const revision = await store.records.put('a', Buffer.from(''))
  await store.records.put('b', Buffer.from(''))
  for (const seq of count(3)) await store.logs.append('a', batch(seq, 'x'.repeat(500_000)))
  assert.not(await store.records.remove('a', revision - 1))
  assert.ok(await store.records.get('store'))
  assert.ok(await store.records.remove('a', revision))
  assert.not(await store.records.remove('a', revision))
  assert.ok(await store.records.remove('b'))
  assert.is(await store.records.get('b'), undefined)
})

test('a blob whose frames fit but whose head does not leaves the room that it found', async () => {
  const { url } = await own(startNats({ jetstream: 'max_file_store: 1MB' }))
  const { blobs } = await open(url)
  await rejects(blobs.put('a', Buffer.alloc(1024 * 1024)), 'store_full')
  await blobs.put('a', Buffer.alloc(500_000))
})

test('a server that cannot hold a store says why', async () => {
  const port = await freePort()
  await own(runNats(`listen: "127.0.0.1:${port}"`))
  assert.match((await rejects(open(`nats://127.0.0.1:${port}`), 'store_refused')).message, 'JetStream')
  const small = await own(startNats({ config: 'max_payload: 256KB' }))
  assert.match((await rejects(open(small.url), 'store_refused')).message, 'max_payload')
  const single = await own(startNats())
  assert.match((await rejects(open(single.url, { replicas: 3 }), 'store_refused')).message, 'replicas')
})

test('a message that Belay did not write is named, and deleting it mends the store', async () => {
  const { store, client, streams, requestsOf } = await setUp()
  const [subject] = await requestsOf(() => store.logs.append('a', batch(1)))
  await client.request(subject.replace('.first.', '.next.'), 'junk', PATIENTLY)
  await client.request('belay.default.blobs.head.b.junk', 'junk', PATIENTLY)
  for (const read of [() => store.logs.last('a'), () => collect(store.blobs.list('b/'))]) {
    const { message } = await rejects(read(), 'damaged')
    const [, seq, stream] = message.match(/^Message (\d+) .* Delete it from the stream (.*)\.$/)
    await streams.deleteMessage(stream, Number(seq))
    await read()
  }
})

test('followers carry on through restarts of the server, with no gap and no repeat', async () => {
  const { server, store } = await setUp()
  const reader = await open(server.url)
  const followers = [take(reader.logs.follow('a', 0), 300), take(reader.logs.followAll(), 300)]
  const watcher = take(reader.records.watch('r/', reader.signal), 1)
  for (const from of [1, 101]) {
    const writing = appendAll(store, 'a', from, from + 99)
    await until(async () => (await withRetry(() => store.logs.last('a'))) > from)
    await server.kill()
    await rejects(store.logs.last('a'), 'store_unavailable')
    await server.start()
    await writing
  }
  await appendAll(store, 'a', 201, 300)
  await store.records.put('r/a', Buffer.from(''))
  for (const batches of await Promise.all(followers)) {
    assert.equal(
      batches.map(({ bytes }) => Number(String(bytes))),
      count(300),
    )
  }
  assert.is((await watcher)[0].name, 'r/a')
})

test('a follower hears of a batch whose notice was lost', async () => {
  const { server, store: first, streams, requestsOf } = await setUp()
  const [subject] = await requestsOf(() => first.logs.append('a', batch(1)))
  const { config } = await streams.info(await streams.find(subject))
  await streams.delete(config.name)
  await streams.add({ ...config, republish: undefined })
  const store = await open(server.url)
  const heard = take(store.logs.follow('a', 0), 1)
  await store.logs.last('a')
  await store.logs.append('a', batch(1))
  assert.is((await heard).length, 1)
})

test('a frozen server is an outage, and does not keep a closed process alive', async () => {
  const server = await own(startNats())
  const main = async (openStore, location, pid) => {
    const store = await openStore(location)
    process.kill(pid, 'SIGSTOP')
    console.log(await store.blobs.put('a', Buffer.alloc(20_000_000)).catch((error) => error.kind))
    await store.close()
  }
  const child = inProcess(main, [server.url, server.pid()])
  assert.is(await child.ended, 0)
  assert.equal(child.lines(), ['store_unavailable'])
})
test.run()
