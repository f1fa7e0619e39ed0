import { join } from 'node:path'
import { connect, describeSession, exportSession, listSessions, removeSession } from 'belay'
import * as assert from 'uvu/assert'
import { collect, rejects } from '../support/async.js'
import { cliOn } from '../support/cli.js'
import { scratch } from '../support/files.js'
import { rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const turn = (turn, input) => (input === 'ask' ? turn.ask('why') : input)

async function stopped(store, ...inputs) {
  const session = await rigOf(store, turn).newSession()
  for (const input of inputs) await session.submit(input)
  await session.idle()
  await session.shutdown()
  return session.id
}

eachStore('inputs that wait', (test, { open, location }) => {
  test('listings count the mail, whether the store has little or much', async () => {
    const store = await open()
    const [quiet, busy] = [await stopped(store), await stopped(store, 'ask')]
    const mail = async () => (await collect(listSessions(store))).map(({ id, mail }) => [id, mail])
    const none = [quiet, { inputs: 0, others: 0 }]
    await connect(store, busy).submit('first')
    await connect(store, busy).tell('why', 'because')
    assert.equal(await mail(), [[busy, { inputs: 1, others: 1 }], none])
    assert.equal((await describeSession(store, busy)).mail, { inputs: 1, others: 1 })
    assert.match(await cliOn(location).ok('ls'), '1 input in the mail, 1 message in the mail')

    await Promise.all(Array.from({ length: 260 }, (_, input) => connect(store, busy).submit(input)))
    assert.equal(await mail(), [[busy, { inputs: 261, others: 1 }], none])
  })

  test('removal refuses an input in the mail until it has run, and a queued one unless forced', async () => {
    const store = await open()
    const mailed = await stopped(store)
    const { result } = await connect(store, mailed).submit('kept')
    await rejects(removeSession(store, mailed), 'session_busy')
    const resumed = await rigOf(store, turn).resumeSession(mailed)
    assert.is(await result, 'kept')
    await resumed.shutdown()
    await removeSession(store, mailed)

    const queued = await stopped(store, 'ask', 'behind')
    await rejects(removeSession(store, queued), 'session_busy')
    await removeSession(store, queued, { force: true })
    assert.equal(await collect(listSessions(store)), [])
  })

  test('a session that has run since its export is not removed with upTo', async () => {
    const store = await open()
    const id = await stopped(store)
    const exported = async () => (await exportSession(store, id, join(scratch(), 'archive'))).seq
    const upTo = await exported()
    const resumed = await rigOf(store, turn).resumeSession(id)
    await resumed.send('new')
    await resumed.shutdown()
    await rejects(removeSession(store, id, { upTo }), 'session_busy')
    await removeSession(store, id, { upTo: await exported() })
  })
})
