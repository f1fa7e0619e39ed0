import { execFileSync } from 'node:child_process'
import { conformance } from 'belay/conformance'
import { connect } from 'nats'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { Majority } from '../../dist/store-adapters/nats/majority.js'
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

/** The name of a stream that holds some of a store's logs. */
const busyJournal = async ({ logs }, namespace) =>
  `belay-${namespace}-j${(await logs.cursor()).split('.').findIndex((seq) => seq !== '0')}`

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
  const stores = await Promise.all(cluster.servers.map(({ url }) => open(url, { namespace: 'lag' })))
  await stores[0].logs.append('a', batch(1))
  const streams = [await busyJournal(stores[0], 'lag'), 'belay-lag-records']
  const leaders = await Promise.all(streams.map(cluster.leaderOf))
  const lagging = cluster.servers.findIndex((server) => !leaders.includes(server))
  const [reader, writer] = [stores[lagging], stores[(lagging + 1) % 3]]
  // A replica starts to answer reads only some time after its stream was made.
  for (const stream of streams) {
    await until(async () =>
      (
        await cluster.servers[lagging].monitor(`subsz?subs=1&test=$JS.API.DIRECT.GET.${stream}`)
      ).subscriptions_list?.some(({ subject }) => subject.endsWith(stream)),
    )
  }

  for (const round of count(3)) {
    for (const name of ['kept', 'removed']) await writer.records.put(`r${round}/${name}`, Buffer.from(''))
    await collect(reader.records.list(`r${round}/`))
    // The reads wait in the frozen server's socket, and it answers them before it has caught up.
    cluster.servers[lagging].freeze()
    await appendAll(writer, 'a', round * 50 - 48, round * 50 + 1)
    await writer.records.remove(`r${round}/removed`)
    await writer.records.put(`r${round}/added`, Buffer.from(''))
    // Meanwhile a share of the other servers' reads goes to the frozen one too, which must not fail them.
    await Promise.all(count(16).map(() => collect(writer.logs.read('a', 0))))
    // Any replica may be picked for a read, so there are enough for this one to get some.
    const reads = count(16).map(async () => {
      const [batches, records] = await Promise.all([
        collect(reader.logs.read('a', 0)),
        collect(reader.records.list(`r${round}/`)),
      ])
      return [batches.length, ...records.map(({ name }) => name)]
    })
    await new Promise(setImmediate)
    cluster.servers[lagging].thaw()
    for (const found of await Promise.all(reads))
      assert.equal(found, [round * 50 + 1, `r${round}/kept`, `r${round}/added`])
  }
  await deleteStreams()
})

test('a leader without a majority calls no log absent and no append misplaced, and its client moves on', async () => {
  const options = { namespace: 'alone' }
  const writer = await open(cluster.url, options)
  await writer.logs.append('a', batch(1))
  await writer.logs.remove('a')
  const leader = await cluster.leaderOf(await busyJournal(writer, 'alone'))
  const { logs } = await open(leader.url, options)
  const clients = async () => (await leader.monitor('connz')).connections.map(({ cid }) => cid)
  const client = Math.max(...(await clients()))
  const peers = cluster.servers.filter((server) => server !== leader)
  for (const peer of peers) peer.freeze()
  // On a busy machine, a process runs on for a moment after the signal.
  const stateOf = (server) => execFileSync('ps', ['-o', 'state=', '-p', `${server.pid()}`], { encoding: 'utf8' })
  await until(() => peers.every((peer) => stateOf(peer).startsWith('T')))
  // For all that it knows, its peers have chosen another leader, and the log has grown.
  const answers = await Promise.allSettled([logs.last('a'), logs.append('a', batch(2))])
  for (const peer of peers) peer.thaw()
  assert.equal(
    answers.map(({ reason }) => reason?.kind),
    ['store_unavailable', 'store_unavailable'],
  )
  assert.is(await patiently(() => logs.last('a')), 0)
  await until(async () => !(await clients()).includes(client))
  await cluster.ready()
})

test('a client stays with a server that can still write to any stream', async () => {
  const electing = () => Promise.reject(new Error('No leader.'))
  async function isLeft(...probes) {
    const majority = new Majority(probes)
    majority.doubt()
    for (const _ of count(20)) {
      if (majority.tick()) return true
      await new Promise(setImmediate)
    }
    return false
  }
  assert.equal([await isLeft(electing, async () => {}), await isLeft(electing, electing)], [false, true])
})

test('killing the leader of a journal loses nothing, and followers see each batch once', async () => {
  const [writer, reader] = [await open(cluster.url), await open(cluster.url)]
  const ids = count(8).map((n) => `log${n}`)
  const followers = ids.map((id) => take(reader.logs.follow(id, 0), 100))
  const everything = take(reader.logs.followAll(), 800)
  await writer.blobs.put('a', Buffer.alloc(600_000, 1))
  await Promise.all(ids.map((id) => appendAll(writer, id, 1, 10)))
  const leader = await cluster.leaderOf(await busyJournal(writer, 'default'))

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
