import { randomBytes } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import {
  connect,
  createRig,
  createSupervisor,
  defineLoop,
  gc,
  listSessions,
  openStore,
  removeSession,
  requestSession,
  StoreError,
  withForkOf,
  withSessionId,
} from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { collect, gate, rejects, until } from '../support/async.js'
import { scratch } from '../support/files.js'
import { rigOf, simulate } from '../support/sessions.js'

let store
test.before.each(async () => void (store = await openStore('memory:')))
test.after.each(() => store.close())

const asking = defineLoop({ name: 'asking', turn: (turn) => turn.ask('go on?') })
const parentOf = (child) => async (turn) => (await turn.spawn(child)).result
const waitingChildOf = (parent) =>
  until(async () => (await collect(listSessions(store, { parent }))).find(({ asks }) => asks.length > 0))

/** A `start` that hangs the first time, until its session gives up on it. */
function slowStart() {
  const begun = gate()
  let starts = 0
  const start = ({ signal }) => starts++ || (begun.open(), new Promise((end) => signal.addEventListener('abort', end)))
  return { begun, start }
}

test('a child that was starting when its store closed is carried on with its parent', async () => {
  const { begun, start } = slowStart()
  const turn = parentOf(defineLoop({ name: 'child', start, turn: () => 'done' }))
  const closing = await simulate(store)
  const session = await rigOf(closing, turn).newSession()
  await session.submit(null, { key: 'k' })
  await begun
  await closing.close()
  assert.is(await (await rigOf(store, turn).resumeSession(session.id)).send(null, { key: 'k' }), 'done')
})

test('a child that someone else starts at the same moment is waited for', async () => {
  const child = defineLoop({ name: 'child', turn: () => 'done' })
  let rival
  async function intercept(call, proceed, [id]) {
    if (call === 'logs.append' && id !== 'parent')
      await (rival ??= createRig({ store, loop: child }).newSession(withSessionId(id)))
    return proceed()
  }
  const session = await rigOf(await simulate(store, { intercept }), parentOf(child)).newSession(withSessionId('parent'))
  assert.is(await session.send(), 'done')
})

test('a session that was asked for, and was starting when its store closed, still runs its input', async () => {
  const { begun, start } = slowStart()
  const { result } = await (await requestSession(store, 'test')).submit('acknowledged')
  const closing = await simulate(store)
  await createSupervisor(rigOf(closing, (_, input) => input, { start }))
  await begun
  await closing.close()
  await createSupervisor(rigOf(store, (_, input) => input, { start }))
  assert.is(await result, 'acknowledged')
})

test("a fork waits for a child of its own, so interrupting it leaves the original's alone", async () => {
  const rig = rigOf(store, parentOf(asking))
  const original = await rig.newSession()
  const reply = original.send()
  const child = await waitingChildOf(original.id)
  const fork = await rig.newSession(withForkOf(original.id))
  const forked = rejects(fork.proceed(), 'interrupted')
  assert.is.not((await waitingChildOf(fork.id)).id, child.id)
  await fork.interrupt()
  await forked
  await connect(store, child.id).answer(child.asks[0].askId, 'yes')
  assert.is(await reply, 'yes')
})

test('an interrupt that was never stored leaves the child running', async () => {
  const cutOff = gate()
  let doomedId
  async function intercept(call, proceed, [id]) {
    if (call !== 'logs.append' || id !== doomedId) return proceed()
    // Time for whatever does not wait for this append.
    for (let tick = 0; tick < 50; tick++) await new Promise(setImmediate)
    dying.crash()
    cutOff.open()
  }
  const dying = await simulate(store, { intercept })
  const session = await rigOf(dying, parentOf(asking)).newSession()
  await session.submit(null, { key: 'k' })
  const child = await waitingChildOf(session.id)
  doomedId = session.id
  session.interrupt().catch(() => {})
  await cutOff

  const resumed = await rigOf(store, parentOf(asking)).resumeSession(session.id)
  await connect(store, child.id).answer(child.asks[0].askId, 'yes')
  assert.is(await resumed.send(null, { key: 'k' }), 'yes')
})

test("a child's interrupt fails its parent's turn, and does not pass for the parent's own", async () => {
  const session = await rigOf(store, parentOf(asking)).newSession()
  const failing = rejects(session.send(), 'turn_failed')
  await connect(store, (await waitingChildOf(session.id)).id).interrupt()
  assert.match((await failing).message, 'was interrupted')
})

test('a spawn or an apply that the turn never comes to await is no unhandled rejection', async () => {
  const entered = gate()
  const rig = rigOf(
    store,
    async (turn) => {
      const applying = (await turn.spawn(asking)).apply()
      const blocking = turn.step(
        'block',
        ({ signal }) => (entered.open(), new Promise((end) => signal.addEventListener('abort', end))),
      )
      const spawning = turn.spawn(asking)
      for (const call of [blocking, spawning, applying]) await call
    },
    { placement: 'per-session' },
  )
  const session = await rig.newSession()
  const failing = rejects(session.send(), 'interrupted')
  await entered
  await session.interrupt()
  await failing
})

test('a shutdown just after a spawn starts no child, and the next owner does', async () => {
  const spawned = gate()
  const child = defineLoop({ name: 'child', turn: () => 'done' })
  const rig = rigOf(store, async (turn) => {
    const { result } = await turn.spawn(child)
    spawned.open()
    return result
  })
  const session = await rig.newSession()
  const submitting = session.submit(null, { key: 'k' })
  await spawned
  await Promise.all([session.shutdown(), submitting])
  assert.equal(await collect(listSessions(store, { parent: session.id })), [])
  assert.is(await (await rig.resumeSession(session.id)).send(null, { key: 'k' }), 'done')
})

test('a parent, and a fork of it, keep what they need of a child that is removed', async () => {
  const write = (turn, text) => turn.step('write', () => writeFileSync(join(turn.root, text), text))
  const child = defineLoop({ name: 'child', turn: write })
  const turn = async (turn) => {
    await write(turn, 'before')
    const spawned = await turn.spawn(child, 'made')
    await spawned.result
    await write(turn, 'after')
    await turn.ask('apply?')
    return spawned.apply()
  }
  const rig = rigOf(store, turn, { placement: 'per-session' })
  const original = await rig.newSession()
  await original.submit(null, { key: 'k' })
  await original.idle()
  await original.shutdown()
  const { id } = await rig.newSession(withForkOf(original.id)).then((fork) => fork.shutdown().then(() => fork))
  for (const gone of [...(await collect(listSessions(store, { parent: original.id }))), original])
    await removeSession(store, gone.id)
  await gc(store)
  const fork = await rig.resumeSession(id)
  const ended = fork.proceed()
  await fork.tell('apply?', true)
  assert.equal(await ended, [{ path: 'made', change: 'added' }])
})

test("an outage during a child's apply suspends the parent, and is not the turn's outcome", async () => {
  const child = defineLoop({
    name: 'child',
    turn: (turn) => turn.step('write', () => writeFileSync(join(turn.root, 'made'), randomBytes(100_000))),
  })
  const turn = async (turn) => {
    const spawned = await turn.spawn(child)
    await spawned.result
    await turn.ask('apply?')
    return spawned.apply()
  }
  const options = { placement: 'per-session', dir: scratch() }
  const first = await rigOf(await simulate(store), turn, options).newSession()
  await first.submit(null, { key: 'k' })
  await first.idle()
  await first.shutdown()

  let isDown = false
  const intercept = (call, proceed) =>
    isDown && call === 'blobs.get' ? Promise.reject(new StoreError('store_unavailable', 'down')) : proceed()
  const second = await rigOf(await simulate(store, { intercept, patience: 20 }), turn, options).resumeSession(first.id)
  await second.idle()
  isDown = true
  await second.answer(second.view.get().context.asks[0].askId, true)
  assert.is((await second.closed).error.kind, 'session_suspended')
  const third = await rigOf(store, turn, options).resumeSession(first.id)
  assert.equal(await third.send(null, { key: 'k' }), [{ path: 'made', change: 'added' }])
})

test.run()
