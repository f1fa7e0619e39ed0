import * as fs from 'node:fs'
import { join } from 'node:path'
import * as belay from 'belay'
import * as assert from 'uvu/assert'
import { run, seeded, shellRig, timesIn } from '../copies/c-project.js'
import { collect, rejects, until } from '../support/async.js'
import { scratch, writeTree } from '../support/files.js'
import { eachStore } from '../support/stores.js'
import { storedBytes } from '../workspace/support.js'

/** Files that differ only in their times, so that a capture is all that tells two such folders apart. */
function dated(seconds) {
  const dir = writeTree({ file: 'same' })
  fs.utimesSync(join(dir, 'file'), seconds, seconds)
  return dir
}

const secondsIn = (dir) => timesIn(dir).file / 1e6

async function secondsOf(store, { ref, capture }) {
  const dir = scratch()
  await belay.checkout(store, ref, dir, { capture })
  return secondsIn(dir)
}

const packsOf = async (store) => (await collect(store.records.list('packs/'))).map(({ name }) => name)

eachStore('captures in a store', (test, { open }) => {
  /** A stopped session with two checkpoints of one ref, and the packs that hold only the second one's capture. */
  async function touched() {
    const store = await open()
    const session = await seeded(shellRig(store), store, dated(1000))
    const [seed, earlier] = [session.view.get().context, await packsOf(store)]
    const last = await run(session, 'TZ=UTC touch -t 197001010100 file')
    const packs = (await packsOf(store)).filter((name) => !earlier.includes(name))
    await store.close()
    return { id: session.id, seed, last, packs }
  }

  test('gc keeps those of every checkpoint, and frees them with their session', async () => {
    const { id, seed, last } = await touched()
    const store = await open()
    await belay.removeSnapshot(store, seed.ref)
    await belay.gc(store)
    assert.is(await secondsOf(await open(), seed), 1000)
    assert.is(await secondsOf(await open(), last), 3600)
    await belay.removeSession(store, id)
    await belay.gc(store)
    assert.is(await storedBytes(store), 0)
  })

  test("gc keeps a kept snapshot's latest", async () => {
    const maker = await open()
    await belay.snapshot(maker, dated(1000))
    const ref = await belay.snapshot(maker, dated(2000))
    await maker.close()
    await belay.gc(await open())
    assert.is(await secondsOf(await open(), { ref }), 2000)
  })

  test('gc keeps that of a session which has only been asked for', async () => {
    const asker = await open()
    const ref = await belay.snapshot(asker, dated(1000), { keep: false })
    const { id } = await belay.requestSession(asker, 'shell', belay.withSeedSnapshot(ref))
    await asker.close()
    const store = await open()
    await belay.gc(store)
    const supervisor = await belay.createSupervisor(shellRig(store))
    const state = await until(() => belay.loadState(store, id).catch(() => {}))
    await supervisor.stop()
    assert.is(await secondsOf(store, state), 1000)
  })

  test('verify names the checkpoint whose capture is lost, and export refuses it', async () => {
    const { id, last, packs } = await touched()
    const before = await open()
    assert.equal(await belay.verify(before), { ok: true, problems: [] })
    for (const name of packs) await before.records.remove(name)
    await before.close()
    const store = await open()
    const { problems } = await belay.verify(store)
    assert.equal(
      problems.map(({ sessionId, ref }) => ({ sessionId, ref })),
      [{ sessionId: id, ref: last.capture }],
    )
    await rejects(belay.exportSession(store, id, join(scratch(), 'archive')), 'snapshot_not_found')
  })

  test('du counts them for their session or snapshot', async () => {
    const { id, seed } = await touched()
    const { sessions, snapshots, unusedBytes } = await belay.usage(await open())
    assert.is(unusedBytes, 0)
    assert.ok(sessions[0].ownBytes > 0, 'only the session has the second capture')
    assert.is(snapshots[0].capture, seed.capture)

    await belay.removeSession(await open(), id)
    assert.is((await belay.usage(await open())).unusedBytes, sessions[0].ownBytes)
  })

  test('an archive carries them, and does not count them as snapshots', async () => {
    const { id, seed, last } = await touched()
    const [file, other] = [join(scratch(), 'archive'), await belay.openStore('memory:')]
    assert.is((await belay.exportSession(await open(), id, file)).snapshots, 1)
    assert.is((await belay.importSession(other, file)).snapshots, 1)
    assert.is(await secondsOf(other, seed), 1000)
    assert.is(await secondsOf(other, last), 3600)
    await other.close()
  })

  test("another snapshot's capture is refused", async () => {
    const store = await open()
    await belay.snapshot(store, dated(1000))
    const [{ capture }] = await belay.listSnapshots(store)
    const ref = await belay.snapshot(store, writeTree({ other: '' }))
    await rejects(belay.checkout(store, ref, scratch(), { capture }), 'invalid_argument')
    await rejects(shellRig(store).newSession(belay.withSeedSnapshot(ref, { capture })), 'invalid_seed')
  })
})
