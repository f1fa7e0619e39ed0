// Once a session is removed its id can be used again, and nothing of the old session may reach the new one.
import { randomBytes } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import {
  connect,
  createSupervisor,
  defineLoop,
  removeSession,
  requestSession,
  subscribe,
  subscribeAll,
  withSessionId,
} from 'belay'
import * as assert from 'uvu/assert'
import { collect, gate, rejects, until } from '../support/async.js'
import { eventsOf, leaveAsleep, recordsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const echo = (turn, input) => turn.step('echo', () => input)
const ID = withSessionId('s')

eachStore('reusing an id', (test, { open }) => {
  test('a removed owner records nothing in the new journal, although that is just as long', async () => {
    const store = await open()
    const stale = await simulate(store)
    const old = await rigOf(stale, echo).newSession(ID)
    await stale.freeze()
    await removeSession(store, 's', { force: true })
    const fresh = await rigOf(store, echo).newSession(ID)
    assert.is(fresh.view.get().context.seq, old.view.get().context.seq)
    const sending = rejects(old.send('old'), 'session_lost')
    stale.thaw()
    await sending
    assert.is(await fresh.send('new'), 'new')
    assert.equal(
      (await eventsOf(store, 's', 'turn.submitted')).map(({ input }) => input),
      ['new'],
    )
  })

  test('a forced removal stops an owner that only waits, here or in another process', async () => {
    const store = await open()
    for (const owning of [store, await open({ lease: 500 })]) {
      const session = await rigOf(owning, (turn) => turn.ask('go on?')).newSession(ID)
      const { result } = await session.submit()
      await session.idle()
      await removeSession(store, 's', { force: true })
      await rejects(result, 'session_lost')
    }
  })

  test('a forced removal stops an owner whose heartbeat comes just as it is told', async () => {
    const [store, owning] = [await open(), await open({ lease: 500 })]
    const session = await rigOf(owning, (turn) => turn.ask('go on?')).newSession(ID)
    const { result } = await session.submit()
    await session.idle()
    let hasWaited = false
    async function intercept(call, proceed, [name, , revision]) {
      if (call === 'records.put' && name.startsWith('owners/') && !hasWaited)
        hasWaited = await until(async () => (await store.records.get(name)).revision !== revision)
      return proceed()
    }
    await removeSession(await simulate(store, { intercept }), 's', { force: true })
    await rejects(result, 'session_lost')
  })

  test('the id is free at once in the process that ran the session and forced its removal', async () => {
    const store = await open()
    const rig = rigOf(store, echo, { start() {}, stop: () => sleep(20) })
    await rig.newSession(ID)
    await removeSession(store, 's', { force: true })
    assert.is(await (await rig.newSession(ID)).send('new'), 'new')
  })

  test('steps have other keys, and children are new, although the input has the same key', async () => {
    const store = await open()
    const child = defineLoop({ name: 'child', turn: echo })
    const rig = rigOf(store, async (turn, input) => ({
      key: await turn.step('key', ({ key }) => key),
      output: await (await turn.spawn(child, input)).result,
    }))
    const replies = []
    for (const input of ['old', 'new']) {
      const session = await rig.newSession(ID)
      replies.push(await session.send(input, { key: 'k' }))
      await session.shutdown()
      await removeSession(store, 's')
    }
    assert.equal(
      replies.map(({ output }) => output),
      ['old', 'new'],
    )
    assert.is.not(replies[0].key, replies[1].key)
  })

  test('a letter that was on its way to the old session is thrown away, and its sender is told', async () => {
    const store = await open()
    const rig = rigOf(store, echo)
    const old = await rig.newSession(ID)
    await old.send('makes the journal longer than the next')
    await old.shutdown()
    const [posting, removed] = [gate(), gate()]
    const intercept = async (call, proceed, [name]) => {
      if (call === 'records.put' && name.startsWith('mail/')) await (posting.open(), removed)
      return proceed()
    }
    const submitting = connect(await simulate(store, { intercept, lease: 20 }), 's').submit('late')
    await posting
    await removeSession(store, 's')
    removed.open()
    const submitted = await submitting
    const fresh = await rig.newSession(ID)
    assert.equal([await recordsOf(store, 'mail/'), await eventsOf(store, 's', 'turn.submitted')], [[], []])
    await rejects(submitted.result, 'session_not_found')
    assert.is(await fresh.send('new'), 'new')
  })

  test('whoever waits for a session that was asked for, and removed before it began, is told', async () => {
    const store = await open({ lease: 20 })
    const submitted = await (await requestSession(store, 'test', ID)).submit()
    await removeSession(store, 's', { force: true })
    await rejects(submitted.result, 'session_not_found')
  })

  test("a subscriber ends with its own session, and never gets the next one's events", async () => {
    const store = await open()
    const rig = rigOf(store, echo)
    await (await rig.newSession(ID)).shutdown()
    const before = await eventsOf(store, 's')
    const events = subscribe(store, 's')
    for (const _ of before) await events.next()
    await removeSession(store, 's')
    const fresh = await rig.newSession(ID)
    for (const input of [1, 2]) await fresh.send(input)
    const heard = []
    const hear = async () => {
      for await (const { state } of events) heard.push(state)
    }
    await rejects(hear(), 'session_not_found')
    assert.ok(heard.every((state) => state === 'failed'))
    const again = subscribe(store, 's', { after: before.length, incarnation: before[0].incarnation })
    await rejects(again.next(), 'session_not_found')
  })

  test('following all sessions goes on past one that is removed with its large values', async () => {
    const store = await open()
    const rig = rigOf(store, () => {})
    const large = await rig.newSession(ID)
    await large.send(randomBytes(1_000_000))
    await large.shutdown()
    const events = subscribeAll(store)
    await events.next()
    await removeSession(store, 's')
    await rig.newSession(withSessionId('later'))
    for await (const { sessionId } of events) if (sessionId === 'later') break
    assert.equal(await collect(store.blobs.list('values/')), [])
  })

  test('a supervisor that parked a session wakes the next one by that id', async () => {
    const store = await open()
    let isBroken = false
    const start = () => assert.not.ok(isBroken)
    const rig = rigOf(store, (turn) => turn.sleep(100).then(() => 'woke'), { start })
    const supervisor = await createSupervisor(rig, { idleAfter: 0, maxRestarts: 0, onFault() {} })
    await (await rig.newSession(ID)).shutdown()
    isBroken = true
    await rejects(supervisor.get('s').send(), 'session_parked')
    await until(() => supervisor.stats().parked === 1)
    isBroken = false
    await removeSession(store, 's', { force: true })
    await leaveAsleep(await rig.newSession(ID))
    const { output } = await until(async () => (await eventsOf(store, 's', 'turn.completed'))[0])
    assert.is(output, 'woke')
  })
})
