import { existsSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import * as belay from 'belay'
import {
  createRig,
  defineLoop,
  listSessions,
  snapshot,
  withForkOf,
  withLabels,
  withSeedSnapshot,
  withSessionId,
  withSignal,
} from 'belay'
import * as assert from 'uvu/assert'
import { collect, rejects } from '../support/async.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { recordsOf, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const echo = (_, input) => input
const ABSENT = 'a'.repeat(64)

eachStore('session options', (test, { open }) => {
  test('each faulty option is refused by its kind, before anything exists', async () => {
    const store = await open()
    const seed = withSeedSnapshot(await snapshot(store, writeTree({ 'a.txt': 'a' })))
    const dir = join(scratch(), 'work')
    const own = rigOf(store, echo, { placement: 'per-session', dir })
    const occupied = writeTree({ '.hidden': 'mine' })
    const cases = [
      ['nil_option', own, null],
      ['nil_option', own, seed, undefined],
      ['invalid_option', own, 'seed'],
      ['invalid_option', own, withLabels({ count: 1 })],
      ['invalid_option', own, withLabels({ text: 'x'.repeat(64 * 1024) })],
      ['invalid_option', own, withSignal({})],
      ['invalid_option', own, () => assert.unreachable()],
      ['duplicate_seed', own, seed, seed],
      ['duplicate_seed', own, seed, withSeedSnapshot('')],
      ['duplicate_seed', own, seed, withForkOf('other')],
      ['empty_seed', own, withSeedSnapshot('')],
      ['invalid_seed', own, withSeedSnapshot('../x')],
      ['invalid_seed', own, withSeedSnapshot(undefined)],
      ['seed_not_found', own, withSeedSnapshot(ABSENT)],
      ['seed_not_found', own, withForkOf('nobody')],
      ['seed_needs_workspace', rigOf(store, echo), seed],
      ['seed_on_shared_root', rigOf(store, echo, { placement: 'shared', dir }), seed],
      ['seed_root_not_empty', rigOf(store, echo, { placement: 'exclusive', dir: occupied }), seed],
      ...['', '../x', 'a.b', 'a b', '*', '>', '-rf', 'é', 'x'.repeat(129), 7].map((id) => [
        'invalid_session_id',
        own,
        withSessionId(id),
      ]),
      // The first faulty option decides.
      ['seed_not_found', own, withSeedSnapshot(ABSENT), null],
      ['nil_option', own, null, withSeedSnapshot('')],
      ['empty_seed', own, withSeedSnapshot(''), seed],
    ]
    for (const [kind, rig, ...options] of cases) {
      assert.is((await rejects(rig.newSession(...options), kind)).name, 'SessionOptionError')
    }
    assert.equal(await collect(listSessions(store)), [])
    assert.equal([...(await recordsOf(store, 'roots/')), ...(await recordsOf(store, 'starts/'))], [])
    assert.not(existsSync(dir))
    assert.equal(readTree(occupied), { '.hidden': 'mine' })
  })

  test('options apply to one call, and cannot reach the rig', async () => {
    const store = await open()
    const rig = rigOf(store, echo, { placement: 'per-session' })
    const seed = withSeedSnapshot(await snapshot(store, writeTree({ 'a.txt': 'a' })))
    let draft
    const longest = 'x'.repeat(128)
    const first = await rig.newSession(
      seed,
      withLabels({ a: '1' }),
      withLabels({ b: 'é' }),
      withSessionId(longest),
      (given) => (draft = given),
    )
    const second = await rig.newSession()
    assert.equal(
      [first.id, first.view.get().context.labels, readTree(first.root)],
      [longest, { a: '1', b: 'é' }, { 'a.txt': 'a' }],
    )
    assert.equal([second.view.get().context.labels, readdirSync(second.root)], [{}, []])
    assert.equal(Reflect.ownKeys(draft), [])
    assert.ok(Object.isFrozen(rig) && Object.isFrozen(rig.workspace))
  })

  test('an id is given once, and the loser of a race for it leaves nothing', async () => {
    const [one, other] = [await open(), await open()]
    const dir = scratch()
    const start = (store) => rigOf(store, echo, { placement: 'per-session', dir }).newSession(withSessionId('same'))
    const results = await Promise.allSettled([start(one), start(other), start(one)])
    const [winner, ...rest] = results.filter(({ value }) => value).map(({ value }) => value)
    assert.is(rest.length, 0)
    for (const { reason } of results.filter(({ reason }) => reason)) {
      assert.equal([reason.kind, reason.cause.kind], ['allocation_failed', 'session_exists'])
    }
    assert.equal(
      readdirSync(dir).map((name) => join(dir, name)),
      [winner.root],
    )
    assert.is(await winner.send('still here'), 'still here')
  })

  test('a store that was not awaited is refused by every call that takes one', async () => {
    const pending = Promise.resolve(await open())
    const { EMPTY_REF: ref } = belay
    const calls = {
      snapshot: [scratch()],
      listSnapshots: [],
      removeSnapshot: [ref],
      holdSnapshot: [ref],
      checkout: [ref, scratch()],
      diff: [ref, ref],
      readFile: [ref, 'a'],
      applyChanges: [ref, ref, scratch()],
      readEvents: ['a'],
      subscribe: ['a'],
      subscribeAll: [],
      replay: ['a'],
      loadState: ['a'],
      connect: ['a'],
      requestSession: ['a'],
      rewindSession: ['a', 1],
      removeSession: ['a'],
      listSessions: [],
      findSessions: ['a'],
      describeSession: ['a'],
      blame: ['a', 'a'],
      bisect: ['a', ['true']],
      patch: [ref, ref],
      exportSession: ['a', `${scratch()}/a.belay`],
      importSession: [`${scratch()}/a.belay`],
      verify: [],
      gc: [],
      usage: [],
      defaultSessionsDir: [],
    }
    for (const [name, args] of Object.entries(calls)) {
      const call = async () => {
        const result = await Reflect.get(belay, name)(pending, ...args)
        await result?.next?.()
      }
      assert.match((await rejects(call(), 'invalid_argument')).message, 'await openStore', name)
    }
  })

  test('a bare value in place of options is refused, not ignored', async () => {
    const store = await open()
    const rig = rigOf(store, (turn, [method, ...args]) => turn[method](...args), { placement: 'per-session' })
    const session = await rig.newSession()
    const { id } = session
    const ref = await session.checkpointWorkspace()
    const calls = [
      () => session.send(['forget'], 'key'),
      () => belay.connect(store, id).submit(['forget'], 'key'),
      () => session.interrupt({ turnId: 'a' }),
      () => belay.connect(store, id).interrupt(null),
      () => session.restoreWorkspace(ref, true),
      () => session.rewind(1, null),
      () => session.shutdown(5000),
      () => rig.resumeSession(id, { signal: new AbortController() }),
      () => belay.readEvents(store, id, 2).next(),
      () => belay.subscribe(store, id, new AbortController().signal).next(),
      () => belay.diff(store, ref, ref, { paths: 'a' }),
      () => belay.applyChanges(store, ref, ref, scratch(), true),
      () => belay.replay(store, id, 1),
      () => belay.listSessions(store, 'live').next(),
      () => belay.blame(store, id, 'a', 1),
      () => belay.bisect(store, id, () => true, 1),
      () => belay.patch(store, ref, ref, false).next(),
      () => belay.exportSession(store, id, `${scratch()}/a.belay`, true),
      () => belay.importSession(store, `${scratch()}/a.belay`, 1000),
      () => belay.removeSession(store, id, true),
      () => belay.verify(store, [id]),
      () => belay.verify(store, { sessions: id }),
      () => belay.gc(store, true),
      () => session.tell({ type: 'approve' }),
      () => belay.connect(store, id).tell(undefined, 'yes'),
    ]
    for (const call of calls) await rejects(call(), 'invalid_argument')
    await rejects(rig.newSession(belay.withForkOf(id, 2)), 'invalid_option')
    assert.is((await rejects(session.send(['ask', 'go', {}, 10]), 'turn_failed')).cause.kind, 'invalid_argument')
  })

  test('a rig or a loop that cannot work is refused when it is made', async () => {
    const store = await open()
    const loop = defineLoop({ name: 'echo', turn: echo })
    const makers = [
      () => defineLoop({ turn: echo }),
      () => defineLoop({ name: 'no turn' }),
      () => createRig({ store: Promise.resolve(store), loop }),
      () => createRig({ store, loop, workspace: { placement: 'own', dir: '.' } }),
      () => createRig({ store, loop, workspace: { placement: 'shared' } }),
    ]
    for (const make of makers) assert.throws(make, ({ kind }) => kind === 'invalid_argument')
  })
})
