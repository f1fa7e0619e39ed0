// Random work on both sides, brought home in parts, undone and killed. Each edit adds a line that says whose it is.
import * as fs from 'node:fs'
import { join } from 'node:path'
import { applyChanges, applySession, undoChange } from 'belay'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { memoryStore, withFs } from '../workspace/support.js'
import { projectWith, text } from './home.js'

const quietStore = () => memoryStore({ onWarning() {} })
const SEED = {
  plain: text('plain'),
  crlf: text('crlf', {}, '\r\n'),
  latin: Buffer.from(text('\xe9\xff'), 'latin1'),
  binary: text('\0'),
}
const namesIn = (root) =>
  fs
    .readdirSync(root)
    .filter((name) => !name.startsWith('.'))
    .sort()
const read = (root, name) => fs.readFileSync(join(root, name), 'latin1')
const marksIn = (root, whose) =>
  [...new Set(namesIn(root).flatMap((name) => read(root, name).match(new RegExp(`${whose}-\\d+`, 'g')) ?? []))].sort(
    (a, b) => a.localeCompare(b),
  )

function edit(root, { how, file, line }, mark) {
  const names = namesIn(root)
  const name = names[file % names.length]
  const path = join(root, name ?? '')
  if (how === 'add' || !name) return fs.writeFileSync(join(root, mark), `${mark}\n`)
  if (how === 'remove') return fs.rmSync(path)
  if (how === 'rename') return fs.renameSync(path, join(root, `${name}.${mark.replace('-', '')}`))
  const lines = read(root, name).split(/(?<=\n)/)
  const edited =
    how === 'revert'
      ? lines.filter((each) => !each.startsWith('session'))
      : lines.toSpliced(line, 0, mark + /\r?\n/.exec(lines[0] ?? '\n'))
  fs.writeFileSync(path, edited.join(''), 'latin1')
}

/** From some write on, nothing more reaches the folder or the store's records, as after a kill. */
async function killedAfter(store, writes, work) {
  const dying = (real, ...args) => {
    if (writes-- <= 0) throw new Error('killed')
    return real(...args)
  }
  const { put } = store.records
  store.records.put = async (name, ...rest) =>
    name.startsWith('applied/') ? dying(put.bind(store.records), name, ...rest) : put.call(store.records, name, ...rest)
  const result = await withFs({ renameSync: dying, unlinkSync: dying }, () =>
    work().catch((error) => (writes < 0 ? undefined : Promise.reject(error))),
  ).finally(() => (store.records.put = put))
  return result
}

const anyEdit = (...hows) =>
  fc.record({ how: fc.constantFrom('insert', 'insert', 'add', 'rename', ...hows), file: fc.nat(9), line: fc.nat(40) })
const writes = fc.option(fc.nat(4), { nil: Infinity, freq: 2 })
const anyAction = fc.oneof(
  {
    weight: 3,
    arbitrary: fc.record({ session: fc.array(anyEdit('remove', 'revert'), { minLength: 1, maxLength: 3 }) }),
  },
  { weight: 2, arbitrary: fc.record({ user: anyEdit() }) },
  { weight: 3, arbitrary: fc.record({ part: fc.option(fc.nat(9), { freq: 2 }), writes }) },
  { weight: 1, arbitrary: fc.record({ undo: fc.constantFrom('turn', 'write'), writes }) },
)

test("no sequence of edits, applies, undos and kills loses a user's edit, or leaves out the session's", async () => {
  const seen = { whole: 0, merged: 0, killed: 0, conflict: 0 }
  const holds = fc.asyncProperty(fc.array(anyAction, { minLength: 8, maxLength: 20 }), async (actions) => {
    const store = await quietStore()
    const { home, id, turn, session } = await projectWith(store, SEED)
    let [marks, lastUndo, hasUndone] = [0, undefined, false]
    for (const action of actions) {
      if (action.session) await turn(...action.session.map((each) => (root) => edit(root, each, `session-${marks++}`)))
      if (action.user) edit(home, action.user, `user-${marks++}`)
      if (action.session || action.user) continue

      const mine = marksIn(home, 'user')
      const names = [...new Set([...namesIn(home), ...namesIn(session.root)])]
      const paths = typeof action.part === 'number' ? [names[action.part % names.length]] : undefined
      hasUndone ||= !!action.undo
      function act() {
        if (!action.undo) return applySession(store, id, home, { paths })
        return action.undo === 'write' && lastUndo
          ? applyChanges(store, ...lastUndo, home)
          : undoChange(store, id, home)
      }
      const result = await killedAfter(store, action.writes, act).catch((error) => {
        if (!['conflict', 'seq_not_found', 'file_not_found'].includes(error.kind)) throw error
        seen.conflict++
        return null
      })
      if (result === undefined) seen.killed++
      lastUndo = result?.undo ?? lastUndo
      assert.equal(marksIn(home, 'user'), mine)
      if (!result || paths || hasUndone || actions.some((each) => each.writes < Infinity && each !== action)) continue
      assert.equal(marksIn(home, 'session'), marksIn(session.root, 'session'))
      seen[mine.length > 0 ? 'merged' : 'whole']++
    }
    await store.close()
  })
  await fc.assert(holds, { seed: 1, numRuns: 40, endOnFailure: true })
  assert.ok(
    Object.values(seen).every((count) => count > 0),
    JSON.stringify(seen),
  )
})

test('an apply that is killed at any write can be followed by the next', async () => {
  for (let writes = 0, result; !result; writes++) {
    const store = await quietStore()
    const { home, id, turn } = await projectWith(store, { a: text('a'), b: text('b'), c: 'c' })
    await turn({ b: text('b', { 5: 'session' }), c: 'C', d: 'D' }, (root) =>
      fs.renameSync(join(root, 'a'), join(root, 'moved')),
    )
    for (const name of ['a', 'b']) fs.writeFileSync(join(home, name), text(name, { 35: 'mine' }))
    result = await killedAfter(store, writes, () => applySession(store, id, home))
    await turn({ b: text('b'), c: 'c' }, (root) => fs.rmSync(join(root, 'd')))
    await applySession(store, id, home)
    assert.equal(
      namesIn(home).map((name) => [name, read(home, name)]),
      [
        ['b', text('b', { 35: 'mine' })],
        ['c', 'c'],
        ['moved', text('a', { 35: 'mine' })],
      ],
    )
    await store.close()
  }
})

test.run()
