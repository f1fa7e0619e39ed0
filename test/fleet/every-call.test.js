// A requested session with children meets each kind of trouble at each of its worker's calls to the store.
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import {
  createSupervisor,
  defineLoop,
  listSessions,
  loadState,
  openStore,
  requestSession,
  StoreError,
  snapshot,
  verify,
  withSeedSnapshot,
} from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { collect, gate, until } from '../support/async.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventsOf, rigOf, simulate } from '../support/sessions.js'

const child = defineLoop({
  name: 'child',
  start() {},
  turn: (turn, name) => turn.step('write', () => (writeFileSync(join(turn.root, name), name), name)),
})

async function parent(turn) {
  const children = await Promise.all(['a', 'b'].map((name) => turn.spawn(child, name)))
  const outputs = await Promise.all(children.map(({ result }) => result))
  await children[1].apply()
  return outputs
}

/** Each resolves once its worker does no more, or is well again. */
const TROUBLES = {
  'a crash': ({ worker }) => worker.crash(),
  'a stop': async ({ supervisor }) => (await supervisor).stop(),
  'a stop without grace': async ({ supervisor }) => (await supervisor).stop({ grace: 0 }),
  'the closing of its store': ({ worker }) => worker.close(),
  async 'an outage that outlasts its patience'({ link }) {
    link.isDown = true
    await sleep(30)
    link.isDown = false
  },
}

/** Resolves to whether the trouble came before the turn had ended. */
async function play(trouble, at) {
  const store = await openStore('memory:')
  const options = { placement: 'per-session', dir: scratch(), start() {} }
  const supervise = (on) => createSupervisor(rigOf(on, parent, options), { backoff: { first: 1, most: 5 } })
  const handle = await requestSession(store, 'test', withSeedSnapshot(await snapshot(store, writeTree({ seed: 's' }))))
  const { result } = await handle.submit()

  const [link, met] = [{ isDown: false }, gate()]
  let calls = 0
  let supervisor
  const intercept = (call, proceed, [name]) => {
    if (supervisor && !name.startsWith('owners/') && ++calls === at) met.open(trouble({ worker, supervisor, link }))
    return link.isDown ? Promise.reject(new StoreError('store_unavailable', `${call} is down`)) : proceed()
  }
  const worker = await simulate(store, { intercept, patience: 5, onWarning() {} })
  supervisor = supervise(worker)
  // It may be refused, if the store closes under it.
  supervisor.catch(() => {})
  await Promise.race([met.catch(() => {}), result])
  const wasMet = calls >= at
  calls = Infinity
  await supervise(await simulate(store))

  assert.equal(await result, ['a', 'b'])
  const { workspace } = await loadState(store, handle.id)
  assert.equal(readTree(workspace.root), { b: 'b', seed: 's' })
  const children = await collect(listSessions(store, { parent: handle.id }))
  assert.is(children.length, 2)
  for (const { id } of children) {
    assert.is((await eventsOf(store, id, 'step.completed')).length, 1)
    await until(async () => (await loadState(store, id)).state === 'stopped')
  }
  assert.equal((await verify(store)).problems, [])
  await store.close()
  return wasMet
}

for (const [name, trouble] of Object.entries(TROUBLES)) {
  test(`a turn with children ends the same after ${name} at any call`, async () => {
    let at = 0
    const explain = (error) => assert.unreachable(`At call ${at}: ${error.stack}`)
    while (await play(trouble, ++at).catch(explain));
    assert.ok(at > 50)
  })
}

test.run()
