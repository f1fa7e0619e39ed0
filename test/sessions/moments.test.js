import { openStore, withForkOf } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { readTree, writeTree } from '../support/files.js'
import { eventsOf, rigOf } from '../support/sessions.js'

async function note(turn, name) {
  await turn.step('write', () => void writeTree({ [name]: '' }, turn.root))
  turn.remember(name)
}

const contentsOf = (session) => ({
  files: Object.keys(readTree(session.root)),
  memory: session.view.get().context.memory,
})

test('a fork or a rewind to the first event of a rewind gets its memory along with its files', async () => {
  const store = await openStore('memory:')
  const rig = rigOf(store, note, { placement: 'per-session' })
  const session = await rig.newSession()
  await session.send('first')
  const { seq } = session.view.get().context
  await session.send('second')
  await session.rewind(seq)
  const [{ seq: at }] = await eventsOf(store, session.id, 'workspace.restoring')

  const expected = { files: ['first'], memory: ['first'] }
  assert.equal(contentsOf(await rig.newSession(withForkOf(session.id, { at }))), expected)
  await session.rewind(at)
  assert.equal(contentsOf(session), expected)
  await store.close()
})

test('a fork that is rewound to its first event keeps the memory that it began with', async () => {
  const store = await openStore('memory:')
  const rig = rigOf(store, note, { placement: 'per-session' })
  const parent = await rig.newSession()
  await parent.send('first')
  const fork = await rig.newSession(withForkOf(parent.id))
  await fork.send('second')
  await fork.rewind(1)
  assert.equal(contentsOf(fork), { files: ['first'], memory: ['first'] })
  await store.close()
})

test.run()
