import { createSupervisor, openStore, StoreError } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { rejects, until } from '../support/async.js'
import { eventsOf, rigOf, simulate } from '../support/sessions.js'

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

test('an idle session whose owner is silent is fenced before it leaves the agenda', async () => {
  const store = await openStore('memory:')
  const frozen = await simulate(store, { lease: 200 })
  const session = await rigOf(frozen, echo).newSession()
  await session.send('first')
  frozen.freeze()
  await createSupervisor(rigOf(await simulate(store, { lease: 200 }), echo))
  await until(async () => (await eventsOf(store, session.id, 'session.claimed'))[0])
  frozen.thaw()
  await rejects(session.send('second'), 'session_lost')
  await store.close()
})

test.run()
