import { once } from 'node:events'
import { createServer } from 'node:net'
import { natsAdapter } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { collectPages, rejects, until, withRetry } from '../support/async.js'
import { accountWith, operatorOf, runNats, startCluster, startNats } from '../support/nats.js'
import { freePort } from '../support/ports.js'
import { appendAll, batch, count, take, tidy } from './support.js'

const { open, own } = tidy(test)

async function use(store, content = 'mine') {
  const heard = take(store.logs.follow('a', 0), 2)
  for (const seq of count(2)) await withRetry(() => store.logs.append('a', batch(seq, content)))
  await heard
  await withRetry(() => store.blobs.put('b', Buffer.alloc(100_000)))
  assert.is((await withRetry(() => store.blobs.get('b'))).length, 100_000)
  const batches = await withRetry(() => collectPages(store.logs.read('a', 0)))
  assert.equal(
    batches.map(({ bytes }) => String(bytes)),
    [content, content],
  )
}

async function reservedBy(server, namespace) {
  const { streams } = await own(operatorOf(server))
  const all = (await streams.list().next()).filter(({ config }) => config.name.startsWith(`belay-${namespace}-`))
  return Math.round(all.reduce((sum, { config }) => sum + config.max_bytes, 0) / 1024 ** 2)
}

test('in an account that requires max_bytes, a store reserves half of what is left, or its maxBytes', async () => {
  const server = await own(startNats({ config: accountWith('max_file: 80MB, max_bytes_required: true') }))
  await use(await open(server.url, { namespace: 'a' }))
  await use(await open(server.url, { namespace: 'b' }))
  const { message } = await rejects(open(`${server.url}?namespace=c&maxBytes=${2 ** 30}`), 'store_refused')
  assert.match(message, 'lower maxBytes')
  await use(await open(`${server.url}?namespace=c&maxBytes=${5 * 2 ** 20}`))
  assert.equal(await Promise.all(['a', 'b', 'c'].map((namespace) => reservedBy(server, namespace))), [40, 20, 5])
})

test("a new store keeps to the account's limit for one stream, and names its limit on their number", async () => {
  const limits = 'max_bytes_required: true, disk_max_stream_bytes: 2MB, max_streams: 15'
  const { url } = await own(startNats({ config: accountWith(limits) }))
  await use(await open(url))
  assert.match((await rejects(open(url, { namespace: 'b' }), 'store_refused')).message, 'max_streams')
})

const hubAt = (port) => `leafnodes { listen: "127.0.0.1:${port}" }`
const leafOf = (port) => `server_name: leaf\nleafnodes { remotes: [{ url: "nats://127.0.0.1:${port}" }] }`

test("a leaf node holds a store of its own, and reaches its hub's by the domain", async () => {
  const port = await freePort()
  const hub = await own(startNats({ jetstream: 'domain: hub', config: hubAt(port) }))
  const leaf = await own(startNats({ jetstream: 'domain: edge', config: leafOf(port) }))
  const far = await withRetry(() => open(`${leaf.url}?domain=hub`))
  const near = await open(leaf.url)
  assert.is(far.location, `${leaf.url}?domain=hub`)
  assert.is.not(near.id, far.id)
  await use(near, 'near')
  await use(far, 'far')
  assert.is((await open(hub.url)).id, far.id)
  assert.is((await open(hub.url, { domain: 'edge' })).id, near.id)
  assert.is((await open(leaf.url, { domain: 'edge' })).id, near.id)
  const { message } = await rejects(open(leaf.url, { domain: 'hib', patience: 1 }), 'store_unavailable')
  assert.match(message, 'domain hib')
})

test('a store that a leaf node without JetStream makes in a cluster has three replicas', async () => {
  const [hubPort, port] = [await freePort(), await freePort()]
  const config = (index) => (index === 0 ? hubAt(hubPort) : '')
  const cluster = await own(startCluster(3, { jetstream: 'domain: hub', config }))
  await own(runNats(`listen: "127.0.0.1:${port}"\n${leafOf(hubPort)}`))
  const url = `nats://127.0.0.1:${port}`
  assert.match((await rejects(open(url), 'store_refused')).message, 'domain')
  await use(await withRetry(() => open(url, { domain: 'hub' })))
  const { streams } = await own(operatorOf(cluster.servers[0]))
  assert.is((await streams.info('belay-default-j0')).config.num_replicas, 3)
})

test('a misspelt option or parameter is refused by name', async () => {
  for (const { query = '', options, name } of [
    { query: '?namespce=a', name: 'namespce' },
    { options: { replica: 3 }, name: 'replica' },
    { options: { tls: { caFile: 'ca.pem' } }, name: 'tls.caFile' },
  ]) {
    const location = `nats://127.0.0.1:${await freePort()}${query}`
    for (const opener of [open, natsAdapter]) {
      const error = await opener(location, options).catch((error) => error)
      assert.match(error.kind, /^invalid_/)
      assert.match(error.message, new RegExp(`"${name}"`))
    }
  }
})

test('while its server stops and starts, a store fails only as unavailable, even to open', async () => {
  const server = await own(startNats())
  const store = await open(server.url)
  const kinds = new Set()
  let isDone = false
  let opened = 0
  const repeat = async (action) => {
    while (!isDone) await action().catch((error) => new Promise(setImmediate, kinds.add(error.kind)))
  }
  const reopen = () => natsAdapter(server.url, { create: false }).then((adapter) => adapter.close(opened++))
  const callers = [reopen, reopen, () => store.logs.cursor(), () => store.blobs.put('a', Buffer.from(''))].map(repeat)
  for (const end of [server.stop, server.kill, server.stop, server.stop]) {
    await end()
    await server.start()
    const before = opened
    await until(() => opened > before + 2)
  }
  isDone = true
  await Promise.all(callers)
  assert.equal([...kinds], ['store_unavailable'])
  await appendAll(store, 'a', 1, 1)
})

test('a server that goes away during the TLS handshake is unavailable, and has refused nothing', async () => {
  const stopping = createServer((socket) => {
    socket.write(`INFO ${JSON.stringify({ tls_required: true })}\r\n`)
    socket.once('data', () => socket.destroy())
  })
  await once(stopping.listen(0, '127.0.0.1').unref(), 'listening')
  await rejects(natsAdapter(`tls://127.0.0.1:${stopping.address().port}`), 'store_unavailable')
})
test.run()
