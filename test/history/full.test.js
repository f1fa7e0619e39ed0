import { existsSync } from 'node:fs'
import { dirname } from 'node:path'
import { gc, listSessions, readFile, removeSession, removeSnapshot, StoreError, snapshot, verify } from 'belay'
import * as assert from 'uvu/assert'
import { collect, collectPages, rejects } from '../support/async.js'
import { readTree, writeTree } from '../support/files.js'
import { simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { noise } from '../workspace/support.js'
import { atEachWrite, edited, editorOf, inventoryOf } from './support.js'

/** A handle on a store that has no reserve, and only this much room beyond what is removed through the handle. */
async function withRoom(store, room) {
  const sizeOf = async (port, name) =>
    (port === 'blobs' ? await store.blobs.get(name) : (await store.records.get(name))?.value)?.length ?? 0
  const limited = await simulate(store, {
    async intercept(call, proceed, [name, written]) {
      const [port, verb] = call.split('.')
      if (verb === 'put' || verb === 'append') {
        const size = (written.bytes ?? written).length
        if (size > room) throw new StoreError('store_full', 'There is no room.')
        room -= size
      }
      const freed = verb === 'put' || verb === 'remove' ? await sizeOf(port, name) : 0
      room += freed
      return proceed()
    },
  })
  const { remove } = limited.logs
  limited.logs.remove = async (id) => {
    for (const { bytes } of await collectPages(store.logs.read(id, 0))) room += bytes.length
    await remove(id)
  }
  return limited
}

eachStore('a store without room', (test, { open }) => {
  test('a session is removed, and gc frees its files', async () => {
    const store = await open()
    const session = await edited(store, { seed: noise(100_000, 1) }, { write: { big: noise(200_000, 2) } })
    await session.shutdown()
    const full = await withRoom(store, 0)
    assert.equal(await removeSession(full, session.id), { folders: [session.root] })
    assert.equal(await collect(listSessions(full)), [])
    assert.ok((await gc(full)).freedBytes > 200_000)
    assert.ok((await verify(store)).ok)
  })

  test('gc starts with one pack if it cannot name them all', async () => {
    const store = await open()
    for (let seed = 0; seed < 20; seed++)
      await removeSnapshot(store, await snapshot(store, writeTree({ file: noise(5000, seed) })))
    await rejects(gc(await withRoom(store, 0)), 'store_full')
    await gc(await withRoom(store, 100))
    assert.equal(await inventoryOf(store), [])
  })

  test('a removal that is cut off leaves a whole session, or none', async () => {
    const store = await open()
    await atEachWrite(async (dying) => {
      const session = await edited(store, { a: '1' }, { write: { b: '2' } })
      await session.shutdown()
      await dying(store, async (mortal) => {
        const full = await withRoom(mortal, 0)
        return () => removeSession(full, session.id)
      })
      if ((await store.logs.last(session.id)) > 0) {
        const resumed = await editorOf(store, { dir: dirname(session.root) }).resumeSession(session.id)
        assert.equal(readTree(resumed.root), readTree(writeTree({ a: '1', b: '2' })))
        await resumed.shutdown()
        await removeSession(store, session.id)
      }
      assert.not(existsSync(session.root))
    }, /remove/)
  })
})

eachStore(
  'a store with little room',
  (test, { open }) => {
    test('gc copies what fits, frees what that empties, and goes on', async () => {
      const store = await open()
      const half = (from) => Array.from({ length: 20 }, (_, at) => [`${at}-${from}`, noise(500_000, from + at)])
      const both = await snapshot(store, writeTree(Object.fromEntries([...half(0), ...half(100)])))
      const kept = await snapshot(store, writeTree(Object.fromEntries(half(0))))
      await removeSnapshot(store, both)
      assert.ok((await gc(await withRoom(store, 5_000_000))).freedBytes > 5_000_000)
      assert.is((await gc(store, { dryRun: true })).freedBytes, 0)
      assert.ok((await readFile(store, kept, '19-0')).equals(noise(500_000, 19)))
      assert.ok((await verify(store)).ok)
    })
  },
  ['sqlite'],
)
