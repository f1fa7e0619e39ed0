import { gc, readFile, removeSession, removeSnapshot, replay, verify, withForkOf } from 'belay'
import * as assert from 'uvu/assert'
import { rejects, until } from '../support/async.js'
import { readTree, writeTree } from '../support/files.js'
import { eventOf, eventsOf, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { noise, storedBytes } from '../workspace/support.js'
import { edited, editorOf, stateOf } from './support.js'

/** A rig whose turn has four steps that each write a file, and the list of those that really ran. */
function fourSteps(store) {
  const ran = []
  async function turn(turn, input) {
    const values = []
    for (const name of ['plan', 'edit', 'push', 'report']) {
      const work = () => {
        ran.push(name)
        return writeTree({ [name]: '' }, turn.root)
      }
      values.push(await turn.step(name, work, { once: name === 'push' }))
      turn.remember(`${input} ${name}`)
    }
    return values
  }
  return { ran, rig: rigOf(store, turn, { placement: 'per-session' }) }
}

const filesOf = (session) => Object.keys(readTree(session.root))

eachStore('forks', (test, { open }) => {
  test('a fork opens with its seed, copies no content, and outlives its parent', async () => {
    const store = await open()
    const parent = await edited(store, { big: noise(500_000) }, { one: { a: '1' } })
    const { seq: at, ref } = stateOf(parent)
    await parent.send({ two: { a: '2' } })
    const before = await storedBytes(store)
    const rig = editorOf(store)
    const fork = await rig.newSession(withForkOf(parent.id, { at }))
    assert.is(await storedBytes(store), before)
    const [first] = await eventsOf(store, fork.id)
    assert.equal([first.type, first.cause, first.ref], ['workspace.checkpointed', 'seed', ref])

    await fork.shutdown({ discard: true })
    await parent.shutdown()
    await removeSnapshot(store, (await replay(store, parent.id, { to: 1 })).ref)
    await removeSession(store, parent.id)
    await gc(store)
    const later = await open()
    assert.equal(await verify(later), { ok: true, problems: [] })
    assert.ok((await readFile(later, ref, 'big')).equals(noise(500_000)))
    const resumed = await editorOf(later).resumeSession(fork.id)
    assert.equal([await resumed.send({ own: {} }), readTree(resumed.root).a], ['one,own', '1'])
  })

  test('from any event of a turn, a fork runs just the steps that had no outcome, and only when told', async () => {
    const store = await open()
    const { rig, ran } = fourSteps(store)
    const parent = await rig.newSession()
    const output = await parent.send('x')
    const [{ seq, endSeq, steps }] = (await replay(store, parent.id, { turns: true })).turns
    for (let at = seq; at < endSeq; at++) {
      ran.length = 0
      const fork = await rig.newSession(withForkOf(parent.id, { at }))
      await fork.idle()
      const done = steps.filter((step) => step.endSeq <= at + 1).map(({ name }) => name)
      assert.equal([ran, filesOf(fork)], [[], done.toSorted()], `at ${at}`)
      assert.equal((await fork.proceed()).slice(0, done.length), output.slice(0, done.length))
      assert.equal([...done, ...ran], ['plan', 'edit', 'push', 'report'])
      assert.equal(stateOf(fork).memory, stateOf(parent).memory)
      await fork.shutdown()
    }
  })

  test('a paused fork advances one step at a time, and stays paused across a resume and a fork', async () => {
    const store = await open()
    const { rig, ran } = fourSteps(store)
    const parent = await rig.newSession()
    await parent.send('x')
    await rejects(parent.proceed(), 'turn_not_paused')
    const [{ seq: at }] = await eventsOf(store, parent.id, 'step.completed')
    ran.length = 0
    const fork = await rig.newSession(withForkOf(parent.id, { at }))
    assert.is((await fork.advance()).turn.paused, true)
    assert.equal(ran, ['edit'])
    await fork.shutdown()

    const again = await rig.newSession(withForkOf(fork.id))
    const resumed = await rig.resumeSession(fork.id)
    await Promise.all([again.idle(), resumed.idle()])
    assert.equal(ran, ['edit'])
    await resumed.advance()
    assert.equal(ran, ['edit', 'push'])
    assert.is((await resumed.advance()).turn, undefined)
    await rejects(resumed.advance(), 'turn_not_paused')
    assert.is((await resumed.proceed()).length, 4)
    assert.equal(filesOf(again), ['edit', 'plan'])
    await again.interrupt()
    assert.is((await again.send('y')).length, 4)
  })

  test('advances that are asked for together each run one step', async () => {
    const store = await open()
    const { rig, ran } = fourSteps(store)
    const parent = await rig.newSession()
    await parent.send('x')
    const [{ seq: at }] = await eventsOf(store, parent.id, 'turn.started')
    ran.length = 0
    const fork = await rig.newSession(withForkOf(parent.id, { at }))
    await Promise.all([fork.advance(), fork.advance()])
    assert.equal(ran, ['plan', 'edit'])
  })

  test('a failure is reproduced from recorded outcomes, answers and sleeps, with nothing run again', async () => {
    const store = await open()
    let calls = 0
    const rig = rigOf(store, async (turn) => {
      const step = (name, fn) => turn.step(name, fn, { files: false })
      const [a, b] = await Promise.all([step('a', () => ++calls), step('b', () => ++calls)])
      await turn.sleep(1)
      const answer = await turn.ask('go on?')
      await step('model', () => Promise.reject(new Error(`refused ${a} ${b} ${answer} ${++calls}`)))
    })
    const parent = await rig.newSession()
    const { result } = await parent.submit(null)
    const asked = await eventOf(store, parent.id, 'ask.opened')
    await parent.answer(asked.askId, 'yes')
    await rejects(result, 'turn_failed')

    const [{ seq: at }] = await eventsOf(store, parent.id, 'step.failed')
    const fork = await rig.newSession(withForkOf(parent.id, { at }))
    const { error } = await eventOf(store, fork.id, 'turn.failed')
    assert.match(JSON.stringify(error), 'refused 1 2 yes 3')
    assert.is(calls, 3)

    const undecided = await rig.newSession(withForkOf(parent.id, { at: asked.seq }))
    const ending = rejects(undecided.proceed(), 'turn_failed')
    await undecided.answer((await until(() => stateOf(undecided).asks[0])).askId, 'no')
    assert.is((await ending).cause.message, 'refused 1 2 no 4')
  })

  test('a fork under another loop has the files and memory, and no open turn', async () => {
    const store = await open()
    const parent = await edited(store, {}, { one: { a: '1' } }, { two: { a: '2' }, three: { a: '3' } })
    const at = (await eventsOf(store, parent.id, 'step.completed'))[1].seq
    const fork = await editorOf(store, { name: 'other' }).newSession(withForkOf(parent.id, { at }))
    assert.equal([await fork.send({ own: {} }), readTree(fork.root)], ['one,own', { a: '2' }])
  })
})
