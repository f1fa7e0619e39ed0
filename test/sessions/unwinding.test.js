import { readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { replay, StoreError, snapshot, withSeedSnapshot, withSessionId, withSignal } from 'belay'
import * as assert from 'uvu/assert'
import { gate, rejects } from '../support/async.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventsOf, recordsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const FILES = { 'a.txt': 'a', 'src/b.txt': 'b' }
const EARLY = ['resolvingOptions', 'allocating', 'materializing', 'checkpointing']
const echo = (_, input) => input

/** An XState inspector that tells `onState` of each state that a session enters. */
const watching = (onState) => (event) => {
  if (event.type === '@xstate.snapshot' && event.snapshot.machine?.id === 'session') onState(event.snapshot.value)
}

async function assertNothingLeft(store, dir) {
  assert.equal(readdirSync(dir), [])
  for (const prefix of ['roots/', 'starts/', 'agenda/']) assert.equal(await recordsOf(store, prefix), [])
}

eachStore('starting and unwinding', (test, { open }) => {
  test('a seeded session passes seven states, and its seed is durable at seq 1 before its loop starts', async () => {
    const [store, other] = [await open(), await open()]
    const ref = await snapshot(store, writeTree(FILES))
    const states = []
    let atStart
    const rig = rigOf(store, echo, {
      placement: 'per-session',
      inspect: watching((state) => states.push(state)),
      start: async ({ id, root }) => (atStart = { events: await eventsOf(other, id), files: readTree(root) }),
    })
    const session = await rig.newSession(withSeedSnapshot(ref))
    assert.is(session.actor.getSnapshot().value, 'live')
    assert.is(session.actor.send, undefined)
    await Promise.all([session.shutdown(), session.shutdown(), session[Symbol.asyncDispose]()])

    const all = [...EARLY, 'startingLoop', 'live', 'unwinding', 'stopped']
    assert.equal([...new Set(states)], all)
    assert.equal(
      (await replay(other, session.id)).lifecycle.map(({ state }) => state),
      all,
    )
    assert.equal(atStart.files, FILES)
    assert.equal(
      atStart.events.map(({ seq, type, ref, cause, state }) => [seq, type, ref, cause, state]),
      [
        [1, 'workspace.checkpointed', ref, 'seed', undefined],
        [2, 'session.created', undefined, undefined, undefined],
        [3, 'session.entered', undefined, undefined, 'startingLoop'],
      ],
    )
    await rejects(session.send('late'), 'session_closed')
  })

  test('an unseeded workspace opens with a baseline, and a session without files with its creation', async () => {
    const store = await open()
    const withFiles = await rigOf(store, echo, { placement: 'exclusive', dir: writeTree(FILES) }).newSession()
    assert.is((await eventsOf(store, withFiles.id))[0].cause, 'baseline')
    const without = await rigOf(store, echo).newSession()
    assert.is((await eventsOf(store, without.id))[0].type, 'session.created')
  })

  for (const placement of ['per-session', 'exclusive']) {
    for (const state of [...EARLY, 'startingLoop']) {
      test(`an abort in ${state} leaves nothing of a start in the ${placement} placement`, async () => {
        const store = await open()
        const seed = withSeedSnapshot(await snapshot(store, writeTree(FILES)))
        const [dir, aborter] = [scratch(), new AbortController()]
        let resources = 0
        const rig = rigOf(store, echo, {
          placement,
          dir,
          start: () => ++resources,
          stop: () => --resources,
          inspect: watching((entered) => entered === state && aborter.abort('enough')),
        })
        const error = await rejects(rig.newSession(seed, withSignal(aborter.signal), withSessionId('s')), 'aborted')
        assert.equal([error.name, error.cause, resources], ['LifecycleError', 'enough', 0])
        await assertNothingLeft(store, dir)
        const isCommitted = (await store.logs.last('s')) > 0
        if (isCommitted)
          assert.equal([(await replay(store, 's')).state, (await replay(store, 's')).error.kind], ['failed', 'aborted'])
        assert.ok(state === 'checkpointing' || isCommitted === (state === 'startingLoop'))
        assert.equal(readTree((await rig.newSession(seed, withSessionId(isCommitted ? 't' : 's'))).root), FILES)
      })
    }

    const failures = {
      resolvingOptions: 'store_refused',
      allocating: 'allocation_failed',
      materializing: 'materialize_failed',
      checkpointing: 'checkpoint_failed',
      startingLoop: 'loop_failed',
    }
    for (const [state, kind] of Object.entries(failures)) {
      test(`a failure in ${state} leaves nothing of a start in the ${placement} placement`, async () => {
        const real = await open()
        const seed = withSeedSnapshot(await snapshot(real, writeTree(FILES)))
        const fault = new StoreError('store_refused', 'No.')
        const dir = scratch()
        let [current, isArmed] = ['', true]
        const trip = (call) => {
          if (!isArmed || current !== state || (state === 'checkpointing' && call !== 'logs.append')) return
          throw fault
        }
        const store = await simulate(real, { intercept: async (call, proceed) => trip(call) ?? proceed() })
        const rig = rigOf(store, echo, {
          placement,
          dir,
          start: () => trip('start'),
          onProgress: () => trip('progress'),
          inspect: watching((entered) => (current = entered)),
        })
        current = 'resolvingOptions'
        await rejects(rig.newSession(seed, withSessionId('s')), kind)
        await assertNothingLeft(real, dir)
        assert.is((await real.logs.last('s')) > 0, state === 'startingLoop')
        isArmed = false
        assert.equal(readTree((await rig.newSession(seed)).root), FILES)
      })
    }
  }

  test('a failed start says why in its journal, keeps what others put in its root, and cannot be resumed', async () => {
    const store = await open()
    const dir = scratch()
    const start = () => {
      writeFileSync(join(dir, 'src/theirs.txt'), 'not the seed')
      throw new Error('no API key')
    }
    const rig = rigOf(store, echo, { placement: 'exclusive', dir, start })
    const starting = rig.newSession(withSeedSnapshot(await snapshot(store, writeTree(FILES))), withSessionId('s'))
    assert.is((await rejects(starting, 'loop_failed')).cause.message, 'no API key')
    assert.equal(readTree(dir), { 'src/theirs.txt': 'not the seed' })
    const { state, error } = await replay(store, 's')
    assert.equal([state, error.kind, error.cause.message], ['failed', 'loop_failed', 'no API key'])
    await rejects(rig.resumeSession('s'), 'session_failed')
  })

  test('resources that a loop acquires after an abort are freed', async () => {
    const [started, granted, aborter, freed] = [gate(), gate(), new AbortController(), []]
    const start = () => (started.open(), granted)
    const starting = rigOf(await open(), echo, { start, stop: (held) => freed.push(held) }).newSession(
      withSignal(aborter.signal),
    )
    await started
    aborter.abort()
    setImmediate(() => granted.open('a socket'))
    await rejects(starting, 'aborted')
    assert.equal(freed, ['a socket'])
  })

  test('the signal of a start has no hold on the live session', async () => {
    const aborter = new AbortController()
    const session = await rigOf(await open(), echo).newSession(withSignal(aborter.signal))
    aborter.abort()
    assert.is(await session.send('on'), 'on')
  })

  test('a release that fails does not skip the others, and is reported', async () => {
    const store = await open()
    const dir = scratch()
    const stop = () => Promise.reject(new Error('stuck socket'))
    const session = await rigOf(store, echo, { placement: 'exclusive', dir, stop }).newSession()
    writeTree(FILES, dir)
    assert.is((await rejects(session.shutdown(), 'session_suspended')).cause.message, 'stuck socket')
    await session.shutdown()
    assert.is((await eventsOf(store, session.id, 'workspace.checkpointed')).at(-1).cause, 'shutdown')
    assert.is((await replay(store, session.id)).state, 'stopped')
    assert.equal(await recordsOf(store, 'roots/'), [])
  })

  test('a resume that fails keeps the files, and the session stays resumable', async () => {
    const store = await open()
    const dir = scratch()
    const rig = rigOf(store, echo, { placement: 'per-session', dir })
    const session = await rig.newSession(withSeedSnapshot(await snapshot(store, writeTree(FILES))))
    await session.shutdown()
    const start = () => Promise.reject(new Error('not today'))
    await rejects(rigOf(store, echo, { placement: 'per-session', dir, start }).resumeSession(session.id), 'loop_failed')
    await rejects(
      rigOf(store, echo, { placement: 'per-session', dir, name: 'other' }).resumeSession(session.id),
      'rig_mismatch',
    )
    await rejects(rigOf(store, echo).resumeSession(session.id), 'rig_mismatch')
    await rejects(rig.resumeSession('nobody'), 'session_not_found')
    await rejects(rig.resumeSession('../etc'), 'invalid_session_id')
    assert.equal(readdirSync(dir), [session.id])
    const resumed = await rig.resumeSession(session.id)
    assert.equal([resumed.root, readTree(resumed.root), await resumed.send(1)], [session.root, FILES, 1])
  })

  test('closing the store unwinds its sessions side by side', async () => {
    const [store, together] = [await open(), gate()]
    let stopping = 0
    const rig = rigOf(store, echo, { stop: () => (++stopping === 2 && together.open(), together) })
    await Promise.all([rig.newSession(), rig.newSession()])
    await store.close()
    assert.is(stopping, 2)
  })

  test('closing the store shuts its sessions down', async () => {
    const store = await open()
    const session = await rigOf(store, echo).newSession()
    await store.close()
    assert.equal(await session.closed, {})
    assert.is((await replay(await open(), session.id)).state, 'stopped')
  })
})
