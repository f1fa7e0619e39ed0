// The limits that no other test tries from both sides.
import { blame, openStore, patch, snapshot, withLabels, withSeedSnapshot } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { serve } from '../http/support.js'
import { collect, rejects } from '../support/async.js'
import { scratch, writeTree } from '../support/files.js'
import { rigOf } from '../support/sessions.js'

const store = await openStore(scratch())
test.after(() => store.close())
const text = (length) => 'x'.repeat(length)

test('labels hold 64 KiB', async () => {
  const rig = rigOf(store, () => {})
  const most = 64 * 1024 - '{"a":""}'.length
  await rig.newSession(withLabels({ a: text(most) }))
  await rejects(rig.newSession(withLabels({ a: text(most + 1) })), 'invalid_option')
})

test('keys and names hold 1,000 characters', async () => {
  const session = await rigOf(store, (turn, length) =>
    turn.step(text(length), () => 'ran').catch(({ kind }) => kind),
  ).newSession()
  assert.equal([await session.send(1000, { key: text(1000) }), await session.send(1001)], ['ran', 'invalid_argument'])
  await rejects(session.send(1, { key: text(1001) }), 'invalid_argument')
})

test('a value holds 1,000,000 objects', async () => {
  const session = await rigOf(store, (_, input) => input.length).newSession()
  assert.is(await session.send(Array(999_999).fill({})), 999_999)
  for (const item of [{}, -0]) await rejects(session.send(Array(1_000_000).fill(item)), 'limit_exceeded')
  await rejects(session.send(Array(100_000).fill('\ud800')), 'limit_exceeded')
})

test('a body holds 262,144 objects, and what is in its strings does not count', async () => {
  const { id } = await rigOf(store, (_, input) => input.length).newSession()
  const api = await serve(store)
  const send = (count, item) => [`sessions/${id}/send`, { input: Array(count).fill(item) }]
  assert.is((await api.json(...send(262_142, {}))).output, 262_142)
  assert.is((await api.json(...send(300_000, '"{[\\'))).output, 300_000)
  for (const count of [262_143, 2_700_000]) await api.refuses(413, 'body_too_large', ...send(count, {}))
})

test('an error keeps 1 Mi characters and 8 causes', async () => {
  const nested = (causes) =>
    new Error(text(2 ** 20 + causes - 8), causes > 0 ? { cause: nested(causes - 1) } : undefined)
  const depthOf = (error) => (error.cause ? 1 + depthOf(error.cause) : 0)
  const session = await rigOf(store, (_, causes) => Promise.reject(nested(causes))).newSession()
  for (const causes of [8, 9]) {
    const { cause } = await rejects(session.send(causes), 'turn_failed')
    assert.equal([cause.message.length, depthOf(cause)], [2 ** 20, 8])
  }
})

test('a file is text up to 64 MiB', async () => {
  const atLimit = `${text(2 ** 20 - 1)}\n`.repeat(64)
  const [before, after] = [
    await snapshot(store, scratch()),
    await snapshot(store, writeTree({ at: atLimit, past: `${atLimit}x` })),
  ]
  assert.equal(
    (await collect(patch(store, before, after, { binary: false }))).map(({ added }) => added),
    [64, 0],
  )
  const { id } = await rigOf(store, () => {}, { placement: 'per-session' }).newSession(withSeedSnapshot(after))
  assert.is((await blame(store, id, 'at')).length, 64)
  await rejects(blame(store, id, 'past'), 'binary_file')
})

test.run()
