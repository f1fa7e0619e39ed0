import { once } from 'node:events'
import * as fs from 'node:fs'
import { connect, createServer } from 'node:net'
import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { collect, collectPages, rejects, until, withRetry } from '../support/async.js'
import { scratch } from '../support/files.js'
import { operatorOf, PATIENTLY, startNats } from '../support/nats.js'
import { freePort } from '../support/ports.js'
import { rigOf } from '../support/sessions.js'
import { appendAll, batch, count, tidy } from './support.js'

const { open, own } = tidy(test)
const PARTS = [...count(8).map((n) => `j${n - 1}`), 'records', 'blobs']

test('reads are current beside mirrors, which lag and keep what was removed', async () => {
  const server = await own(startNats())
  const store = await open(server.url)
  const { client, streams } = await own(operatorOf(server))
  await appendAll(store, 'removed', 1, 3)
  await store.records.put('r/removed', Buffer.from(''))
  await store.blobs.put('b/removed', Buffer.from(''))
  await appendAll(store, 'kept', 1, 3)
  for (const part of PARTS) {
    const name = `belay-default-${part}`
    // A mirror that takes no more stands for one that lags.
    const { messages } = (await streams.info(name)).state
    await streams.add({ name: part, mirror: { name }, max_msgs: Math.max(messages, 1), discard: 'new' })
    await until(async () => (await streams.info(part)).state.messages === messages)
  }
  await until(async () => {
    const { headers } = await client.request('$JS.API.DIRECT.GET.belay-default-records', '{"seq":1}', PATIENTLY)
    return headers.get('Nats-Stream') === 'records'
  })

  await Promise.all([store.logs.remove('removed'), store.records.remove('r/removed'), store.blobs.remove('b/removed')])
  await appendAll(store, 'kept', 4, 10)
  await store.records.put('r/added', Buffer.from(''))
  const namesIn = async (list) => (await collect(list)).map(({ id, name }) => id ?? name)
  for (const _ of count(30)) {
    assert.equal(
      (await collectPages(store.logs.read('kept', 0))).map(({ last }) => last),
      count(10),
    )
    assert.equal(await namesIn(store.logs.list()), ['kept'])
    assert.equal(await namesIn(store.records.list('r/')), ['r/added'])
    assert.equal(await namesIn(store.blobs.list('b/')), [])
  }
})

test('a server older than 2.15 is refused, whether it took the connection or holds the streams', async () => {
  const server = await own(startNats())
  /** The server, as if it gave this version in this field of its answers. */
  async function claiming(field, version) {
    const pattern = new RegExp(`"${field}":"[^"]*"`)
    // Of the same length, which the protocol has already announced.
    const claim = (found) => `"${field}":"${version}"`.padEnd(found.length)
    const proxy = createServer((client) => {
      const real = connect(server.port, '127.0.0.1').on('error', () => {})
      client.on('error', () => {}).pipe(real)
      real.on('data', (chunk) => client.write(String(chunk).replace(pattern, claim)))
    })
    await once(proxy.listen(0, '127.0.0.1').unref(), 'listening')
    return `nats://127.0.0.1:${proxy.address().port}`
  }
  for (const field of ['version', '_nats.ver']) {
    for (const version of ['2.14.5', '2.9.25']) {
      const { message } = await rejects(open(await claiming(field, version)), 'store_refused')
      assert.match(message, new RegExp(`${version}.*Upgrade it to 2.15`))
    }
  }
  for (const version of ['2.15.0', '3.0.0']) await open(await claiming('version', version))
})

test('a stream that is set to lose data is refused by the name of the setting, and the remedy works', async () => {
  const server = await own(startNats())
  const { streams } = await own(operatorOf(server))
  await (await open(server.url)).close()
  for (const { part, ...change } of [
    { part: 'j3', max_age: 3600e9 },
    { part: 'j7', discard: 'old', max_bytes: 1e6 },
    { part: 'blobs', discard: 'old', max_msgs: 1000 },
    { part: 'j0', max_msgs_per_subject: 100 },
    { part: 'records', max_msgs_per_subject: 5 },
    { part: 'records', discard_new_per_subject: true },
    { part: 'j1', retention: 'interest' },
    { part: 'j2', no_ack: true },
    { part: 'j2', allow_direct: false },
  ]) {
    const [setting] = Object.keys(change)
    const name = `belay-default-${part}`
    await streams.update(name, change)
    const { message } = await rejects(open(server.url), 'store_refused')
    assert.match(message, `${name} at ${server.url} has ${setting}:`)
    const [, value] = message.match(/Set it to (.*)\.$/)
    await streams.update(name, { [setting]: /^(new|limits)$/.test(value) ? value : JSON.parse(value) })
    await open(server.url)
  }
})

test('a stream that was made to lose data, or is gone, is refused until the streams are deleted', async () => {
  const server = await own(startNats())
  const { streams } = await own(operatorOf(server))
  await (await open(server.url)).close()
  const { config } = await streams.info('belay-default-j5')
  for (const change of [{ persist_mode: 'async' }, { storage: 'memory' }, { retention: 'workqueue' }]) {
    await streams.delete(config.name)
    assert.match((await rejects(open(server.url), 'damaged')).message, config.name)
    await streams.add({ ...config, ...change })
    assert.match((await rejects(open(server.url), 'store_refused')).message, `has ${Object.keys(change)[0]}:`)
    for (const part of PARTS) await streams.delete(`belay-default-${part}`)
    await (await open(server.url)).close()
  }
})

test('a stream that forbids deletes says so, and keeps the blob whole', async () => {
  const server = await own(startNats())
  const store = await open(server.url)
  await store.blobs.put('a', Buffer.alloc(100_000))
  await (await own(operatorOf(server))).streams.update('belay-default-blobs', { deny_delete: true })
  await rejects(store.blobs.remove('a'), 'store_refused')
  assert.is((await store.blobs.get('a')).length, 100_000)
})

/** Notes what a server has on its disk. The result kills it, and starts it with only that, as a power cut would. */
function powerCutOf(server) {
  const [data, saved] = [join(server.dir, 'data'), scratch()]
  fs.cpSync(data, saved, { recursive: true })
  return async (meanwhile) => {
    await server.kill()
    fs.rmSync(data, { recursive: true })
    fs.cpSync(saved, data, { recursive: true })
    await meanwhile?.()
    await server.start()
  }
}

async function saysLost(action) {
  assert.match((await rejects(withRetry(action), 'damaged')).message, /lost writes.*sync_interval/)
}

test('a session whose last turn the server lost says so, and a new process goes on from what is left', async () => {
  const server = await own(startNats())
  const echo = (turn, input) => turn.step('echo', () => input)
  const session = await rigOf(await open(server.url), echo).newSession()
  await session.send('kept')
  const cutPower = powerCutOf(server)
  await session.send('lost')
  await cutPower()
  const { message } = await rejects(session.send('next'), 'session_suspended')
  assert.match(message, /lost writes.*sync_interval/)
  const resumed = await rigOf(await open(server.url, { lease: 300 }), echo).resumeSession(session.id)
  assert.is(await resumed.send('again'), 'again')
})

test('a loss in one stream stops writes to the others, and ends followers', async () => {
  const server = await own(startNats())
  const store = await open(server.url)
  await store.logs.append('a', batch(1))
  const following = collect(store.logs.follow('a', 1)).catch((error) => error)
  const cutPower = powerCutOf(server)
  await store.blobs.put('b', Buffer.from('lost'))
  await cutPower()
  await saysLost(() => store.logs.append('a', batch(2)))
  assert.is((await following).kind, 'damaged')
  assert.is(await (await open(server.url)).logs.last('a'), 1)
})

test('a loss is noticed by a reader, even after another writer has taken the lost places', async () => {
  const server = await own(startNats())
  const [writer, reader] = [await open(server.url), await open(server.url)]
  await writer.logs.append('a', batch(1))
  const cutPower = powerCutOf(server)
  await writer.logs.append('a', batch(2, 'lost'))
  await collect(reader.logs.read('a', 0))
  await cutPower(async () => {
    const elsewhere = await own(startNats({ jetstream: `store_dir: "${server.dir}/data"` }))
    await appendAll(await open(elsewhere.url), 'a', 2, 4)
    await elsewhere.stop()
  })
  await saysLost(() => collect(reader.logs.read('a', 2)))
  await saysLost(() => writer.logs.append('a', batch(3)))
})

test('a loss is noticed through a leaf node, whose connection stays up', async () => {
  const port = await freePort()
  const hub = await own(startNats({ jetstream: 'domain: hub', config: `leafnodes { listen: "127.0.0.1:${port}" }` }))
  const remote = `leafnodes { remotes: [{ url: "nats://127.0.0.1:${port}" }] }`
  const leaf = await own(startNats({ jetstream: 'domain: leaf', config: remote }))
  const store = await withRetry(() => open(leaf.url, { domain: 'hub' }))
  await appendAll(store, 'a', 1, 1)
  const cutPower = powerCutOf(hub)
  await appendAll(store, 'a', 2, 2)
  await cutPower()
  await withRetry(() => open(leaf.url, { domain: 'hub' }))
  await saysLost(() => store.logs.append('a', batch(3)))
})

test('a server that comes back empty has lost writes, but one that had removed them has not', async () => {
  const server = await own(startNats())
  const cutPower = powerCutOf(server)
  const store = await open(server.url)
  await appendAll(store, 'a', 1, 3)
  await store.blobs.put('a', Buffer.alloc(100_000))
  await store.records.put('a', Buffer.from(''))
  const other = await open(server.url)
  await Promise.all([other.logs.remove('a'), other.blobs.remove('a'), other.records.remove('a')])
  await server.restart()
  assert.is(await withRetry(() => store.logs.last('a')), 0)
  await cutPower()
  await saysLost(() => store.logs.last('a'))
})
test.run()
