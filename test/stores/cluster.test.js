import { conformance } from 'belay/conformance'
import { connect } from 'nats'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { collect, until } from '../support/async.js'
import { startCluster } from '../support/nats.js'
import { appendAll, batch, count, patiently, take, tidy } from './support.js'

const { open } = tidy(test)
let cluster
test.before(async () => {
  cluster = await startCluster(3)
})
test.after(() => cluster?.kill())

// Every stream of a cluster costs heartbeats, so each test deletes its own.
async function deleteStreams() {
  const client = await connect({ servers: cluster.url.split(',') })
  const { streams } = await client.jetstreamManager()
  await Promise.all((await streams.names().next()).map((name) => streams.delete(name)))
  await client.close()
}

// The cases in which replicas, or writes in flight between them, could make a difference.
const cases = conformance.filter(({ name }) =>
  /race|only at|only if|follow|removed|watcher|ids are|repeated, even/.test(name),
)
for (const [index, { name, run }] of cases.entries()) {
  test(name, async () => {
    let handles = index
    await run(() => open(cluster.servers[handles++ % 3].url, { namespace: `case${index}` }))
    await deleteStreams()
  })
}

test('a replica that lags cannot hide a write, or show what was removed', async () => {
  const [writer, ...readers] = await Promise.all(cluster.servers.map(({ url }) => open(url, { namespace: 'lag' })))
  for (const seq of count(100)) {
    await writer.records.put(`r/${seq}`, Buffer.from(''))
    await Promise.all([writer.logs.append('a', batch(seq)), writer.records.remove(`r/${seq - 2}`)])
    const look = async ({ logs, records }) => {
      const [batches, found] = await Promise.all([
        collect(logs.read('a', Math.max(0, seq - 3))),
        collect(records.list('r/')),
      ])
      assert.is(batches.at(-1).last, seq)
      assert.equal(
        found.map(({ name }) => name),
        [seq - 1, seq].filter(Boolean).map((n) => `r/${n}`),
      )
    }
    await Promise.all(readers.map(look))
  }
  await deleteStreams()
})

test('killing the leader of a journal loses nothing, and followers see each batch once', async () => {
  const [writer, reader] = [await open(cluster.url), await open(cluster.url)]
  const ids = count(8).map((n) => `log${n}`)
  const followers = ids.map((id) => take(reader.logs.follow(id, 0), 100))
  const everything = take(reader.logs.followAll(), 800)
  await writer.blobs.put('a', Buffer.alloc(600_000, 1))
  await Promise.all(ids.map((id) => appendAll(writer, id, 1, 10)))
  const busy = (await writer.logs.cursor()).split('.').findIndex((seq) => seq !== '0')
  const leader = await cluster.leaderOf(`belay-default-j${busy}`)

  const writing = Promise.all(ids.map((id) => appendAll(writer, id, 11, 90)))
  await until(async () => (await writer.logs.last('log1')) > 11)
  await leader.kill()
  await writing
  assert.ok(Buffer.alloc(600_000, 1).equals(await patiently(() => reader.blobs.get('a'))))
  await leader.start()
  await Promise.all(ids.map((id) => appendAll(writer, id, 91, 100)))

  const all = await everything
  const sequences = [...(await Promise.all(followers)), ...ids.map((id) => all.filter((each) => each.id === id))]
  for (const batches of sequences) {
    assert.equal(
      batches.map(({ bytes }) => Number(String(bytes))),
      count(100),
    )
  }
})
test.run()
