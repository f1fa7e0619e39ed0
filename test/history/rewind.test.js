import * as fs from 'node:fs'
import { join } from 'node:path'
import { blame, gc, loadState, replay, rewindSession, snapshot, verify } from 'belay'
import * as assert from 'uvu/assert'
import { collect, gate, rejects } from '../support/async.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { git, noise } from '../workspace/support.js'
import { atEachWrite, edited, editorOf, seedOf, stateOf } from './support.js'

eachStore('rewinding', (test, { open }) => {
  test('the next turn has the files and the memory of that moment, which is a boundary between turns', async () => {
    const store = await open()
    const session = await edited(store, { same: 's' }, { one: { a: '1' } }, { two: { a: '2' }, three: { b: '3' } })
    const { turns } = await replay(store, session.id, { turns: true })
    const untouched = fs.statSync(join(session.root, 'same'), { bigint: true }).ctimeNs
    const { to, changes } = await session.rewind(turns[1].steps[1].seq)
    assert.is(to, turns[1].seq - 1)
    assert.equal(changes, [
      { path: 'a', change: 'modified' },
      { path: 'b', change: 'removed' },
    ])
    assert.is(await session.send({ four: { c: '4' } }), 'one,four')
    assert.equal(readTree(session.root), { a: '1', c: '4', same: 's' })
    assert.is(fs.statSync(join(session.root, 'same'), { bigint: true }).ctimeNs, untouched)
  })

  test('a folder that is ignored on either side of a rewind is not lost', async () => {
    const store = await open()
    const wasIgnored = await edited(store, { '.belayignore': 'data/\n' }, { fill: { 'data/x': 'x' } })
    const { seq } = stateOf(wasIgnored)
    await wasIgnored.send({ allow: { '.belayignore': null } })
    await wasIgnored.rewind(seq)
    assert.equal(readTree(wasIgnored.root), { '.belayignore': 'data/\n', 'data/x': 'x' })

    const isIgnored = await edited(
      store,
      { 'data/x': 'old' },
      { ignore: { '.belayignore': 'data/\n', 'data/x': 'new' } },
    )
    await isIgnored.rewind(1)
    assert.equal(readTree(isIgnored.root), { 'data/x': 'new' })
  })

  test('a file added by hand shows in a dry run, goes in the rewind and comes back with the undo', async () => {
    const store = await open()
    for (const isLive of [true, false]) {
      const session = await edited(store, { a: '0' }, { one: { a: '1' } })
      if (!isLive) await session.shutdown()
      const rewind = (...args) => (isLive ? session.rewind(...args) : rewindSession(store, session.id, ...args))
      const last = await store.logs.last(session.id)
      writeTree({ mine: 'by hand' }, session.root)
      const planned = await rewind(1, { dryRun: true })
      assert.equal(planned.changes, [
        { path: 'a', change: 'modified' },
        { path: 'mine', change: 'removed' },
      ])
      await rejects(rewind(999), 'seq_not_found')
      await rejects(rewind(), 'invalid_argument')
      assert.is(await store.logs.last(session.id), last)

      const { undo, changes } = await rewind(1)
      assert.equal([changes, readTree(session.root)], [planned.changes, { a: '0' }])
      await gc(store)
      await rewind(undo)
      assert.equal(readTree(session.root), { a: '1', mine: 'by hand' })
      assert.equal((await loadState(store, session.id)).memory, ['one'])
    }
  })

  test("in a person's repository, the index, stash, branches and HEAD are untouched", async () => {
    const store = await open()
    const dir = writeTree({ a: '0' })
    const commit = (message) => git(dir, '-c', 'user.name=t', '-c', 'user.email=t@example.com', ...message)
    git(dir, 'init')
    git(dir, 'add', '.')
    commit(['commit', '-m', 'first'])
    const session = await editorOf(store, { placement: 'exclusive', dir }).newSession()
    await session.send({ one: { a: '1' } })
    commit(['commit', '-am', 'newer'])
    writeTree({ a: 'stashed' }, dir)
    commit(['stash'])
    git(writeTree({ staged: 's' }, dir), 'add', '.')
    const before = await snapshot(store, join(dir, '.git'))
    await session.rewind(1)
    assert.is(await snapshot(store, join(dir, '.git')), before)
    assert.equal([fs.readdirSync(dir).sort(), fs.readFileSync(join(dir, 'a'), 'utf8')], [['.git', 'a'], '0'])
  })

  test('another session from the same seed keeps its files and its history', async () => {
    const store = await open()
    const [mine, other] = [
      await edited(store, { a: '0' }, { one: { a: '1' } }),
      await edited(store, { a: '0' }, { one: { a: '1' } }),
    ]
    const before = await replay(store, other.id)
    await mine.rewind(1)
    assert.equal([readTree(other.root), await replay(store, other.id)], [{ a: '1' }, before])
  })

  for (const placement of ['per-session', 'exclusive']) {
    test(`wherever a rewind is killed, a resume has all of it or none (${placement})`, async () => {
      const store = await open()
      const seed = await seedOf(store, { a: '0', b: '0' })
      const outcomes = new Set()
      await atEachWrite(async (dying) => {
        const options = { placement, dir: scratch() }
        let first
        await dying(store, async (mortal) => {
          first = await editorOf(mortal, options).newSession(seed)
          await first.send({ one: { a: '1', b: null, c: first.id } })
          return () => first.rewind(1)
        })
        const { restoring } = await loadState(store, first.id)
        // As if it had got through half of the files.
        if (restoring) writeTree({ b: '0' }, first.root)
        await gc(store)
        const session = await editorOf(store, options).resumeSession(first.id)
        const isRewound = stateOf(session).memory.length === 0
        assert.equal(readTree(session.root), isRewound ? { a: '0', b: '0' } : { a: '1', c: first.id })
        assert.is((await blame(store, first.id, 'a'))[0].cause, isRewound ? 'seed' : 'step')
        outcomes.add(restoring ? 'finished' : isRewound ? 'all' : 'none')
        await session.shutdown()
      })
      assert.equal([...outcomes], ['none', 'finished', 'all'])
    })
  }

  test('with a chunk missing, a rewind is refused before any file changes, and the session goes on', async () => {
    const store = await open()
    const session = await edited(store, { a: '0', big: noise(3_000_000) }, { one: { a: '1', big: null } })
    await session.shutdown()
    for (const { name } of await collect(store.blobs.list('packs/'))) await store.blobs.remove(name)
    const later = await open()
    await verify(later)
    const error = await rewindSession(later, session.id, 1).catch((error) => error)
    assert.ok(['damaged', 'snapshot_not_found'].includes(error.kind), error.stack)
    assert.equal([readTree(session.root), (await loadState(store, session.id)).memory], [{ a: '1' }, ['one']])
    assert.is(await (await editorOf(later).resumeSession(session.id)).send({ two: {} }), 'one,two')
  })

  test('a rewind during a turn is refused, and a turn sent during a rewind waits for it', async () => {
    const store = await open()
    const finish = gate()
    const turn = (turn) =>
      turn.step('look', async () => {
        await finish
        const seen = fs.readdirSync(turn.root)
        writeTree({ a: '' }, turn.root)
        return seen
      })
    const session = await rigOf(store, turn, { placement: 'per-session' }).newSession()
    const { result } = await session.submit(null)
    await rejects(session.rewind(1), 'turn_open')
    await rejects(rewindSession(await open(), session.id, 1), 'turn_open')
    finish.open()
    await result
    await rejects(rewindSession(store, session.id, 1), 'session_busy')
    const [, seen] = await Promise.all([session.rewind(1), session.send(null)])
    assert.equal(seen, [])
  })

  test('a session without files, or whose folder is gone, is rewound too', async () => {
    const store = await open()
    const bare = await rigOf(store, (turn, item) => turn.remember(item)).newSession()
    await bare.send('a')
    const { seq } = stateOf(bare)
    await bare.send('b')
    const { undo } = await bare.rewind(seq)
    assert.equal(stateOf(bare).memory, ['a'])
    await bare.rewind(undo)
    assert.equal(stateOf(bare).memory, ['a', 'b'])

    const session = await edited(store, { a: '0' }, { one: { a: '1' } })
    await session.shutdown({ discard: true })
    assert.equal((await rewindSession(store, session.id, 1, { dryRun: true })).changes, [
      { path: 'a', change: 'modified' },
    ])
    await rewindSession(store, session.id, 1)
    assert.equal(readTree((await editorOf(store).resumeSession(session.id)).root), { a: '0' })
  })
})
