import { readdirSync } from 'node:fs'
import { createSupervisor, defineLoop, listSessions, listSnapshots, replay, withSessionId } from 'belay'
import * as assert from 'uvu/assert'
import { collect, gate, never, rejects } from '../support/async.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const childLoop = (turn) => defineLoop({ name: 'child', turn })

eachStore('child sessions', (test, { open }) => {
  test("children start from their parent's files, each apart, and one's changes can be applied", async () => {
    const store = await open()
    const child = childLoop((turn, n) =>
      turn.step('try', () => {
        if (n === 2) throw new Error('no luck')
        return readTree(writeTree({ [`try${n}`]: '' }, turn.root))
      }),
    )
    const rig = rigOf(
      store,
      async (turn) => {
        await turn.step('prepare', () => void writeTree({ base: 'parent' }, turn.root))
        const children = await Promise.all([0, 1, 2].map((n) => turn.spawn(child, n, { labels: { n: `${n}` } })))
        const results = await Promise.all(children.map(({ result }) => result.catch(({ cause }) => cause.message)))
        await turn.step('meanwhile', () => void writeTree({ own: '' }, turn.root))
        return [results, await children[1].apply()]
      },
      { placement: 'per-session' },
    )
    // Children need no place of their own, so they cannot starve behind their parent.
    const { id, send } = await (await createSupervisor(rig, { maxLive: 1 })).spawn()
    assert.equal(await send(), [
      [{ base: 'parent', try0: '' }, { base: 'parent', try1: '' }, 'no luck'],
      [{ path: 'try1', change: 'added' }],
    ])
    assert.equal([readdirSync(rig.workspace.dir), await listSnapshots(store)], [[id], []])
    assert.equal(readTree((await replay(store, id)).workspace.root), { base: 'parent', own: '', try1: '' })
    assert.equal(
      (await collect(listSessions(store, { parent: id }))).map(({ state }) => state),
      Array(3).fill('stopped'),
    )
  })

  for (const ending of ['crash', 'shutdown']) {
    test(`a child is spawned once, and its recorded steps run once, across a ${ending}`, async () => {
      const store = await open()
      const [waiting, ran] = [gate(), []]
      const child = childLoop(async (turn) => {
        await turn.step('first', () => ran.push('first'))
        return turn.step('second', ({ attempt }) => (attempt === 1 ? (waiting.open(), never()) : 'done'), {
          files: false,
        })
      })
      const options = { placement: 'per-session', dir: scratch() }
      const turn = async (turn) => (await turn.spawn(child)).result
      const doomed = await simulate(store)
      const session = await rigOf(doomed, turn, options).newSession(withSessionId('s'))
      await session.submit(null, { key: 'k' })
      await waiting
      await (ending === 'crash' ? doomed.crash() : session.shutdown({ grace: 1 }))
      const resumed = await rigOf(await simulate(store), turn, options).resumeSession('s')
      assert.equal(
        [await resumed.send(null, { key: 'k' }), ran, (await collect(listSessions(store))).length],
        ['done', ['first'], 2],
      )
    })
  }

  for (const isAfterCrash of [false, true]) {
    test(`interrupting a parent interrupts all below it${isAfterCrash ? ', after a crash' : ''}`, async () => {
      const store = await open()
      const deepest = gate()
      const nested = childLoop(async (turn, depth) =>
        depth === 0 ? turn.step('hang', () => (deepest.open(), never())) : (await turn.spawn(nested, depth - 1)).result,
      )
      const first = await simulate(store)
      let session = await rigOf(first, nested.turn).newSession()
      await session.submit(2, { key: 'k' })
      await deepest
      if (isAfterCrash) first.crash()
      if (isAfterCrash) session = await rigOf(await simulate(store), nested.turn).resumeSession(session.id)
      await session.interrupt()
      await rejects(session.send(2, { key: 'k' }), 'interrupted')
      const all = await collect(listSessions(store))
      assert.is(all.length, 3)
      for (const { id } of all) assert.is((await eventsOf(store, id, 'turn.failed'))[0].error.kind, 'interrupted')
    })
  }
})
