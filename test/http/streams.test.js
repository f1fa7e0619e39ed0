import { text as textOf } from 'node:stream/consumers'
import { setImmediate } from 'node:timers/promises'
import { openStore, withSessionId } from 'belay'
import { blankState, fold } from 'belay/events'
import { createHandler } from 'belay/http'
import * as assert from 'uvu/assert'
import { until } from '../support/async.js'
import { eventOf, eventsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { clientOf, framesOf, serve, TOKEN, take } from './support.js'

async function chatter(turn, { steps, text = 'line\n\ndata: forged\r' }) {
  for (let n = 0; n < steps; n++) await turn.step('say', () => turn.emit('text', text))
}
const isStop = ({ data }) => data.state === 'stopped'
const seqsOf = (frames) => frames.map(({ id }) => Number(id))
const upTo = (last, after = 0) => Array.from({ length: last - after }, (_, index) => after + index + 1)

/** The same store, which counts its open subscriptions and the batches that are read from it. */
async function counted(store, change = (batch) => batch) {
  const counts = { following: 0, batches: 0, listed: 0 }
  const logs = Object.create(
    store.logs,
    Object.getOwnPropertyDescriptors({
      async *follow(...args) {
        counts.following++
        try {
          yield* store.logs.follow(...args)
        } finally {
          counts.following--
        }
      },
      async *read(...args) {
        for await (const page of store.logs.read(...args)) {
          for (const batch of page) {
            counts.batches++
            yield [change(batch)]
          }
        }
      },
      list(...args) {
        counts.listed++
        return store.logs.list(...args)
      },
    }),
  )
  const same = await openStore({ ...store, logs, close: async () => {} })
  store.onClose(() => same.close())
  return [same, counts]
}

/** Without a socket, whose buffers would read ahead for a client that does not. */
const direct = (store, options) =>
  clientOf('http://localhost/', TOKEN, createHandler({ store, token: TOKEN, ...options }).fetch)

eachStore('event streams', (test, { open }) => {
  test('a client that joins a busy session and reconnects gets each event once', async () => {
    const store = await open()
    const api = await serve(await open())
    const session = await rigOf(store, chatter).newSession()
    const done = session.send({ steps: 300 }).then(() => session.shutdown())
    const seen = []
    while (!seen.some(isStop)) {
      const frames = await api.frames(`sessions/${session.id}/events?after=0`, {
        'last-event-id': seen.at(-1)?.id ?? '',
      })
      seen.push(...(await take(frames, (frame) => frame.id % 97 === 0 || isStop(frame))))
      await frames.return()
    }
    await done
    const stored = await eventsOf(store, session.id)
    assert.equal(seqsOf(seen), upTo(stored.length))
    assert.equal(
      seen.map(({ data }) => data),
      JSON.parse(JSON.stringify(stored)),
    )
  })

  test('the list follows changes without being listed again, and notices a crash', async () => {
    const store = await open()
    const owner = await simulate(store)
    await rigOf(owner, chatter).newSession(withSessionId('early'))
    const [watched, counts] = await counted(store)
    const frames = await (await serve(await simulate(watched))).frames('changes')
    const [{ event, data }] = await take(frames, () => true)
    assert.equal([event, data.sessions.map(({ id }) => id)], ['page', ['early']])
    const shows = (matches) => take(frames, ({ data }) => data.sessions.some(matches))

    const rig = rigOf(store, (turn) => turn.ask('approve'))
    await (await rig.newSession(withSessionId('late'))).submit()
    await shows(({ id, asks }) => id === 'late' && asks[0]?.name === 'approve')
    owner.crash()
    await shows(({ id, crashed }) => id === 'early' && crashed)
    assert.is(counts.listed, 1)
  })
})

eachStore(
  'event streams',
  (test, { open }) => {
    test('many clients share one subscription, which ends with the last of them', async () => {
      const store = await open()
      const [watched, counts] = await counted(store)
      const api = await serve(watched)
      const session = await rigOf(store, chatter).newSession()
      const clients = await Promise.all(upTo(50).map(() => api.frames(`sessions/${session.id}/events`)))
      await Promise.all(clients.map((frames) => take(frames, ({ data }) => data.state === 'live')))
      const readBefore = counts.batches
      await session.send({ steps: 50 })
      await session.shutdown()
      const seen = await Promise.all(clients.map((frames) => take(frames, isStop)))
      for (const frames of seen) assert.equal(seqsOf(frames), upTo(await store.logs.last(session.id), 3))
      assert.equal([counts.following, counts.batches], [1, readBefore])
      await Promise.all(clients.map((frames) => frames.return()))
      await until(() => counts.following === 0)
    })

    test('nothing is kept for a client that stops reading, which then reads from the store', async () => {
      const store = await open()
      const [watched, counts] = await counted(store)
      const api = direct(watched)
      const session = await rigOf(store, chatter).newSession()
      const [slow, fast] = await Promise.all([1, 2].map(() => api.frames(`sessions/${session.id}/events`)))
      await take(slow, ({ data }) => data.state === 'live')
      const fastSaw = take(fast, isStop)
      await session.send({ steps: 400, text: 'x'.repeat(20_000) })
      await session.shutdown()
      const last = await store.logs.last(session.id)
      assert.equal(seqsOf(await fastSaw), upTo(last))

      const readBefore = counts.batches
      assert.equal(seqsOf(await take(slow, isStop)), upTo(last, 3))
      assert.ok(counts.batches - readBefore > 300, 'it was served from memory')
    })

    test('a stored session is read only as fast as its client reads', async () => {
      const store = await open()
      const session = await rigOf(store, chatter).newSession()
      await session.send({ steps: 5000 })
      const [watched, counts] = await counted(store)
      const reader = (await direct(watched)(`sessions/${session.id}/events`)).body.getReader()
      for (const _ of upTo(3)) await reader.read()
      await session.send({ steps: 100 })
      assert.ok(counts.batches > 0 && counts.batches < 2500, `${counts.batches} batches were read`)
    })

    test('a socket that is not read holds the server back', async () => {
      const store = await open()
      const session = await rigOf(store, chatter).newSession()
      await session.send({ steps: 600, text: 'x'.repeat(60_000) })
      const [watched, counts] = await counted(store)
      const stalled = await (await serve(watched))(`sessions/${session.id}/events`)
      // By the time that another client has had everything, an unchecked stream would have too.
      await take(
        await direct(store).frames(`sessions/${session.id}/events?brief`),
        ({ data }) => data.type === 'turn.completed',
      )
      await session.send({ steps: 300, text: '' })
      assert.ok(counts.batches < 450, `${counts.batches} batches were read`)
      await stalled.body.cancel()
    })

    test('a list that more sessions change in than can be tracked begins again from its first page', async () => {
      const store = await openStore('memory:')
      const rig = rigOf(store, chatter)
      // Unlike a parser of frames, a bare reader asks for nothing between its reads.
      const reader = (await direct(store)('changes?limit=1')).body.getReader()
      const next = async () => Buffer.from((await reader.read()).value).toString()
      await next()
      assert.match(await next(), /^event: page/)
      for (const [count, type] of [
        [1000, 'changed'],
        [1001, 'page'],
      ]) {
        await Promise.all(upTo(count).map(() => rig.newSession()))
        await setImmediate()
        assert.match(await next(), new RegExp(`^event: ${type}`))
      }
      await store.close()
    })

    test('a quiet stream has heartbeats, and ends when the handler closes', async () => {
      const store = await open()
      const { id } = await rigOf(store, chatter).newSession()
      const api = await serve(store, { heartbeat: 5 })
      const frames = framesOf(await api(`sessions/${id}/events?after=3`), { comments: true })
      let beats = 0
      assert.ok((await take(frames, () => ++beats === 4)).every(({ comment }) => comment))
      api.handler.close()
      await take(frames)
      await api.refuses(503, 'server_closed', `sessions/${id}/events`)
    })

    test('a place that the journal does not have is refused', async () => {
      const store = await open()
      const { id } = await rigOf(store, chatter).newSession()
      const api = await serve(store)
      await api.refuses(404, 'seq_not_found', `sessions/${id}/events?after=4`)
      await api.refuses(400, 'invalid_argument', `sessions/${id}/events`, undefined, { 'last-event-id': '-1' })
    })

    test('damage is named, after the events before it', async () => {
      const store = await open()
      const session = await rigOf(store, chatter).newSession()
      await session.send({ steps: 5 })
      const [damaged] = await counted(store, (batch) =>
        batch.first > 8 ? { ...batch, bytes: batch.bytes.slice(1) } : batch,
      )
      const frames = await take(await (await serve(damaged)).frames(`sessions/${session.id}/events`))
      const { event, data } = frames.pop()
      assert.equal([event, data.kind], ['error', 'damaged'])
      assert.match(data.message, `at seq ${frames.length + 1}`)
      assert.equal(seqsOf(frames), upTo(frames.length))
    })

    /** Gives the id `again` to a new session, which says this text so many times and stops. */
    async function replace(store, steps, text) {
      await store.logs.remove('again')
      const session = await rigOf(store, chatter).newSession(withSessionId('again'))
      await session.send({ steps, text })
      await session.shutdown()
      return session.view.get().context
    }
    const saidIn = (frames) => frames.filter(({ data }) => data.type === 'turn.emitted').map(({ data }) => data.data)
    const errorsIn = (frames) => frames.map(({ event, data }) => event && data.kind)

    test('a stream ends with an error when its session has gone, and the next by that id is served as itself', async () => {
      const store = await open()
      const api = await serve(await open({ lease: 50 }))
      for (const steps of [1, 3, 5]) {
        await replace(store, 3, 'old')
        const old = await api.frames('sessions/again/events')
        await take(old, isStop)
        await replace(store, steps, 'new')
        assert.equal(saidIn(await take(await api.frames('sessions/again/events'), isStop)), Array(steps).fill('new'))
        assert.equal(errorsIn(await take(old)), ['session_not_found'])
      }
    })

    test('a client that has yet to read is never given the next session by that id', async () => {
      const store = await open()
      const api = direct(store)
      await replace(store, 3, 'x'.repeat(70_000))
      const [idle, behind] = await Promise.all([1, 2].map(async () => (await api('sessions/again/events')).body))
      const reader = behind.getReader()
      for (const _ of ['heartbeat', 'first chunk']) await reader.read()
      reader.releaseLock()
      await replace(store, 5, 'new')
      for (const body of [idle, behind]) assert.match(await textOf(body), /^(:\n\n)?event: error\n.*session_not_found/)
    })

    test('a client that names its incarnation carries on only in that session', async () => {
      const store = await open()
      const api = await serve(store)
      const { incarnation, seq } = await replace(store, 1, 'old')
      assert.is((await api.json('sessions/again?brief')).incarnation, incarnation)
      const query = `after=3&incarnation=${incarnation}`
      assert.equal(seqsOf(await take(await api.frames(`sessions/again/events?${query}`), isStop)), upTo(seq, 3))
      assert.is((await api.json(`sessions/again/log?${query}`)).events.length, seq - 3)
      await replace(store, 3, 'new')
      for (const route of ['events?', 'events?wait&', 'log?'])
        await api.refuses(404, 'session_not_found', `sessions/again/${route}${query}`)
    })

    test('a client that reconnects as EventSource does, or with a seq alone, is not given the next session', async () => {
      const store = await open()
      const [api, other] = [await serve(store), await serve(store)]
      await replace(store, 1, 'old')
      const { id, lastEventId } = (await take(await api.frames('sessions/again/events'), isStop))[2]
      const header = { 'last-event-id': lastEventId }
      assert.is((await take(await api.frames('sessions/again/events', header), () => true))[0].data.seq, 4)
      await replace(store, 3, 'new')
      await other.refuses(404, 'session_not_found', 'sessions/again/events', undefined, header)
      await api.refuses(404, 'session_not_found', `sessions/again/events?after=${id}`)
      const [, , fresh] = await take(await api.frames('sessions/again/events'), isStop)
      assert.is(
        (await take(await api.frames(`sessions/again/events?after=${fresh.lastEventId}`), () => true))[0].data.seq,
        4,
      )
    })

    test('a brief stream leaves out large values, and still folds', async () => {
      const store = await open()
      const memory = ['a'.repeat(32_768), 'b'.repeat(32_769), { $clipped: 'forged' }]
      const session = await rigOf(store, (turn) => turn.remember(...memory)).newSession()
      await session.send()
      const { seq } = await eventOf(store, session.id, 'turn.completed')
      const frames = await take(
        await direct(store).frames(`sessions/${session.id}/events?brief`),
        ({ id }) => id === `${seq}`,
      )
      assert.equal(
        fold(
          blankState(session.id),
          frames.map(({ data }) => data),
        ).memory,
        [
          memory[0],
          { $clipped: { seq, path: ['memory', 'add', 1] }, length: 32_769, start: 'b'.repeat(2000) },
          { $clipped: { seq, path: ['memory', 'add', 2] }, length: 21, start: '{"$clipped":"forged"}' },
        ],
      )
    })
  },
  ['sqlite'],
)
