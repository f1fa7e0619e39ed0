import { blame, openStore, removeSession, snapshot, withForkOf } from 'belay'
import fc from 'fast-check'
import { test as plain } from 'uvu'
import * as assert from 'uvu/assert'
import { gate, rejects } from '../support/async.js'
import { writeTree } from '../support/files.js'
import { eventsOf, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { edited, editorOf, flipped, rewriteLog, seedOf, stateOf } from './support.js'

const writers = async (store, id, path = 'f', options = {}) =>
  (await blame(store, id, path, options)).map(({ text, step, cause }) => `${text}:${step ?? cause}`).join(' ')

eachStore('blame', (test, { open }) => {
  test('each line has the step and turn that last wrote it, at any moment', async () => {
    const store = await open()
    const session = await edited(store, { f: 'a\r\nb\r\n' }, { one: { f: 'a\r\né\r\nb\r\n' }, other: { g: '' } })
    const { seq: to } = stateOf(session)
    writeTree({ f: 'hand\na\r\né\r\nb\r\n' }, session.root)
    const { turnId, result } = await session.submit({ two: { f: 'hand\na\r\né\r\nB' } })
    await result
    assert.is(await writers(store, session.id), 'hand:found a:seed é:one B:two')
    assert.is(await writers(store, session.id, './f', { to }), 'a:seed é:one b:seed')
    const last = (await blame(store, session.id, 'f')).at(-1)
    assert.equal(
      [last.line, last.turnId, last.stepId],
      [4, turnId, (await eventsOf(store, session.id, 'step.started')).at(-1).stepId],
    )
  })

  test('a line that a rewind, its undo or a restore brought back belongs to the step that wrote it', async () => {
    const store = await open()
    const session = await edited(store, { f: 'a\n' }, { one: { f: 'a\nb\n' } })
    const { seq, ref } = stateOf(session)
    await session.send({ drop: { f: null }, anew: { f: 'a\nc\n' } })
    const { undo } = await session.rewind(seq)
    assert.is(await writers(store, session.id), 'a:seed b:one')
    await session.rewind(undo)
    assert.is(await writers(store, session.id), 'a:anew c:anew')
    await session.restoreWorkspace(ref)
    assert.is(await writers(store, session.id), 'a:seed b:one')
    await session.restoreWorkspace(await snapshot(store, writeTree({ f: 'b\nforeign\n' })))
    assert.is(await writers(store, session.id), 'b:one foreign:restore')
  })

  test('what a step that was cut off did, and was rolled back, takes no line from its writer', async () => {
    const store = await open()
    const begun = gate()
    const turn = (turn) =>
      turn.step('slow', async ({ attempt, signal }) => {
        writeTree({ f: attempt === 1 ? 'wreck\n' : 'a\nb\n' }, turn.root)
        begun.open()
        if (attempt === 1) await new Promise((_, reject) => signal.addEventListener('abort', reject))
      })
    const rig = rigOf(store, turn, { placement: 'per-session' })
    const session = await rig.newSession(await seedOf(store, { f: 'a\n' }))
    await session.submit(null)
    await begun
    await session.shutdown({ grace: 0 })
    await (await rig.resumeSession(session.id)).idle()
    assert.is((await eventsOf(store, session.id, 'workspace.restoring')).length > 0, true)
    assert.is(await writers(store, session.id), 'a:seed b:slow')
  })

  test("a fork's lines are followed into its parents, for as long as those are there", async () => {
    const store = await open()
    const parent = await edited(store, { f: 'a\n' }, { one: { f: 'a\nb\n' } })
    const fork = await editorOf(store).newSession(withForkOf(parent.id))
    await parent.send({ later: { f: 'b\n' } })
    await fork.send({ own: { f: 'a\nb\nc\n' } })
    assert.is(await writers(store, fork.id), 'a:seed b:one c:own')
    assert.equal(
      (await blame(store, fork.id, 'f')).map(({ sessionId }) => sessionId),
      [parent.id, parent.id, fork.id],
    )
    await parent.shutdown()
    await removeSession(store, parent.id)
    assert.is(await writers(store, fork.id), 'a:seed b:seed c:own')
  })

  test("damage to a parent's journal does not hide who wrote a fork's own file", async () => {
    const store = await open()
    const parent = await edited(store, { f: 'a\n' })
    const fork = await editorOf(store).newSession(withForkOf(parent.id))
    await fork.send({ own: { g: 'b\n' } })
    await parent.shutdown()
    await rewriteLog(store, parent.id, ({ bytes }) => flipped(bytes))
    assert.is(await writers(store, fork.id, 'g'), 'b:own')
    await rejects(blame(store, fork.id, 'f'), 'damaged')
  })

  test('what has no lines is refused by name', async () => {
    const store = await open()
    const { id } = await edited(store, { 'dir/binary': '\0', empty: '' })
    assert.equal(await blame(store, id, 'empty'), [])
    await rejects(blame(store, id, 'dir/binary'), 'binary_file')
    await rejects(blame(store, id, 'dir'), 'file_not_found')
    await rejects(blame(store, id, '../f'), 'invalid_argument')
    await rejects(blame(store, id, 'empty', { to: 99 }), 'seq_not_found')
    await rejects(blame(store, (await rigOf(store, () => {}).newSession()).id, 'f'), 'no_workspace')
  })
})

plain('after any edits and rewinds, each line is put down to the step whose name it bears', async () => {
  const move = fc.record({ at: fc.nat(20), remove: fc.nat(3), add: fc.nat(3), rewinds: fc.nat(3).map((n) => n === 0) })
  const property = fc.asyncProperty(fc.array(move, { maxLength: 15, size: 'max' }), async (moves) => {
    const store = await openStore('memory:')
    const session = await edited(store, { f: 'seed 0\nseed 1\n' })
    const past = [{ seq: stateOf(session).seq, lines: ['seed 0\n', 'seed 1\n'] }]
    for (const [index, { at, remove, add, rewinds }] of moves.entries()) {
      const added = Array.from({ length: add }, (_, line) => `s${index} ${line}\n`)
      const { seq, lines } = rewinds
        ? past[at % past.length]
        : { lines: past.at(-1).lines.toSpliced(at % 7, remove, ...added) }
      await (rewinds ? session.rewind(seq) : session.send({ [`s${index}`]: { f: lines.join('') } }))
      past.push({ seq: stateOf(session).seq, lines })
    }
    const found = (await blame(store, session.id, 'f')).map(({ step, cause }) => step ?? cause)
    assert.equal(
      found,
      past.at(-1).lines.map((line) => line.split(' ')[0]),
    )
    await store.close()
  })
  await fc.assert(property, { seed: 1, numRuns: 25 })
})

plain.run()
