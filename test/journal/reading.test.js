import {
  findSessions,
  listSessions,
  readEvents,
  removeSession,
  replay,
  subscribe,
  subscribeAll,
  withLabels,
  withSessionId,
} from 'belay'
import * as assert from 'uvu/assert'
import { readRuns } from '#internal'
import { collect, rejects } from '../support/async.js'
import { eventsOf, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const counting = async (turn, steps) => {
  for (let n = 0; n < steps; n++) await turn.step('count', () => n)
  turn.remember(steps)
}

eachStore('reading journals', (test, { open }) => {
  test('a subscriber that joins a busy session and reconnects twice gets every event once, in order', async () => {
    const session = await rigOf(await open(), counting).newSession()
    const writing = session.send(300).then(() => session.shutdown())
    const seen = []
    for (const enough of [101, 302, Infinity]) {
      for await (const event of subscribe(await open(), session.id, { after: seen.at(-1)?.seq })) {
        if (seen.push(event) === enough || event.state === 'stopped') break
      }
    }
    await writing
    assert.equal(seen, await eventsOf(await open(), session.id))
    assert.equal(
      seen.map(({ seq }) => seq),
      seen.map((_, index) => index + 1),
    )
  })

  test('a subscriber learns that its session was removed, and one that waits for a new session waits on', async () => {
    const [store, reader] = [await open(), await open({ lease: 20 })]
    const session = await rigOf(store, counting).newSession()
    await session.shutdown()
    const early = subscribe(reader, 'later')
    const first = early.next()
    const { seq } = session.view.get().context
    const removed = rejects(collect(subscribe(reader, session.id, { after: seq })), 'session_not_found')
    await removeSession(store, session.id)
    await removed
    await rigOf(store, counting).newSession(withSessionId('later'))
    assert.is((await first).value.seq, 1)
    await early.return()
  })

  test('a subscriber that stalls or leaves holds nothing up, and a signal ends one quietly', async () => {
    const store = await open()
    const aborter = new AbortController()
    const early = collect(subscribe(store, 's', { signal: aborter.signal }))
    const session = await rigOf(store, counting).newSession(withSessionId('s'))
    const stalled = subscribe(store, 's')
    await stalled.next()
    await session.send(50)
    assert.is((await stalled.next()).value.seq, 2)
    await stalled.return()
    aborter.abort()
    assert.is((await early)[0].seq, 1)
    await session.send(1)
  })

  test('all sessions can be followed, and the cursor of any event carries on just after it', async () => {
    const store = await open()
    const rig = rigOf(store, counting)
    const sessions = await Promise.all([1, 2, 3].map(() => rig.newSession()))
    await Promise.all(sessions.map((session) => session.send(2)))
    const all = await Promise.all(sessions.map(({ id }) => eventsOf(store, id)))
    const seen = []
    for (let after; seen.length < all.flat().length; ) {
      for await (const { cursor, ...event } of subscribeAll(store, { after })) {
        after = cursor
        if (seen.push(event) % 2 === 0) break
      }
    }
    assert.equal(
      sessions.map(({ id }) => seen.filter(({ sessionId }) => sessionId === id)),
      all,
    )
    await rejects(collect(subscribeAll(store, { after: 'nonsense' })), 'invalid_argument')
  })

  test('replay gives the state at any event, and says when there is none', async () => {
    const store = await open()
    const session = await rigOf(store, counting).newSession()
    await session.send(1)
    const { seq } = session.view.get().context
    await session.send(2)
    assert.equal(
      [(await replay(store, session.id, { to: seq })).memory, (await replay(store, session.id)).memory],
      [[1], [1, 2]],
    )
    assert.is((await replay(store, session.id, { to: seq - 2 })).turn.steps[0].name, 'count')
    await rejects(replay(store, session.id, { to: 999 }), 'seq_not_found')
    for (const to of [0, 1.5, Number.NaN, '1']) await rejects(replay(store, session.id, { to }), 'invalid_argument')
    await rejects(replay(store, 'nobody'), 'session_not_found')
    await rejects(collect(readEvents(store, 'a.>')), 'invalid_session_id')
    assert.equal(await collect(readEvents(store, session.id, { after: 999 })), [])
  })

  test('sessions are listed newest first, by filter and by page, and found by the start of their id', async () => {
    const store = await open()
    const rig = rigOf(store, counting)
    for (const id of ['a', 'ab', 'b']) {
      const session = await rig.newSession(withSessionId(id), withLabels({ first: id[0] }))
      if (id === 'ab') await session.shutdown()
    }
    const ids = async (filter) => (await collect(listSessions(store, filter))).map(({ id }) => id)
    assert.equal(
      [await ids(), await ids({ state: 'live' }), await ids({ labels: { first: 'a' } })],
      [
        ['b', 'ab', 'a'],
        ['b', 'a'],
        ['ab', 'a'],
      ],
    )
    const [{ cursor }, ...more] = await collect(listSessions(store, { limit: 1 }))
    assert.equal([more, await ids({ after: cursor })], [[], ['ab', 'a']])
    assert.equal([await findSessions(store, 'a'), await findSessions(store, '*')], [['a'], []])
  })

  test('a damaged record is named by session and seq; what is before it, and other sessions, still read', async () => {
    const store = await open()
    const rig = rigOf(store, counting)
    const [good, bad] = [await rig.newSession(), await rig.newSession()]
    await bad.shutdown()
    const last = await store.logs.last(bad.id)
    const { incarnation } = bad.view.get().context
    await store.logs.append(bad.id, { first: last + 1, last: last + 1, incarnation, bytes: Buffer.from('not a batch') })
    const seen = []
    const reading = (async () => {
      for await (const event of readEvents(store, bad.id)) seen.push(event)
    })()
    assert.match((await rejects(reading, 'damaged')).message, `Session ${bad.id} at seq ${last + 1}`)
    assert.equal([seen.length, (await replay(store, bad.id, { to: last })).state], [last, 'stopped'])
    await rejects(rig.resumeSession(bad.id), 'damaged')
    assert.equal(
      (await collect(listSessions(store))).map(({ id, state }) => [id, state]),
      [
        [bad.id, 'damaged'],
        [good.id, 'live'],
      ],
    )
  })

  test('a journal is read a bounded piece at a time, however well it compressed', async () => {
    const store = await open()
    const session = await rigOf(store, (turn) => turn.step('repeat', () => 'y'.repeat(2e6)).then(() => {})).newSession()
    for (let turns = 0; turns < 5; turns++) await session.send()
    const values = (await collect(readRuns(store, session.id))).map((run) => run.filter(({ value }) => value).length)
    assert.is(Math.max(...values), 1)
  })

  test('a cached fold that is damaged, or belongs to an earlier session of the same id, is not used', async () => {
    const store = await open()
    const rig = rigOf(store, counting)
    const first = await rig.newSession(withSessionId('s'))
    await first.send(260)
    await first.shutdown()
    const { value } = await store.records.get('cache/s/fold')
    await store.logs.remove('s')
    const second = await rig.newSession(withSessionId('s'))
    await second.send(270)
    await second.shutdown()
    for (const cached of [value, value.subarray(1)]) {
      await store.records.put('cache/s/fold', cached)
      assert.equal((await collect(listSessions(store)))[0].memory, [270])
    }
  })
})
