import { join } from 'node:path'
import * as belay from 'belay'
import { suite } from 'uvu'
import * as assert from 'uvu/assert'
import { edited, editorOf, inventoryOf } from '../history/support.js'
import { collect, gate, rejects } from '../support/async.js'
import { withClockStopped } from '../support/clock.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { startNats } from '../support/nats.js'
import { simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { noise } from '../workspace/support.js'

const { checkout, exportSession, importSession, openStore, snapshot, withSeedSnapshot } = belay
const FILES = { small: 'text', large: noise(300_000) }
const down = () => new belay.StoreError('store_unavailable', 'It is down.')

/** Each prepares on `store`, and returns work for another handle that checks its own outcome. */
const OPERATIONS = {
  snapshot: (store) => async (other) => {
    const dir = writeTree({ ...FILES, fresh: scratch() })
    const copy = scratch()
    await checkout(store, await snapshot(other, dir), copy)
    assert.equal(readTree(copy), readTree(dir))
  },
  async checkout(store) {
    const dir = writeTree(FILES)
    const ref = await snapshot(store, dir)
    return async (other) => {
      const copy = scratch()
      await checkout(other, ref, copy)
      assert.equal(readTree(copy), readTree(dir))
    }
  },
  async 'export, removal, gc and import'(store) {
    const session = await edited(store, FILES, { write: { more: scratch() } })
    await session.shutdown()
    return async (other) => {
      const file = join(scratch(), 'archive')
      await exportSession(other, session.id, file)
      await belay.removeSession(other, session.id)
      await belay.gc(other)
      await importSession(other, file)
      assert.ok((await belay.verify(other, { sessions: [session.id] })).ok)
    }
  },
  async 'a seed'(store) {
    const dir = writeTree(FILES)
    const ref = await snapshot(store, dir)
    return async (other) => {
      const session = await editorOf(other, { placement: 'exclusive' }).newSession(withSeedSnapshot(ref))
      assert.equal(readTree(session.root), readTree(dir))
      return session
    }
  },
}

eachStore(
  'a store that loses answers',
  (test, { open }) => {
    for (const [name, prepare] of Object.entries(OPERATIONS)) {
      test(`${name} outlasts the loss of the first answer to each call`, async () => {
        const store = await open()
        const work = await prepare(store)
        const tried = new Set()
        let isLosing = false
        const other = await simulate(store, {
          onWarning() {},
          async intercept(call, proceed, [name]) {
            const result = await proceed()
            if (isLosing && tried.size < tried.add(call + name).size) throw down()
            return result
          },
        })
        isLosing = true
        const session = await work(other)
        isLosing = false
        await session?.shutdown()
        assert.ok(tried.size > 1)
        assert.not((await inventoryOf(store)).some((name) => /^(holds|imports|roots)/.test(name)))
      })
    }

    test('a list that breaks off goes on, and has each item once', async () => {
      const store = await open()
      for (const name of ['a', 'b', 'c']) {
        await store.records.put(`x/${name}`, Buffer.of(1))
        await store.blobs.put(`x/${name}`, Buffer.of(1))
        await store.logs.append(name, { first: 1, last: 1, incarnation: 1, bytes: Buffer.of(1) })
      }
      const breakingOnce = (port) => {
        let items = 0
        async function* list(...args) {
          for await (const item of port.list(...args)) {
            if (++items === 3) throw down()
            yield item
          }
        }
        return { ...port, list }
      }
      const ports = Object.fromEntries(['logs', 'records', 'blobs'].map((port) => [port, breakingOnce(store[port])]))
      const other = await openStore({ ...store, ...ports }, { onWarning() {} })
      const listAll = ({ logs, records, blobs }) =>
        Promise.all([logs.list(), records.list('x/'), blobs.list('x/')].map(collect))
      assert.equal(await other.retryEach(() => listAll(other)), await listAll(store))
    })

    test('nested calls and their unwinding wait once between them', async () => {
      const store = await open()
      const ref = await snapshot(store, writeTree(FILES))
      const warnings = []
      let writes = Infinity
      await withClockStopped(async (advance) => {
        const other = await simulate(store, {
          patience: 1000,
          onWarning: ({ kind }) => warnings.push(kind),
          intercept(call, proceed) {
            if (!/put|append|remove/.test(call) || writes-- > 0) return proceed()
            // Only failures take time, so none passes between one call's giving up and the next call.
            advance(250)
            return Promise.reject(down())
          },
        })
        writes = 3
        await editorOf(other, { placement: 'exclusive' })
          .newSession(withSeedSnapshot(ref))
          .then(assert.unreachable, ({ message }) => assert.match(message, 'It is down'))
      })
      assert.equal(
        warnings.filter((kind) => kind === 'store_waiting'),
        ['store_waiting'],
      )
    })

    test('a signal ends the wait, and a call beside it does not wait', async () => {
      const waiting = gate()
      let isDown = false
      const other = await simulate(await open(), {
        patience: Infinity,
        onWarning: waiting.open,
        intercept: (_, proceed) => (isDown ? Promise.reject(down()) : proceed()),
      })
      isDown = true
      const stop = new AbortController()
      const taking = snapshot(other, writeTree(FILES), { signal: stop.signal })
      assert.is((await waiting).kind, 'store_waiting')
      await rejects(other.records.get('any'), 'store_unavailable')
      stop.abort()
      await taking.then(assert.unreachable, (error) => assert.instance(error, Error))
    })
  },
  ['sqlite'],
)

const test = suite('a server that restarts')
let server
test.before(async () => {
  server = await startNats()
})
test.after(() => server.kill())

/** Runs `work(onWarning)` with the server down, and starts that again once the work says that it waits. */
async function acrossRestart(prepare) {
  const kinds = []
  const waiting = gate()
  const work = await prepare(({ kind }) => kinds.push(kind) && waiting.open())
  await server.kill()
  const [result] = await Promise.all([work(), waiting.then(server.start)])
  assert.equal([kinds[0], kinds.at(-1)], ['store_waiting', 'store_recovered'])
  return result
}

test('opening waits for it', async () => {
  await (await acrossRestart((onWarning) => () => openStore(server.url, { onWarning }))).close()
})

test('snapshot, checkout, export, import and a seed wait for it', async () => {
  let store
  await acrossRestart(async (onWarning) => {
    // No heartbeat falls due, whose failure would be a warning too.
    store = await openStore(server.url, { onWarning, lease: 1e9 })
    const works = []
    for (const prepare of Object.values(OPERATIONS)) works.push(await prepare(store))
    return () => Promise.all(works.map((work) => work(store)))
  })
  await store.close()
})

test.run()
