import {
  connect,
  createSupervisor,
  loadState,
  openStore,
  removeSession,
  StoreError,
  withForkOf,
  withSessionId,
} from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { post } from '#internal'
import { gate, never, rejects, until } from '../support/async.js'
import { scratch } from '../support/files.js'
import { eventsOf, recordsOf, rigOf, simulate } from '../support/sessions.js'

const echo = (turn, input) => turn.step('echo', () => input)

test('a session that an outage suspended is taken up by a supervisor, although its process is well', async () => {
  const store = await openStore('memory:')
  let isDown = false
  const intercept = (call, proceed) =>
    isDown && call === 'logs.append' ? Promise.reject(new StoreError('store_unavailable', 'down')) : proceed()
  const session = await rigOf(await simulate(store, { intercept, patience: 20 }), echo).newSession()
  await createSupervisor(rigOf(await simulate(store), echo))
  isDown = true
  await rejects(session.send('late'), 'session_suspended')
  await session.closed
  isDown = false
  const { output } = await until(async () => (await eventsOf(store, session.id, 'turn.completed'))[0])
  assert.is(output, 'late')
  await store.close()
})

test('an open turn whose owner could not reach the agenda as it let go is still taken up', async () => {
  const store = await openStore('memory:')
  let isDown = false
  const intercept = (_, proceed, [name]) =>
    isDown && name.startsWith('agenda/') ? Promise.reject(new StoreError('store_unavailable', 'down')) : proceed()
  const started = gate()
  const cutOff = ({ signal }) => new Promise((end) => (signal.addEventListener('abort', end), started.open()))
  const owner = await simulate(store, { intercept, patience: 20 })
  const session = await rigOf(owner, (turn) => turn.step('echo', cutOff)).newSession()
  await session.submit('late')
  await started
  isDown = true
  await rejects(session.shutdown({ grace: 0 }), 'session_suspended')
  isDown = false
  await createSupervisor(rigOf(await simulate(store), echo))
  const { output } = await until(async () => (await eventsOf(store, session.id, 'turn.completed'))[0])
  assert.is(output, 'late')
  await store.close()
})

test("an entry that lands after a long outage does not hide its successor's open turn", async () => {
  const store = await openStore('memory:')
  let isDown = false
  const refused = gate()
  const intercept = async (call, proceed, [name]) => {
    if (isDown && name.startsWith('agenda/')) throw new StoreError('store_unavailable', 'down')
    const result = await proceed()
    if (call === 'logs.append' && !result) refused.open()
    return result
  }
  const late = await simulate(store, { intercept, patience: 20 })
  const session = await rigOf(late, echo).newSession()
  isDown = true
  await rejects(session.send('never stored'), 'session_suspended')
  await session.closed

  // As if the outage had kept its heartbeat from the store too, and it had been judged gone.
  const doomed = await simulate(store)
  doomed.processes.isProvablyDead = () => true
  const successor = await rigOf(doomed, (turn) => turn.step('echo', never)).resumeSession(session.id)
  await successor.submit('open')
  doomed.crash()
  isDown = false
  await refused
  await createSupervisor(rigOf(await simulate(store), echo))
  const { output } = await until(async () => (await eventsOf(store, session.id, 'turn.completed'))[0])
  assert.is(output, 'open')
  await store.close()
})

test("a silent owner's idle session is fenced before it leaves the agenda, and nobody resumes it", async () => {
  const store = await openStore('memory:')
  const workspace = { placement: 'per-session', dir: scratch() }
  const frozen = await simulate(store, { lease: 200 })
  const session = await rigOf(frozen, echo, { workspace }).newSession()
  await session.send('first')
  await frozen.freeze()
  const supervisor = await createSupervisor(rigOf(await simulate(store, { lease: 200 }), echo, { workspace }))
  await until(async () => (await recordsOf(store, 'agenda/')).length === 0)
  assert.is((await loadState(store, session.id)).state, 'stopped')
  assert.equal(await eventsOf(store, session.id, 'session.claimed'), [])
  frozen.thaw()
  await rejects(session.send('second'), 'session_lost')
  assert.is(await supervisor.get(session.id).send('third'), 'third')
  assert.is.not((await loadState(store, session.id)).workspace.root, session.root)
  await store.close()
})

test('a supervisor whose rig does not fit a session leaves it, and those who wait for it, to one that does', async () => {
  const store = await openStore('memory:')
  const rig = rigOf(await simulate(store), echo, { workspace: { placement: 'per-session', dir: scratch() } })
  const session = await rig.newSession()
  await session.shutdown()
  const refused = gate()
  await createSupervisor(rigOf(await simulate(store), echo), {
    onFault: (fault) => fault.parked && refused.open(fault),
  })
  const reply = connect(store, session.id).send('hello')
  assert.is((await refused).error.kind, 'rig_mismatch')
  await createSupervisor(rig)
  assert.is(await reply, 'hello')
  assert.equal(await eventsOf(store, session.id, 'session.parked'), [])
  await store.close()
})

test('an entry that a live owner has just made stays, although the journal does not show its work yet', async () => {
  const store = await openStore('memory:')
  const [listed, reviewed] = [gate(), gate()]
  let isHeld = false
  const intercept = async (call, proceed) => {
    if (isHeld && call === 'logs.append') await (listed.open(), reviewed)
    return proceed()
  }
  const parent = await rigOf(store, (turn) => turn.ask('go on?')).newSession()
  await parent.submit()
  await parent.idle()
  isHeld = true
  const forking = rigOf(await simulate(store, { intercept }), echo).newSession(
    withSessionId('f'),
    withForkOf(parent.id),
  )
  await listed
  // Mail for a session that does not exist has it reviewed, and is thrown away.
  await post(store, { ...parent.view.get().context, id: 'f' }, { type: 'interrupt', turnId: 'none' })
  const supervisor = await createSupervisor(rigOf(await simulate(store), echo))
  await until(async () => (await recordsOf(store, 'mail/')).length === 0)
  await supervisor.stop()
  assert.is((await recordsOf(store, 'agenda/')).length, 2)
  reviewed.open()
  await forking
  await store.close()
})

test('a message to a session that is gone is dropped, even if its id begins with "spawn-"', async () => {
  const store = await openStore('memory:')
  const session = await rigOf(store, echo).newSession(withSessionId('spawn-1'))
  await session.shutdown()
  const gone = await loadState(store, session.id)
  await removeSession(store, session.id)
  await post(store, gone, { type: 'input', turnId: 'late', key: 'late', input: 'late' })
  await createSupervisor(rigOf(store, echo))
  await until(async () => (await recordsOf(store, 'mail/')).length === 0)
  assert.is(await store.logs.last(gone.id), 0)
  await store.close()
})

test.run()
