import { connect, createSupervisor, loadState, withForkOf } from 'belay'
import { test as table } from 'uvu'
import * as assert from 'uvu/assert'
import { isLater } from '#internal'
import { rejects } from '../support/async.js'
import { eventOf, eventsOf, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

for (const [later, earlier] of [
  [2, 1],
  [1.5, 1.25],
  ['v10', 9],
  ['1.10.0', '1.9.3'],
  ['1.2.1', '1.2'],
]) {
  table(`version ${later} is later than ${earlier}`, () => {
    assert.ok(isLater(later, earlier, []))
    assert.not(isLater(earlier, later, []))
  })
}
table.run()

/** The new code adds a review after the question, so the old code matches all that is recorded by then. */
const deploy = (isReviewed) => async (turn, input) => {
  if (input === 'quick') return 'quick'
  await turn.ask('go')
  return isReviewed ? turn.step('review', () => 'reviewed') : 'unreviewed'
}

eachStore('versions of a loop', (test, { open }) => {
  /** A session that the new version has left at its question, and the rigs of both versions. */
  async function begunByNew([old, next]) {
    const store = await open()
    const [oldRig, newRig] = [
      rigOf(store, deploy(false), { version: old }),
      rigOf(store, deploy(true), { version: next }),
    ]
    const other = await oldRig.newSession()
    await other.shutdown()
    const session = await newRig.newSession()
    await session.submit('deploy', { key: 'deploy' })
    const { askId } = await eventOf(store, session.id, 'ask.opened')
    await session.shutdown()
    return { store, oldRig, newRig, id: session.id, askId, otherId: other.id }
  }

  for (const versions of [
    [undefined, 2],
    ['f00dfeed', '0ddba11'],
  ]) {
    test(`a worker leaves a turn of version ${versions[1]} to one that has that code`, async () => {
      const { store, oldRig, newRig, id, askId, otherId } = await begunByNew(versions)
      const old = await createSupervisor(oldRig)
      await old.get(id).answer(askId, 'yes')
      // Mail is looked at in order, so by this answer the old worker has met the other session too.
      assert.is(await old.get(otherId).send('quick'), 'quick')
      assert.match((await rejects(oldRig.resumeSession(id), 'rig_mismatch')).message, `version ${versions[1]}`)
      assert.equal(await eventsOf(store, id, 'session.claimed'), [])
      assert.is(old.stats().parked, 0)

      await createSupervisor(newRig)
      assert.is(await old.get(id).send('deploy', { key: 'deploy' }), 'reviewed')
    })
  }

  test('an old worker ends a later turn that is interrupted, and goes on with the next', async () => {
    const { store, oldRig, id } = await begunByNew([1, 2])
    await createSupervisor(oldRig)
    await connect(store, id).interrupt()
    await rejects(connect(store, id).send('deploy', { key: 'deploy' }), 'interrupted')
    assert.is(await connect(store, id).send('quick'), 'quick')
  })

  test('ending a later turn starts none of its steps', async () => {
    const store = await open()
    const turn = (turn) => turn.step('cut off', () => new Promise(() => {}))
    const session = await rigOf(store, turn, { version: 2 }).newSession()
    await session.submit(null, { key: 'k' })
    await session.shutdown({ grace: 0 })
    await connect(store, session.id).interrupt()
    await rejects((await rigOf(store, turn).resumeSession(session.id)).send(null, { key: 'k' }), 'interrupted')
    assert.is((await eventsOf(store, session.id, 'step.started')).length, 1)
  })

  test('a fork by old code does not carry a later turn', async () => {
    const { store, oldRig, newRig, id } = await begunByNew([1, 2])
    const turnOfFork = async (rig) => (await loadState(store, (await rig.newSession(withForkOf(id))).id)).turn
    assert.is(await turnOfFork(oldRig), undefined)
    assert.is((await turnOfFork(newRig)).version, 2)
  })
})
