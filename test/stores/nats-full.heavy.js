import { setTimeout as sleep } from 'node:timers/promises'
import { verify } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { edited } from '../history/support.js'
import { rejects, withRetry } from '../support/async.js'
import { cliOn } from '../support/cli.js'
import { accountWith, startCluster, startNats } from '../support/nats.js'
import { noise } from '../workspace/support.js'
import { count, tidy } from './support.js'

const { open, own } = tidy(test)

/** Writes ever smaller things until nothing fits. A cluster needs a `pause` after large ones, to add up its usage. */
async function fill({ records, blobs }, pause = 0) {
  let n = 0
  async function writeAll(port, size) {
    for (;;) {
      await withRetry(() => port.put(`filler${n++}`, Buffer.alloc(size)))
      if (size >= 100_000) await sleep(pause)
    }
  }
  for (const port of [blobs, records]) {
    for (const size of [500_000, 100_000, 2000, 0]) await rejects(writeAll(port, size), 'store_full')
  }
}

for (const [limit, start] of Object.entries({
  "the server's max_file_store": () => startNats({ jetstream: 'max_file_store: 8MB' }),
  "the account's max_file": () => startNats({ config: accountWith('max_file: 8MB') }),
  "its streams' max_bytes": () => startNats({ config: accountWith('max_file: 24MB, max_bytes_required: true') }),
  "the account's max_file in a cluster": () => startCluster(3, { config: accountWith('max_file: 24MB') }),
})) {
  test(`at ${limit}, ls, rm and gc work, and work then goes on`, async () => {
    const { url, servers } = await own(start())
    const store = await withRetry(() => open(url))
    let seed = 0
    const work = async () => {
      const worker = await withRetry(() => open(url))
      const session = await edited(worker, { seed: 'text' }, { write: { large: noise(1_000_000, seed++) } })
      await session.shutdown()
      await worker.close()
      return session.id
    }
    const [removed, other, kept] = [await work(), await work(), await work()]
    // Where records have a limit of their own, only removing some makes room for more work.
    await store.records.put(`cache/${other}/large`, Buffer.alloc(100_000))
    await fill(store, servers ? 300 : 0)

    const belay = cliOn(url)
    assert.match(await belay.ok('ls', '--json'), removed)
    for (const id of [removed, other]) {
      await belay.ok('rm', id)
      const { freedBytes } = await belay.json('gc')
      assert.ok(freedBytes > 1_000_000, `gc freed ${freedBytes}`)
    }
    const left = await belay.ok('ls', '--json')
    assert.not.match(left, removed)
    assert.match(left, kept)
    await work()
    assert.ok((await verify(store)).ok)
  })
}

test('the reserve serves only those who ask for it, and is put back', async () => {
  const server = await own(startNats({ config: accountWith('max_file: 4MB') }))
  const writer = await open(server.url)
  await fill(writer)
  await server.restart()
  const store = await open(server.url)
  const write = () => store.records.put('large', Buffer.alloc(200_000))
  for (const _ of count(3)) {
    await rejects(write(), 'store_full')
    await store.withReserve(() => write().then(() => store.records.remove('large')))
  }
})
test.run()
