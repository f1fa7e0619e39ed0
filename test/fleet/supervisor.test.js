import { readdirSync } from 'node:fs'
import {
  connect,
  createSupervisor,
  listSessions,
  loadState,
  replay,
  requestSession,
  StoreError,
  snapshot,
  withLabels,
  withSeedSnapshot,
  withSessionId,
} from 'belay'
import * as assert from 'uvu/assert'
import { collect, gate, never, rejects, until } from '../support/async.js'
import { HOUR } from '../support/clock.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventOf, eventsOf, leaveAsleep, recordsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const remembering = (turn, input) => (turn.remember(input), [...turn.memory])
const QUICK = { backoff: { first: 1, most: 5 }, onFault() {} }
const asleep = (store, id) => until(async () => (await loadState(store, id)).state === 'stopped')

eachStore('supervisors', (test, { open }) => {
  test('a handle sends each input once and in order, whether its session is here, elsewhere or asleep', async () => {
    const store = await open()
    const here = await createSupervisor(rigOf(store, remembering))
    const there = await createSupervisor(rigOf(await open(), remembering))
    const { id } = await here.spawn()
    await here.get(id).send(1)
    await there.get(id).send(2, { key: 'two' })
    const client = connect(await open(), id)
    await Promise.all([client.submit(3), client.submit(4), client.submit('again', { key: 'two' }), client.send(5)])
    assert.is((await eventsOf(store, id, 'session.claimed')).length, 0)
    await here.stop()
    assert.equal(await here.get(id).send('x'.repeat(2e6)), [1, 2, 3, 4, 5, 'x'.repeat(2e6)])
    await there.stop()
    assert.equal([...(await recordsOf(store, 'mail/')), ...(await recordsOf(store, 'agenda/'))], [])
    await rejects(there.get('nobody').send(1), 'session_not_found')
  })

  test('a session sleeps when idle, asking or on a timer, and wakes for its input, answer or deadline', async () => {
    const store = await open()
    let starts = 0
    const turn = async (turn) => [await turn.ask('q'), await turn.sleep(400)]
    const supervisor = await createSupervisor(rigOf(store, turn, { start: () => void starts++ }), { idleAfter: 5 })
    const handle = await supervisor.spawn()
    await asleep(store, handle.id)
    const { result } = await handle.submit()
    const { askId } = await eventOf(store, handle.id, 'ask.opened')
    await asleep(store, handle.id)
    const before = starts
    await connect(await open(), handle.id).answer(askId, 'yes')
    assert.is((await result)[0], 'yes')
    assert.ok(before > 1 && starts > before)
  })

  test('a deadline wakes a session under a supervisor that never had it', async () => {
    const store = await open()
    const turn = (turn) => turn.sleep(150)
    const id = await leaveAsleep(await rigOf(store, turn).newSession())
    await createSupervisor(rigOf(await open(), turn))
    await eventOf(store, id, 'turn.completed')
  })

  test('at the limit the longest idle session sleeps, load waits in a bounded queue, and more is refused', async () => {
    const store = await open()
    const finish = gate()
    let [live, most] = [0, 0]
    const options = { start: () => void (most = Math.max(most, ++live)), stop: () => live-- }
    const rig = rigOf(store, (turn, input) => (input === 'block' ? turn.step('s', () => finish) : input), options)
    const supervisor = await createSupervisor(rig, { maxLive: 2, maxWaiting: 1 })
    const handles = []
    for (let n = 0; n < 4; n++) handles.push(await supervisor.spawn())
    assert.equal(
      (await collect(listSessions(store, { state: 'live' }))).map(({ id }) => id),
      [handles[3].id, handles[2].id],
    )
    const blocked = await Promise.all(handles.slice(2).map((handle) => handle.submit('block')))
    const waiting = supervisor.spawn()
    await rejects(supervisor.spawn(), 'overloaded')
    await rejects(handles[0].send(0), 'overloaded')
    assert.equal([supervisor.stats().busy, supervisor.stats().waiting], [2, 1])
    finish.open()
    await Promise.all([waiting, ...blocked.map(({ result }) => result)])
    assert.equal([await handles[0].send(0), await handles[1].send(1), most], [0, 1, 2])
  })

  test('the folders of sleeping sessions are a bounded cache, and one that went is rebuilt', async () => {
    const store = await open()
    const dir = writeTree({ 'not-a-session/keep.txt': 'mine' })
    const turn = (turn, files) => turn.step('s', () => readTree(writeTree(files, turn.root)))
    const supervisor = await createSupervisor(rigOf(store, turn, { placement: 'per-session', dir }), {
      maxLive: 1,
      maxFolders: 1,
    })
    const handles = []
    for (let n = 0; n < 4; n++) await (handles[n] = await supervisor.spawn()).send({ n: `${n}` })
    await until(() => readdirSync(dir).length === 3)
    assert.equal(await handles[0].send({}), { n: '0' })
    assert.is(readTree(dir)['not-a-session/keep.txt'], 'mine')
  })

  test('only sessions with work to do and a known loop are adopted from a dead owner', async () => {
    const store = await open()
    const doomed = await simulate(store)
    const turn = (turn, hangs) => turn.step('s', ({ attempt }) => (hangs && attempt === 1 ? never() : attempt))
    const [working, idle, foreign] = await Promise.all(
      ['test', 'test', 'other'].map((name) => rigOf(doomed, turn, { name }).newSession()),
    )
    await Promise.all([working.submit(true, { key: 'k' }), idle.send(false), foreign.submit(true)])
    const supervisor = await createSupervisor(rigOf(await simulate(store), turn))
    doomed.crash()
    assert.is(await supervisor.get(working.id).send(true, { key: 'k' }), 2)
    await until(async () => (await recordsOf(store, 'agenda/')).length === 2)
    for (const { id } of [idle, foreign]) assert.equal(await eventsOf(store, id, 'session.claimed'), [])
  })

  test('an owner that falls silent is replaced once its lease has run out', async () => {
    const store = await open()
    const frozen = await simulate(store, { lease: 300 })
    const turn = (turn) => turn.step('s', ({ attempt }) => (attempt === 1 ? never() : attempt))
    const session = await rigOf(frozen, turn).newSession()
    await session.submit()
    await frozen.freeze()
    await createSupervisor(rigOf(await simulate(store, { lease: 300 }), turn))
    assert.is((await eventOf(store, session.id, 'turn.completed')).output, 2)
    frozen.thaw()
    assert.is((await session.closed).error.kind, 'session_lost')
  })

  test('stopping lets a running step finish and hands its turn to another supervisor, repeating no step', async () => {
    const [running, finish, ran] = [gate(), gate(), []]
    const turn = (name) => async (turn) => {
      await turn.step('one', () => (ran.push(`one on ${name}`), running.open(), finish))
      return turn.step('two', () => (ran.push(`two on ${name}`), 'done'))
    }
    const old = await createSupervisor(rigOf(await open(), turn('old')))
    const result = (await old.spawn()).send()
    await running
    await createSupervisor(rigOf(await open(), turn('new')))
    const stopping = old.stop({ grace: 60_000 })
    finish.open()
    await stopping
    assert.equal([await result, ran], ['done', ['one on old', 'two on new']])
    await rejects(old.spawn(), 'session_closed')
  })

  test('a session that keeps failing is restarted, then parked with the reason, while others carry on', async () => {
    const store = await open()
    let isBroken = false
    const faults = []
    const start = ({ labels }) => {
      if (isBroken && labels.fragile) throw new Error('no licence')
    }
    // A parked session is tried again after the longest backoff, which would be a further fault.
    const backoff = { first: 1, most: HOUR }
    const options = { backoff, maxRestarts: 2, idleAfter: 1, onFault: ({ parked }) => faults.push(parked) }
    const supervisor = await createSupervisor(rigOf(store, remembering, { start }), options)
    const [fragile, sturdy] = [await supervisor.spawn(withLabels({ fragile: 'yes' })), await supervisor.spawn()]
    await asleep(store, fragile.id)
    isBroken = true
    assert.match((await rejects(fragile.send(1), 'session_parked')).message, 'no licence')
    await until(() => supervisor.stats().parked === 1)
    assert.equal(
      [faults, (await replay(store, fragile.id)).parked, await sturdy.send(1)],
      [[false, false, true], true, [1]],
    )
    await rejects(supervisor.spawn(withLabels({ fragile: 'yes' })), 'loop_failed')
    isBroken = false
    assert.equal(await fragile.send(2), [1, 2])
  })

  test('a turn that new code cannot replay is parked at once, and an interrupt frees its session', async () => {
    const store = await open()
    const session = await rigOf(store, (turn) => turn.step('old', never)).newSession()
    await session.submit()
    await session.shutdown({ grace: 0 })
    const supervisor = await createSupervisor(
      rigOf(store, (turn) => turn.step('new', () => 'new')),
      QUICK,
    )
    assert.is((await eventOf(store, session.id, 'session.parked')).error.kind, 'replay_mismatch')
    await supervisor.get(session.id).interrupt()
    assert.is(await supervisor.get(session.id).send(), 'new')
  })

  test('an outage during recovery is waited out, and never parks a session', async () => {
    const store = await open()
    const turn = (turn) => turn.step('s', ({ attempt }) => (attempt === 1 ? never() : 'recovered'))
    const session = await rigOf(store, turn).newSession()
    await session.submit(null, { key: 'k' })
    await session.shutdown({ grace: 0 })
    let failures = 12
    const intercept = (call, proceed, [name]) =>
      (call === 'logs.append' || name.startsWith('cache/')) && failures-- > 0
        ? Promise.reject(new StoreError('store_unavailable', 'Down.'))
        : proceed()
    const supervisor = await createSupervisor(rigOf(await simulate(store, { intercept, patience: 1 }), turn), {
      ...QUICK,
      maxRestarts: 0,
    })
    assert.is((await eventOf(store, session.id, 'turn.completed')).output, 'recovered')
    assert.equal([supervisor.stats().parked, await eventsOf(store, session.id, 'session.parked')], [0, []])
  })

  test('a client with no loop code can ask for a session and send to it before any worker runs', async () => {
    const client = await open()
    const seed = withSeedSnapshot(await snapshot(client, writeTree({ a: 'seed' })))
    const handle = await requestSession(client, 'test', seed, withSessionId('asked'), withLabels({ by: 'client' }))
    await rejects(requestSession(client, 'test', withSessionId('asked')), 'session_exists')
    await rejects(requestSession(client, 'test', withSeedSnapshot('b'.repeat(64))), 'seed_not_found')
    const { result } = await handle.submit()
    const turn = (turn) => turn.step('read', () => readTree(turn.root))
    const dir = scratch()
    for (const _ of [1, 2]) await createSupervisor(rigOf(await open(), turn, { placement: 'per-session', dir }))
    assert.equal([await result, (await replay(client, 'asked')).labels], [{ a: 'seed' }, { by: 'client' }])
  })

  test('a requested session that cannot start fails those who wait for it', async () => {
    const store = await open()
    const handle = await requestSession(store, 'test', withSeedSnapshot(await snapshot(store, writeTree({ a: '' }))))
    const { result } = await handle.submit()
    await createSupervisor(rigOf(store, remembering), QUICK)
    assert.is((await rejects(result, 'session_failed')).cause.kind, 'seed_needs_workspace')
    await until(async () => (await recordsOf(store, 'mail/')).length === 0)
  })
})
