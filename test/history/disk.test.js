import * as fs from 'node:fs'
import { join } from 'node:path'
import { gc, openStore, removeSession, snapshot, withSeedSnapshot } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { inLanes, removeTree } from '#internal'
import { scratch, writeTree } from '../support/files.js'
import { startNats } from '../support/nats.js'
import { rigOf } from '../support/sessions.js'
import { asOrdinaryUser, noise } from '../workspace/support.js'

process.env.BELAY_CACHE = scratch()

const diskUse = (dir) =>
  fs
    .readdirSync(dir, { recursive: true })
    .reduce((sum, path) => sum + (fs.lstatSync(join(dir, path), { throwIfNoEntry: false })?.size ?? 0), 0)

async function checkDiskComesBack(location, measure) {
  const using = async (work) => {
    const store = await openStore(location)
    return work(store).finally(() => store.close())
  }
  const seed = await using((store) => snapshot(store, writeTree({ a: noise(2_000_000), b: 'b' })))
  const alone = await measure()
  const ids = []
  await using(async (store) => {
    const turn = (turn, n) => turn.step('write', () => void writeTree({ own: noise(20_000, n) }, turn.root))
    const rig = rigOf(store, turn, { placement: 'per-session' })
    await inLanes(Array(200).keys(), 8, async (n) => {
      const session = await rig.newSession(withSeedSnapshot(seed))
      ids.push(session.id)
      await session.send(n + 1)
      await session.shutdown({ discard: true })
    })
  })
  assert.ok((await measure()) > 2 * alone)
  await using(async (store) => {
    await inLanes(ids, 8, (id) => removeSession(store, id))
    await gc(store)
  })
  const left = await measure()
  assert.ok(left < 1.1 * alone, `${left} bytes, from ${alone}`)
}

test('after 200 sessions are removed and gc has run, an embedded store is within 10% of its seed alone', async () => {
  const dir = join(scratch(), 'store')
  await checkDiskComesBack(dir, () => diskUse(dir) - fs.statSync(join(dir, 'reserve')).size)
})

// The server rewrites its own files later, in its own time.
test('and so is what a JetStream server holds', async () => {
  const server = await startNats()
  await checkDiskComesBack(server.url, async () => (await server.monitor('jsz')).bytes).finally(() => server.kill())
})

test('an ordinary user can remove a tree with read-only folders in it', () =>
  asOrdinaryUser(async (home) => {
    const dir = writeTree({ 'a/b/c': '' }, join(home, 'tree'))
    for (const path of ['a/b', 'a', '']) fs.chmodSync(join(dir, path), 0o500)
    await removeTree(dir)
    assert.not(fs.existsSync(dir))
  }))

test.run()
