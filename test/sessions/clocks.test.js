import { createSupervisor } from 'belay'
import * as assert from 'uvu/assert'
import { gate, until } from '../support/async.js'
import { HOUR, withClockSetBy, withClockStopped } from '../support/clock.js'
import { eventOf, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const kindOf = ({ kind }) => kind
const failsOnce = ({ attempt }) => (attempt === 1 ? Promise.reject(new Error('once')) : 'retried')

// A timer that went by the wall clock would fire after an hour, long after the runner has given up.
eachStore('a wall clock that is set', (test, { open }) => {
  for (const [what, turn, type, output] of [
    ['a sleep', (turn) => turn.sleep(300).then(() => 'woke'), 'sleep.started', 'woke'],
    ['a question', (turn) => turn.ask('go', null, { timeout: 300 }).catch(kindOf), 'ask.opened', 'ask_timeout'],
    [
      'a timeout',
      (turn) => turn.exec('sleep', ['600'], { timeout: 500 }).catch(kindOf),
      'step.spawned',
      'step_timeout',
    ],
    ['a retry', (turn) => turn.step('s', failsOnce, { retry: { attempts: 2, delay: 300 } }), 'step.failed', 'retried'],
  ]) {
    test(`back does not delay ${String(what)}`, async () => {
      const store = await open()
      const session = await rigOf(store, turn).newSession()
      const [{ result }] = await withClockStopped(() =>
        Promise.all([session.submit(), eventOf(store, session.id, type)]),
      )
      assert.is(await withClockSetBy(-HOUR, () => result), output)
    })
  }

  test('back does not delay a session that its supervisor has put to sleep', async () => {
    const store = await open()
    const supervisor = await createSupervisor(
      rigOf(store, (turn) => turn.sleep(1000).then(() => 'woke')),
      { idleAfter: 100 },
    )
    const handle = await supervisor.spawn()
    const { result } = await handle.submit()
    await eventOf(store, handle.id, 'sleep.started')
    await withClockSetBy(-HOUR, async () => {
      await eventOf(store, handle.id, 'session.entered', ({ state }) => state === 'stopped')
      assert.is(await result, 'woke')
    })
  })

  test('back does not end a long sleep with a short one', async () => {
    const [store, isSet] = [await open(), gate()]
    async function turn(turn) {
      const short = turn.sleep(500).then(() => 'short')
      await turn.step('wait', () => isSet)
      return Promise.race([turn.sleep(HOUR / 2).then(() => 'long'), short])
    }
    const session = await rigOf(store, turn).newSession()
    const isInStep = () => session.view.get().context.turn?.steps.length === 1
    const [{ result }] = await withClockStopped(() => Promise.all([session.submit(), until(isInStep)]))
    assert.is(await withClockSetBy(-HOUR, () => (isSet.open(), result)), 'short')
  })
})
