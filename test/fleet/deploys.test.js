import { connect, createSupervisor, loadState, withSessionId } from 'belay'
import { test as table } from 'uvu'
import * as assert from 'uvu/assert'
import { parkingTime } from '#internal'
import { gate, rejects, until } from '../support/async.js'
import { withClockStopped } from '../support/clock.js'
import { eventOf, eventsOf, leaveAsleep, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

for (const [most, faults, ms] of [
  [10_000, 1, 10_000],
  [10_000, 4, 10_000],
  [10_000, 5, 20_000],
  [10_000, 7, 80_000],
  [10_000, 5000, 3_600_000],
  [0, 4, 1000],
]) {
  table(`with a backoff of at most ${most}, a session is parked for ${ms} ms after ${faults} faults`, () =>
    assert.is(parkingTime({ backoff: { most }, maxRestarts: 3 }, faults), ms),
  )
}
table.run()

const QUICK = { backoff: { first: 1, most: 5 }, onFault() {} }
const asking = (first) => async (turn) => [await turn.step(first, () => first), await turn.ask('go')]

eachStore('deploys', (test, { open }) => {
  /** Sessions that the old code has left at their question. */
  async function begunByOld(store, count, version) {
    const begin = async () => {
      const session = await rigOf(store, asking('old'), { version }).newSession()
      await session.submit(null, { key: 'k' })
      const { askId } = await eventOf(store, session.id, 'ask.opened')
      await session.shutdown()
      const handle = connect(store, session.id)
      return {
        id: session.id,
        result: (await handle.submit(null, { key: 'k' })).result,
        answer: () => handle.answer(askId, 'yes'),
      }
    }
    return Promise.all(Array.from({ length: count }, begin))
  }

  for (const [old, next] of [
    [1, 2],
    [undefined, undefined],
  ]) {
    test(`every caller gets its result while code that cannot replay its turn runs beside code that can (${old}, ${next})`, async () => {
      const store = await open({ lease: 2000 })
      const sessions = await begunByOld(store, 20, old)
      await createSupervisor(rigOf(await open({ lease: 2000 }), asking('new'), { version: next }), QUICK)
      await createSupervisor(rigOf(await open({ lease: 2000 }), asking('old'), { version: old }), {
        maxLive: 1,
        ...QUICK,
      })
      await Promise.all(sessions.map(({ answer }) => answer()))
      for (const { result } of sessions) assert.equal(await result, ['old', 'yes'])
      const errors = await Promise.all(sessions.map(({ id }) => eventsOf(store, id, 'session.entered')))
      assert.ok(errors.flat().some(({ error }) => error?.kind === 'replay_mismatch'))
    })
  }

  test('a turn is parked once every worker has failed to replay it', async () => {
    const store = await open()
    const [{ result, answer }] = await begunByOld(store, 1)
    for (const _ of [1, 2]) await createSupervisor(rigOf(await open(), asking('new')), QUICK)
    await answer()
    assert.is((await rejects(result, 'session_parked')).cause.kind, 'replay_mismatch')
  })

  test('a turn that was left to another worker is parked if that one goes first', async () => {
    const store = await open({ lease: 2000 })
    const [{ result, answer }] = await begunByOld(store, 1)
    const isBusy = gate()
    const hang = (turn) => turn.step('hang', () => (isBusy.open(), new Promise(() => {})))
    const full = await createSupervisor(rigOf(await open({ lease: 2000 }), hang), { maxLive: 1, maxWaiting: 0 })
    const busy = await full.spawn()
    const { turnId } = await busy.submit()
    await isBusy
    const next = await createSupervisor(rigOf(store, asking('new')), QUICK)
    await answer()
    await until(() => next.stats().parked === 1)
    await full.stop({ grace: 0 })
    await connect(store, busy.id).interrupt(turnId)
    await rejects(result, 'session_parked')
  })

  test('a parked session whose timer has fired is tried again without new mail', async () => {
    const store = await open()
    let [isBroken, starts] = [false, 0]
    const start = () => {
      if (isBroken && ++starts <= 3) throw new Error('no database')
    }
    const rig = rigOf(store, (turn) => turn.sleep(50).then(() => 'woke'), { start })
    const id = await leaveAsleep(await rig.newSession())
    isBroken = true
    await createSupervisor(rig, { ...QUICK, maxRestarts: 1 })
    assert.is((await eventOf(store, id, 'turn.completed')).output, 'woke')
    assert.equal([(await eventsOf(store, id, 'session.parked')).length, starts], [2, 4])
  })

  test('a session whose deadline has passed is not idle, so it cannot be put to sleep before its timer fires', async () => {
    const rig = rigOf(await open(), (turn) => turn.sleep(300))
    const session = await rig.newSession()
    await withClockStopped(() => session.submit().then(() => session.idle()))
    const [{ until: due }] = session.view.get().context.turn.sleeps
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, Math.max(due + 5 - Date.now(), 0))
    await session.idle()
    assert.is(session.view.get().context.turnsEnded, 1)
  })

  test('in a rollback, a stopping worker finishes the turn that the earlier version could not, and begins no other', async () => {
    const store = await open()
    const [running, mayEnd] = [gate(), gate()]
    async function turn(turn) {
      await turn.step('work', () => (running.open(), mayEnd))
      return turn.version >= 2 ? turn.step('review', () => 'reviewed') : 'plain'
    }
    const next = await createSupervisor(rigOf(await open(), turn, { version: 2 }))
    const handle = await next.spawn()
    const [first, second] = [await handle.submit(), await handle.submit()]
    await running
    await createSupervisor(rigOf(store, turn, { version: 1 }))
    const stopping = next.stop()
    await until(() => next.stats().closing === 1)
    setTimeout(() => mayEnd.open(), 100)
    await stopping
    assert.equal([await first.result, await second.result], ['reviewed', 'plain'])
  })

  test('a worker says so when a turn needs a version that nobody has', async () => {
    const warnings = []
    const store = await open({ onWarning: (warning) => warnings.push(warning) })
    const session = await rigOf(store, asking('old'), { version: 2 }).newSession(withSessionId('s'))
    await session.submit()
    const { askId } = await eventOf(store, 's', 'ask.opened')
    await session.shutdown()
    await createSupervisor(rigOf(store, asking('old'), { version: 1 }))
    await connect(store, 's').answer(askId, 'yes')
    await until(() => warnings.length > 0)
    assert.equal(
      [warnings[0].kind, warnings[0].sessionId, (await loadState(store, 's')).parked],
      ['version_missing', 's', false],
    )
  })
})
