import * as fs from 'node:fs'
import { join } from 'node:path'
import * as belay from 'belay'
import * as assert from 'uvu/assert'
import { inspectProcess } from '#internal'
import { collect, gate, rejects } from '../support/async.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventOf, recordsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { damagePacks, noise } from '../workspace/support.js'
import { atEachWrite, edited, editorOf, flipped, inventoryOf, rewriteLog, seedOf } from './support.js'

const { gc, readFile, removeSession, removeSnapshot, snapshot, usage, verify, withSeedSnapshot } = belay

/** Leaves large values, a cached fold and keys behind. */
const hoard = (turn) => {
  for (let count = 0; count < 500; count++) turn.emit('tick', count)
  turn.remember(noise(600_000))
  return turn.step('write', () => void writeTree({ id: turn.sessionId }, turn.root))
}

eachStore('removing sessions', (test, { open }) => {
  test('a live session is refused, and a stopped one goes with all that it had', async () => {
    const store = await open()
    const rig = rigOf(store, hoard, { placement: 'per-session' })
    const session = await rig.newSession()
    await session.send(null, { key: 'k' })
    await rejects(removeSession(store, session.id), 'session_busy')
    await session.shutdown()
    await belay.connect(store, session.id).submit(noise(600_000))
    fs.symlinkSync(writeTree({ outside: '' }), join(session.root, 'link'))
    const outside = fs.realpathSync(join(session.root, 'link'))
    const kinds = new Set((await inventoryOf(store)).map((name) => name.split('/')[0]))
    assert.ok(['cache', 'mail', 'values', 'packs'].every((kind) => kinds.has(kind)))

    assert.equal(await removeSession(store, session.id, { force: true }), { folders: [session.root] })
    await gc(store)
    assert.equal(
      [await inventoryOf(store), fs.readdirSync(rig.workspace.dir), fs.readdirSync(outside)],
      [[], [], ['outside']],
    )
    await rejects(removeSession(store, session.id), 'session_not_found')
    await rig.newSession(belay.withSessionId(session.id))
  })

  test("a person's folder stays, and so does another folder that has taken the place of the session's", async () => {
    const store = await open()
    const dir = writeTree({ mine: '1' }, join(scratch(), 'same-as-id'))
    const crashing = await simulate(store)
    await editorOf(crashing, { placement: 'exclusive', dir }).newSession(belay.withSessionId('same-as-id'))
    crashing.crash()
    await removeSession(store, 'same-as-id')
    assert.equal([readTree(dir), await recordsOf(store, 'roots/')], [{ mine: '1' }, []])

    const session = await edited(store, {})
    await session.shutdown()
    fs.renameSync(session.root, `${session.root}-moved`)
    writeTree({ other: '1' }, session.root)
    await removeSession(store, session.id)
    assert.equal(readTree(session.root), { other: '1' })
  })

  test("a seed stays in a person's folder although its start crashed and its session is removed", async () => {
    const store = await open()
    const [dir, seed, died] = [scratch(), await seedOf(store, { a: '1' }), gate()]
    const intercept = (call, proceed) => proceed().finally(() => call === 'logs.append' && died.open(owner.crash()))
    const owner = await simulate(store, { intercept })
    // It is aborted when the store closes.
    void rejects(
      editorOf(owner, { placement: 'exclusive', dir }).newSession(seed, belay.withSessionId('crashed')),
      'aborted',
    )
    await died
    await removeSession(store, 'crashed')
    await editorOf(store).newSession()
    assert.equal(readTree(dir), { a: '1' })
  })

  test("a dead owner's processes are killed, and an owner that is forced out records nothing more", async () => {
    const store = await open()
    const owner = await simulate(store)
    const session = await rigOf(owner, (turn) => turn.exec('sleep', ['600']), { placement: 'per-session' }).newSession()
    await session.submit(null)
    const { leader } = await eventOf(store, session.id, 'step.spawned')
    owner.crash()
    await removeSession(store, session.id)
    assert.is(inspectProcess(leader.pid), undefined)
    owner.thaw()
    assert.is((await session.closed).error.kind, 'session_lost')

    const live = await rigOf(store, () => {}).newSession()
    await removeSession(store, live.id, { force: true })
    await rejects(live.send(null), 'session_lost')
    assert.equal(await collect(store.logs.list()), [])
  })

  test('an owner that first misses its folder still reports that it lost the session', async () => {
    const store = await open()
    const [began, removed] = [gate(), gate()]
    const turn = (turn) => turn.step('wait', () => (began.open(), removed))
    const session = await rigOf(store, turn, { placement: 'per-session' }).newSession()
    await session.submit(null)
    await began
    await removeSession(store, session.id, { force: true })
    removed.open()
    assert.is((await session.closed).error.kind, 'session_lost')
  })

  test('a removal that is killed leaves a whole session or one that cannot resume, and can be finished', async () => {
    const store = await open()
    const rig = rigOf(store, (turn) => turn.step('large', () => noise(600_000)), { placement: 'per-session' })
    await atEachWrite(async (dying) => {
      const session = await rig.newSession()
      await session.send(null)
      await session.shutdown()
      await dying(store, (mortal) => () => removeSession(mortal, session.id))
      assert.equal((await verify(store)).problems, [])
      const [left] = await collect(belay.listSessions(store))
      if (left?.state === 'stopped') assert.ok(fs.existsSync(session.root))
      else await rejects(rig.resumeSession(session.id), left ? 'session_failed' : 'session_not_found')
      if (left) await removeSession(store, session.id)
      await gc(store)
      assert.equal([await inventoryOf(store), fs.readdirSync(rig.workspace.dir)], [[], []])
    })
  })
})

eachStore('gc', (test, { open }) => {
  test('the seed of a session that has only been asked for is kept, until that is removed', async () => {
    const store = await open()
    const ref = await snapshot(store, writeTree({ a: 'seed' }))
    const { id } = await belay.requestSession(store, 'test', withSeedSnapshot(ref))
    await removeSnapshot(store, ref)
    await gc(store)
    assert.is(String(await readFile(await open(), ref, 'a')), 'seed')
    await removeSession(store, id)
    await gc(store)
    assert.equal(await inventoryOf(store), [])
  })

  test('a session that captures what matches garbage is whole, wherever in its step gc runs', async () => {
    const store = await open()
    const collector = await simulate(store)
    const files = { big: noise(600_000), small: 's' }
    for (let point = 0, hasRun = true; hasRun; point++) {
      await removeSnapshot(store, await snapshot(store, writeTree(files)))
      let left = Infinity
      async function intercept(_, proceed, [name]) {
        // A heartbeat comes when it likes, and is no part of the step.
        if (!name.startsWith('owners/') && left-- === 0) await gc(collector)
        return proceed()
      }
      const session = await editorOf(await simulate(store, { intercept })).newSession()
      left = point
      await session.send({ write: files })
      hasRun = left < 0
      left = Infinity
      await session.shutdown()
      await gc(store)
      assert.equal((await verify(store)).problems, [], `at call ${point}`)
      await removeSession(store, session.id)
    }
  })

  test('a large value stays while its append may come, and goes once another has taken its place', async () => {
    const store = await open()
    const stored = gate()
    const intercept = (call, proceed) =>
      proceed().finally(() => {
        if (call !== 'blobs.put') return
        void owner.freeze()
        stored.open()
      })
    const owner = await simulate(store, { intercept })
    const session = await rigOf(owner, () => {}).newSession()
    const sending = rejects(session.send(noise(600_000)), 'session_lost')
    await stored
    assert.is((await gc(await simulate(store))).freedBytes, 0)
    owner.crash()
    await rigOf(store, () => {}).resumeSession(session.id)
    assert.ok((await gc(store, { dryRun: true })).freedBytes > 600_000)
    assert.is((await recordsOf(store, 'owners/')).length, 2)
    assert.ok((await gc(store)).freedBytes > 600_000)
    assert.equal([await collect(store.blobs.list('values/')), (await recordsOf(store, 'owners/')).length], [[], 1])
    owner.thaw()
    await sending
  })

  test('usage tells what removing each thing would free', async () => {
    const store = await open()
    const seed = { shared: noise(300_000) }
    const [small, large] = [
      await edited(store, seed),
      await edited(store, seed, { add: { own: noise(200_000, 1).toString('hex') } }),
    ]
    await removeSnapshot(store, await snapshot(store, writeTree({ junk: noise(100_000, 2) })))
    const { sessions, sharedBytes, unusedBytes, snapshots } = await usage(store)
    const roughly = (bytes) => Math.round(bytes / 100_000)
    assert.equal(
      sessions.map(({ id, ownBytes }) => [id, roughly(ownBytes)]),
      [
        [large.id, 2],
        [small.id, 0],
      ],
    )
    assert.equal([sharedBytes, unusedBytes, snapshots[0].ownBytes].map(roughly), [3, 1, 0])
    await large.shutdown()
    await removeSession(store, large.id)
    assert.is(roughly((await gc(store)).freedBytes), 3)
  })
})

eachStore('damage', (test, { open }) => {
  test('a damaged record is named by session and seq, stops gc, spares the rest, and can be removed', async () => {
    const store = await open()
    const [hurt, other] = [
      await edited(store, { a: '0' }, { one: { a: '1' } }, { two: { a: '2' } }),
      await edited(store, { a: '0' }),
    ]
    await hurt.shutdown()
    const garbage = await snapshot(store, writeTree({ junk: 'j' }))
    await removeSnapshot(store, garbage)
    let seq
    await rewriteLog(store, hurt.id, ({ first, bytes }, index) =>
      index === 4 ? ((seq = first), flipped(bytes)) : undefined,
    )

    const { ok, problems } = await verify(store)
    assert.equal(
      [ok, problems.map(({ kind, sessionId, seq }) => [kind, sessionId, seq])],
      [false, [['damaged', hurt.id, seq]]],
    )
    assert.match((await rejects(belay.replay(store, hurt.id), 'damaged')).message, `${hurt.id} at seq ${seq}`)
    assert.is((await belay.replay(store, hurt.id, { to: seq - 1 })).seq, seq - 1)
    assert.equal([(await verify(store, { sessions: [other.id] })).ok, await other.send({ fine: {} })], [true, 'fine'])

    const before = await inventoryOf(store)
    assert.match((await rejects(gc(store), 'damaged')).message, `belay rm ${hurt.id}`)
    assert.equal(await inventoryOf(store), before)
    assert.equal(await removeSession(store, hurt.id), { folders: [hurt.root] })
    assert.ok((await gc(store)).freedBytes > 0)
    assert.is((await verify(store)).ok, true)
  })

  test('a damaged pack is named by its paths, once for each session, and a new capture repairs it', async () => {
    const store = await open()
    const files = { big: noise(900_000), small: 's' }
    const [session, other] = [
      await edited(store, files, { one: { a: '1' } }, { two: { a: '2' } }),
      await edited(store, { b: '' }),
    ]
    await damagePacks(store)
    const { problems } = await verify(await open())
    assert.equal(
      problems.map(({ sessionId, seq, paths }) => [sessionId, seq, paths]),
      [
        [session.id, 1, ['big']],
        [undefined, undefined, ['big']],
      ],
    )
    assert.is((await verify(store, { sessions: [other.id] })).ok, true)
    await snapshot(await open(), writeTree(files))
    assert.equal((await verify(await open())).problems, [])
  })
})
