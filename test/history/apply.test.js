import * as fs from 'node:fs'
import { join } from 'node:path'
import {
  appliedSessions,
  applyChanges,
  applySession,
  blame,
  diff,
  gc,
  loadState,
  patch,
  removeSession,
  replay,
  undoChange,
  verify,
  withForkOf,
  withSessionId,
} from 'belay'
import * as assert from 'uvu/assert'
import { collect, rejects } from '../support/async.js'
import { readTree, writeTree } from '../support/files.js'
import { eventsOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { git, noise } from '../workspace/support.js'
import { projectWith, text } from './home.js'

const remove = (path) => (root) => fs.rmSync(join(root, path))
const rename = (from, to) => (root) => fs.renameSync(join(root, from), join(root, to))

eachStore('bringing work home', (test, { open }) => {
  test('a second apply goes on from the first, also after a gc, and an undo takes that back too', async () => {
    const store = await open()
    const { home, id, turn, session } = await projectWith(store, { a: '1', b: '1', c: '1' })
    await turn({ a: '2', c: '2', added: '2' })
    await applySession(store, id, home)
    await turn({ a: '1', c: '3' }, remove('added'))
    await gc(store)
    const { undo, continues } = await applySession(store, id, home)
    assert.equal([readTree(home), continues], [{ a: '1', b: '1', c: '3' }, true])

    const redo = (await applyChanges(store, ...undo, home)).undo
    assert.equal(readTree(home), { a: '2', b: '1', c: '2', added: '2' })
    assert.is((await applySession(store, id, home, { dryRun: true })).changes.length, 3)
    await applyChanges(store, ...redo, home)
    writeTree({ c: 'mine' }, home)
    assert.equal((await applySession(store, id, home)).changes, [])

    await session.shutdown()
    await removeSession(store, id)
    await gc(store)
    assert.equal([await collect(store.records.list('applied/')), (await verify(store)).problems], [[], []])
  })

  test('a session that reuses the id of a removed one starts afresh', async () => {
    const store = await open()
    const { home, id, turn, session, start } = await projectWith(store, { a: '1' })
    await turn({ a: '2' })
    await applySession(store, id, home)
    assert.equal(await appliedSessions(store, home), [id])
    await session.shutdown()
    await removeSession(store, id)
    await (await start(withSessionId(id))).turn({ b: '1' })
    assert.equal(await appliedSessions(store, home), [])
    await applySession(store, id, home)
    assert.equal(readTree(home), { a: '2', b: '1' })
  })

  test('lines are merged, in any encoding and with any line ending', async () => {
    const store = await open()
    const filler = noise(200_000).toString('hex').replace(/.{80}/g, '$&\n')
    const versions = (replaced) => ({
      plain: text('a', replaced),
      crlf: text('b', replaced, '\r\n'),
      latin: Buffer.from(text('\xe9\xff', replaced), 'latin1'),
      large: filler + text('c', replaced),
    })
    const { home, id, turn } = await projectWith(store, versions({}))
    await turn(versions({ 5: 'session' }))
    writeTree(versions({ 35: 'mine' }), home)
    await applySession(store, id, home)
    for (const [path, content] of Object.entries(versions({ 5: 'session', 35: 'mine' })))
      assert.ok(fs.readFileSync(join(home, path)).equals(Buffer.from(content)), path)
  })

  test('a conflict writes nothing and shows its lines, unless markers are asked for', async () => {
    const store = await open()
    const { home, id, turn } = await projectWith(store, { a: text('a'), b: '1', binary: '\0' })
    await turn({ a: text('a', { 5: 'theirs' }), b: '2', binary: '\0theirs' })
    const before = readTree(writeTree({ a: text('a', { 5: 'mine' }), binary: '\0mine' }, home))
    const marked = '<<<<<<< yours\nmine\n=======\ntheirs\n>>>>>>> session'
    const { paths, lines } = await rejects(applySession(store, id, home), 'conflict')
    assert.equal([paths, lines, readTree(home)], [['a', 'binary'], { a: `${marked}\n` }, before])
    assert.equal((await rejects(applySession(store, id, home, { markers: true }), 'conflict')).paths, ['binary'])

    const { conflicts } = await applySession(store, id, home, { markers: true, paths: ['a'] })
    assert.equal([conflicts, readTree(home)], [['a'], { ...before, a: text('a', { 5: marked }) }])
    writeTree({ a: text('a', { 5: 'settled' }), binary: '\0' }, home)
    await applySession(store, id, home)
    assert.equal(readTree(home), { a: text('a', { 5: 'settled' }), b: '2', binary: '\0theirs' })
  })

  test('renames on either side are followed, by apply, diff and blame', async () => {
    const store = await open()
    const seed = { a: text('a'), b: text('b'), c: text('c') }
    const { home, id, turn } = await projectWith(store, seed)
    await turn({ a: text('a', { 5: 'first' }), b: text('b', { 5: 'session' }) })
    await turn(
      (root) => (remove('a')(root), writeTree({ 'src/é a': text('a', { 5: 'first', 9: 'second' }) }, root)),
      rename('c', 'd'),
    )
    writeTree({ a: text('a', { 35: 'mine' }), b: text('b', { 35: 'mine' }) }, home)
    rename('b', 'moved')(home)
    remove('c')(home)
    assert.equal((await rejects(applySession(store, id, home), 'conflict')).paths, ['c'])
    writeTree({ c: seed.c }, home)
    await applySession(store, id, home)
    assert.equal(readTree(home), {
      'src/é a': text('a', { 5: 'first', 9: 'second', 35: 'mine' }),
      moved: text('b', { 5: 'session', 35: 'mine' }),
      d: seed.c,
    })

    const [first, last] = [await replay(store, id, { to: 1 }), await loadState(store, id)]
    const renames = (await diff(store, first.ref, last.ref, { renames: true })).flatMap(({ from, path }) =>
      from ? [[from, path]] : [],
    )
    assert.equal(renames, [
      ['c', 'd'],
      ['a', 'src/é a'],
    ])
    const pieces = await collect(patch(store, first.ref, last.ref, { renames: true }))
    const file = join(writeTree({ patch: Buffer.concat(pieces.map(({ bytes }) => bytes)) }), 'patch')
    const patched = writeTree(seed)
    git(patched, 'apply', file)
    assert.equal([pieces.length, readTree(patched)], [3, readTree(last.workspace.root)])

    const steps = (await eventsOf(store, id, 'workspace.checkpointed')).map(({ seq }) => seq)
    const lines = await blame(store, id, 'src/é a')
    assert.equal(
      [0, 5, 9].map((line) => lines[line].seq),
      steps.slice(0, 3),
    )
  })

  test('a fork goes on from what it shares with a relative that the folder has had', async () => {
    const store = await open()
    const { home, id, turn, start } = await projectWith(store, { a: '1', b: '1', c: '1' })
    const at = await turn({ a: '2', b: '2' })
    const [one, two] = [await start(withForkOf(id, { at })), await start(withForkOf(id, { at }))]
    await one.turn({ c: 'one' })
    await two.turn({ a: '1' })
    await applySession(store, one.id, home)
    await applySession(store, two.id, home)
    assert.equal(readTree(home), { a: '1', b: '2', c: 'one' })
  })

  test('a turn that was undone after a partial apply can be undone again once the rest has come', async () => {
    const store = await open()
    const { home, id, turn } = await projectWith(store, {})
    await turn({ a: '1', b: '1' })
    await rejects(applySession(store, id, home, { paths: ['mistyped'] }), 'file_not_found')
    for (const paths of [['a'], undefined]) {
      await applySession(store, id, home, { paths })
      assert.is(Object.keys(readTree(home)).length, 1)
      await undoChange(store, id, home)
      assert.equal(readTree(home), {})
    }
  })

  test('undo takes back a step or the last turn, and keeps all that came after', async () => {
    const store = await open()
    const { home, id, turn } = await projectWith(store, { a: text('a') })
    await turn({ a: text('a', { 5: 'one' }) }, { b: 'b' })
    await turn({ a: text('a', { 5: 'two' }) })
    await turn({ a: text('a', { 5: 'three' }) })
    await turn()
    await applySession(store, id, home)
    writeTree({ a: text('a', { 5: 'three', 35: 'mine' }) }, home)
    const is = (line, more) => assert.equal(readTree(home), { a: text('a', { 5: line, 35: 'mine' }), ...more })

    await undoChange(store, id, home, { at: (await eventsOf(store, id, 'step.completed'))[1].seq })
    is('three')
    await undoChange(store, id, home)
    const { undo } = await undoChange(store, id, home)
    is('one')
    await applyChanges(store, ...undo, home)
    is('two')
    await undoChange(store, id, home)
    await undoChange(store, id, home)
    is(undefined)
    await rejects(undoChange(store, id, home), 'seq_not_found')
  })
})
