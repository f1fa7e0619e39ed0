import { execFileSync } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { conformance } from 'belay/conformance'
import { connect } from 'nats'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { Majority } from '#internal'
import { collect, collectPages, PATIENCE, rejects, until, withRetry } from '../support/async.js'
import { startCluster } from '../support/nats.js'
import { appendAll, batch, count, take, tidy } from './support.js'

const { open } = tidy(test)
let cluster
test.before(async () => {
  cluster = await startCluster(3)
})
test.after(() => cluster?.kill())

// Every stream of a cluster costs heartbeats, so each test deletes its own.
async function deleteStreams() {
  const client = await connect({ servers: cluster.url.split(','), timeout: PATIENCE })
  const { streams } = await client.jetstreamManager({ checkAPI: false })
  async function deleteAll() {
    const names = await streams.names().next()
    await Promise.all(names.map((name) => streams.delete(name)))
    return true
  }
  await until(() => deleteAll().catch(() => false))
  await client.close()
}

let namespaces = 0
/**
 * A test in a namespace of its own. Servers that are short of CPU hold elections unasked, and any call may then rightly
 * fail with `store_unavailable`. That, and nothing else, gives the test a fresh start.
 */
function clusterTest(name, run) {
  test(name, async () => {
    for (let triesLeft = 4; ; triesLeft--) {
      try {
        await cluster.ready()
        return await run(`test${++namespaces}`)
      } catch (error) {
        if (error.kind !== 'store_unavailable' || triesLeft === 0) throw error
      } finally {
        for (const server of cluster.servers) server.thaw()
        await deleteStreams()
      }
    }
  })
}

/** The name of a stream that holds some of a store's logs. */
const busyJournal = async ({ logs }, namespace) =>
  `belay-${namespace}-j${(await logs.cursor()).split('.').findIndex((seq) => seq !== '0')}`

// The cases in which replicas, or writes in flight between them, could make a difference.
const cases = conformance.filter(({ name }) =>
  /race|only at|only if|follow|removed|watcher|ids are|repeated, even/.test(name),
)
for (const [index, { name, run }] of cases.entries()) {
  let handles = index
  clusterTest(name, (namespace) => run(() => open(cluster.servers[handles++ % 3].url, { namespace })))
}

clusterTest('a replica that lags cannot hide a write, or show what was removed', async (namespace) => {
  const stores = await Promise.all(cluster.servers.map(({ url }) => open(url, { namespace })))
  await stores[0].logs.append('a', batch(1))
  const streams = [await busyJournal(stores[0], namespace), `belay-${namespace}-records`]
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
    await Promise.all(count(16).map(() => collectPages(writer.logs.read('a', 0))))
    // Any replica may be picked for a read, so there are enough for this one to get some.
    const reads = count(16).map(async () => {
      const [batches, records] = await Promise.all([
        collectPages(reader.logs.read('a', 0)),
        collect(reader.records.list(`r${round}/`)),
      ])
      return [batches.length, ...records.map(({ name }) => name)]
    })
    await new Promise(setImmediate)
    cluster.servers[lagging].thaw()
    for (const found of await Promise.all(reads))
      assert.equal(found, [round * 50 + 1, `r${round}/kept`, `r${round}/added`])
  }
})

clusterTest('a lone leader calls no log absent and no append misplaced, and its client moves on', async (namespace) => {
  const writer = await open(cluster.url, { namespace })
  await writer.logs.append('a', batch(1))
  await writer.logs.remove('a')
  const leader = await cluster.leaderOf(await busyJournal(writer, namespace))
  const { logs } = await open(leader.url, { namespace })
  const clients = async () => (await leader.monitor('connz')).connections.map(({ cid }) => cid)
  const client = Math.max(...(await clients()))
  const peers = cluster.servers.filter((server) => server !== leader)
  for (const peer of peers) peer.freeze()
  // On a busy machine, a process runs on for a moment after the signal.
  const stateOf = (server) => execFileSync('ps', ['-o', 'state=', '-p', `${server.pid()}`], { encoding: 'utf8' })
  await until(() => peers.every((peer) => stateOf(peer).startsWith('T')))
  // For all that it knows, its peers have chosen another leader, and the log has grown.
  const answers = await Promise.allSettled([logs.last('a'), logs.append('a', batch(2))])
  assert.equal(
    answers.map(({ reason }) => reason?.kind),
    ['store_unavailable', 'store_unavailable'],
  )
  await until(async () => !(await clients()).includes(client))
  for (const peer of peers) peer.thaw()
  assert.is(await withRetry(() => logs.last('a')), 0)
})

clusterTest('a leader that may have been replaced answers no read', async (namespace) => {
  await open(cluster.url, { namespace })
  const leader = await cluster.leaderOf(`belay-${namespace}-records`)
  const { records } = await open(leader.url, { namespace })
  for (const peer of cluster.servers) if (peer !== leader) peer.freeze()
  // The least time in which its peers could have elected another.
  await sleep(3000)
  await rejects(records.get('store'), 'store_unavailable')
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

clusterTest('a replica that is behind and has no leader is not believed', async (namespace) => {
  const location = `${cluster.servers[0].url}?namespace=${namespace}`
  const store = await open(location)
  await appendAll(store, 'kept', 1, 3)
  // It answers as a server does that comes back from a partition. Sooner or later it answers first.
  const replica = await connect({ servers: cluster.servers[0].url, timeout: PATIENCE })
  const stale = JSON.stringify({ state: { last_seq: 0 }, cluster: { name: 'test' }, total: 0 })
  replica.subscribe('$JS.API.STREAM.INFO.*', { callback: (_, request) => request.respond(stale) })
  await replica.flush()
  const list = async () => (await collect(store.logs.list())).map(({ id }) => id)
  try {
    const refusal = await until(() =>
      list().then(
        (ids) => assert.equal(ids, ['kept']),
        (error) => error,
      ),
    )
    assert.is(refusal.kind, 'store_unavailable')
  } finally {
    await replica.close()
  }
  assert.equal(await withRetry(list), ['kept'])
})

test('killing the leader of a journal loses nothing, and followers see each batch once', async () => {
  const [writer, reader] = [await withRetry(() => open(cluster.url)), await withRetry(() => open(cluster.url))]
  const ids = count(8).map((n) => `log${n}`)
  const followers = ids.map((id) => take(reader.logs.follow(id, 0), 100))
  const everything = take(reader.logs.followAll(), 800)
  await withRetry(() => writer.blobs.put('a', Buffer.alloc(600_000, 1)))
  await Promise.all(ids.map((id) => appendAll(writer, id, 1, 10)))
  const leader = await cluster.leaderOf(await withRetry(() => busyJournal(writer, 'default')))

  const writing = Promise.all(ids.map((id) => appendAll(writer, id, 11, 90)))
  await until(async () => (await withRetry(() => writer.logs.last('log1'))) > 11)
  await leader.kill()
  await writing
  assert.ok(Buffer.alloc(600_000, 1).equals(await withRetry(() => reader.blobs.get('a'))))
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
