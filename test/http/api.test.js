import { execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { createSupervisor, snapshot, withLabels, withSeedSnapshot, withSessionId } from 'belay'
import * as assert from 'uvu/assert'
import { gate } from '../support/async.js'
import { readTree, writeTree } from '../support/files.js'
import { eventOf, eventsOf, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { serve, take } from './support.js'

const echo = (_, input) => input
const write = (turn, files) => turn.step('write', () => void writeTree(files, turn.root))

eachStore('the HTTP API', (test, { open }) => {
  test('spawns a session, and runs a keyed input once', async () => {
    const store = await open()
    let runs = 0
    const rig = rigOf(store, (turn, input) => turn.step('count', () => `${input} ${++runs}`))
    const api = await serve(store, { supervisor: await createSupervisor(rig) })
    assert.is((await api('sessions', { id: 'one', labels: { team: 'web' } })).status, 201)
    await api.refuses(409, 'session_exists', 'sessions', { id: 'one' })
    const first = await api.json('sessions/one/send', { input: 'run', key: 'k' })
    assert.is(first.output, 'run 1')
    assert.equal(await api.json('sessions/one/send', { input: 'run', key: 'k' }), first)
    const { state, labels, turnsEnded, crashed } = await api.json('sessions/one')
    assert.equal([state, labels, turnsEnded, crashed], ['live', { team: 'web' }, 1, false])
  })

  test('without a supervisor, takes a session and its input for a worker that starts later', async () => {
    const store = await open()
    const api = await serve(store)
    await api.refuses(400, 'invalid_argument', 'sessions', {})
    assert.is((await api('sessions', { id: 'later', loop: 'test' })).status, 202)
    const { turnId } = await api.json('sessions/later/submit', { input: 'hello' })
    await api.refuses(404, 'session_not_found', 'sessions/later/events')
    const frames = await api.frames('sessions/later/events?wait')
    await createSupervisor(rigOf(await open(), echo))
    const seen = await take(frames, ({ data }) => data.type === 'turn.completed')
    assert.equal([seen[0].id, seen.at(-1).data.turnId, seen.at(-1).data.output], ['1', turnId, 'hello'])
  })

  test('answers, tells and interrupts a session of another process', async () => {
    const store = await open()
    const api = await serve(store)
    const rig = rigOf(await open(), async (turn) => [await turn.ask('first'), await turn.ask('second')])
    const { id } = await rig.newSession()
    const sent = api.json(`sessions/${id}/send`, {})
    const { askId, seq } = await eventOf(store, id, 'ask.opened')
    await api.json(`sessions/${id}/answer`, { askId, value: { ok: true } })
    await api.refuses(409, 'ask_not_open', `sessions/${id}/answer`, { askId, value: false })
    await api.json(`sessions/${id}/tell`, { name: 'second', value: 2 })
    assert.equal((await sent).output, [{ ok: true }, 2])

    const interrupted = api.refuses(422, 'interrupted', `sessions/${id}/send`, {})
    await eventOf(store, id, 'ask.opened', (event) => event.name === 'first' && event.seq > seq)
    await api.json(`sessions/${id}/interrupt`, '')
    await interrupted
  })

  test('pages and filters the list, which holds no values', async () => {
    const store = await open()
    const rig = rigOf(store, (turn, input) => turn.remember(input))
    for (const n of [1, 2, 3, 4]) {
      const session = await rig.newSession(withSessionId(`s${n}`), withLabels({ odd: `=${n % 2}` }))
      await session.send('a long memory')
    }
    const api = await serve(store)
    const idsOf = ({ sessions }) => sessions.map(({ id }) => id)
    const first = await api.json('sessions?limit=2')
    const second = await api.json(`sessions?limit=2&after=${first.next}`)
    assert.equal([...idsOf(first), ...idsOf(second)].sort(), ['s1', 's2', 's3', 's4'])
    assert.is(second.next, undefined)
    assert.not.match(JSON.stringify(first), 'a long memory')
    assert.equal(idsOf(await api.json('sessions?label=odd==1&state=live')).sort(), ['s1', 's3'])
    await api.json('sessions?limit=1000')
    for (const query of ['limit=1001', 'limit=0', 'limit=x', 'label=odd', 'after=nonsense', 'state=alive', 'stat=live'])
      await api.refuses(400, 'invalid_argument', `sessions?${query}`)
  })
})

eachStore(
  'the HTTP API',
  (test, { open }) => {
    test('replays to any event, and pages the log', async () => {
      const store = await open()
      const session = await rigOf(store, (turn, input) => turn.remember(input)).newSession()
      await session.send('one')
      const { seq } = await eventOf(store, session.id, 'turn.completed')
      await session.send(2n)
      const api = await serve(store)
      const past = await api.json(`sessions/${session.id}/replay?to=${seq}&turns`)
      assert.equal([past.memory, past.turns.length], [['one'], 1])
      assert.equal((await api.json(`sessions/${session.id}/replay`)).memory, ['one', '2'])
      await api.refuses(404, 'seq_not_found', `sessions/${session.id}/replay?to=999`)

      const seqs = []
      for (let page = { next: 0 }; page.next !== undefined; seqs.push(...page.events.map(({ seq }) => seq)))
        page = await api.json(`sessions/${session.id}/log?limit=2&after=${page.next}`)
      assert.equal(
        seqs,
        (await eventsOf(store, session.id)).map(({ seq }) => seq),
      )
    })

    test('a page of the log ends early once it is large', async () => {
      const store = await open()
      const session = await rigOf(store, () => {}).newSession()
      for (const letter of 'abc') await session.send(letter.repeat(3 << 20))
      const { events, next } = await (await serve(store)).json(`sessions/${session.id}/log`)
      assert.equal([events.at(-1).input[0], next], ['b', events.at(-1).seq])
    })

    test('reads trees, files, diffs and blame at any moment', async () => {
      const store = await open()
      const before = { 'src/a.txt': 'one\ntwo\n', '.gitignore': 'out\n' }
      const seed = await snapshot(store, writeTree(before))
      const rig = rigOf(store, write, { placement: 'per-session' })
      const session = await rig.newSession(withSessionId('s'), withSeedSnapshot(seed))
      await session.send({ 'src/a.txt': 'one\n2\n', 'é #?%+.txt': 'odd\n', out: 'built\n' })
      const api = await serve(store)
      const text = async (path) => (await api(path)).text()

      assert.equal(
        [await text('file?at=s@1&path=src/a.txt'), await text('file?at=s&path=src/a.txt')],
        ['one\ntwo\n', 'one\n2\n'],
      )
      assert.is(await text(`file?at=s&path=${encodeURIComponent('é #?%+.txt')}`), 'odd\n')
      const { entries, next } = await api.json('tree?at=s&limit=3')
      assert.equal([entries.map(({ name }) => name), next], [['.gitignore', 'out', 'src'], 3])
      assert.is((await api.json(`tree?at=${entries[2].id}`)).entries[0].name, 'a.txt')
      assert.equal((await api.json(`diff?from=${seed}&to=s`)).changes, [
        { path: 'src/a.txt', change: 'modified' },
        { path: 'é #?%+.txt', change: 'added' },
      ])
      const copy = writeTree(before)
      execFileSync('git', ['apply'], { cwd: copy, input: await text('patch?from=s@1&to=s&all') })
      assert.equal(readTree(copy), readTree(session.root))
      assert.is(await text('patch?from=s&to=s'), '')
      const { ranges } = await api.json('sessions/s/blame?path=src/a.txt')
      assert.equal(
        ranges.map(({ line, lines, step, cause }) => [line, lines, step ?? cause]),
        [
          [1, ['one'], 'seed'],
          [2, ['2'], 'write'],
        ],
      )

      await api.refuses(404, 'file_not_found', 'file?at=s@1&path=out')
      await api.refuses(404, 'snapshot_not_found', `patch?from=${'0'.repeat(64)}&to=s`)
      for (const path of ['../x', '/x', '"', '']) await api.refuses(400, 'invalid_argument', `file?at=s&path=${path}`)
    })

    test('gives a link as its target, and an odd name by its quoted form', async () => {
      const store = await open()
      const outside = join(writeTree({ private: 'not for the API' }), 'private')
      const dir = writeTree({ '"quoted': 'found' })
      fs.symlinkSync(outside, join(dir, 'link'))
      const ref = await snapshot(store, dir)
      const api = await serve(store)
      assert.is(await (await api(`file?at=${ref}&path=link`)).text(), outside)
      assert.is(await (await api(`file?at=${ref}&path=${encodeURIComponent('"\\"quoted"')}`)).text(), 'found')
    })

    test('refuses a faulty request, and runs nothing for it', async () => {
      const store = await open()
      const supervisor = await createSupervisor(rigOf(store, echo))
      const { id } = await supervisor.spawn()
      const api = await serve(store, { supervisor })
      for (const body of [
        '{',
        '[]',
        'null',
        '"text"',
        { inptu: 1 },
        { key: 1 },
        { key: '' },
        '{"input":12345678901234567891}',
      ])
        await api.refuses(400, 'invalid_argument', `sessions/${id}/send`, body)
      const nested = `{"input":${'['.repeat(100_000)}${']'.repeat(100_000)}}`
      await api.refuses(400, 'limit_exceeded', `sessions/${id}/send`, nested)
      await api.refuses(400, 'invalid_argument', `sessions/${id}/answer`, { value: 1 })
      for (const path of ['sessions?id=x', `sessions/${id}/send?key=k`, `sessions/${id}/interrupt?turnId=t`])
        await api.refuses(400, 'invalid_argument', path, {})
      for (const path of ['store?x', 'sessions?state=live&state=failed', `sessions/${id}/replay?to=1&to=2`])
        await api.refuses(400, 'invalid_argument', path)
      await api.json('sessions?label=a=1&label=b=2')
      await api.refuses(400, 'invalid_option', 'sessions', { labels: { n: 1 } })
      await api.refuses(400, 'invalid_seed', 'sessions', { seed: 'x' })
      await api.refuses(400, 'invalid_session_id', 'sessions/a.b')
      await api.refuses(400, 'invalid_session_id', 'sessions/a.b/events?wait')
      await api.refuses(404, 'session_not_found', 'sessions/nobody')
      await api.refuses(404, 'session_not_found', 'sessions/nobody/send', {})
      await api.refuses(409, 'no_workspace', `tree?at=${id}`)
      await api.refuses(404, 'route_not_found', 'nothing')
      assert.equal(await eventsOf(store, id, 'turn.submitted'), [])
      const saved = '\ufeff{\r\n  "input": "é"\r\n}\r\n'
      assert.is((await api.json(`sessions/${id}/send`, saved)).output, 'é')
    })

    test("a failed turn gives the loop's message", async () => {
      const store = await open()
      const { id } = await rigOf(store, () => Promise.reject(new Error('no luck'))).newSession()
      const error = await (await serve(store)).refuses(422, 'turn_failed', `sessions/${id}/send`, {})
      assert.match(error.message, 'no luck')
    })

    test('a turn goes on when its client leaves, or the handler closes', async () => {
      const store = await open()
      const finish = gate()
      const { id } = await rigOf(store, (turn, input) => turn.step('wait', () => finish.then(() => input))).newSession()
      const api = await serve(store)
      const leaving = new AbortController()
      const headers = { authorization: 'Bearer token-for-tests' }
      const left = fetch(`${api.url}api/sessions/${id}/send`, {
        method: 'POST',
        body: '{"input":1}',
        headers,
        signal: leaving.signal,
      })
      await eventOf(store, id, 'step.started')
      leaving.abort()
      await left.catch(() => {})
      const waiting = api.refuses(503, 'server_closed', `sessions/${id}/send`, { input: 2 })
      await eventOf(store, id, 'turn.submitted', ({ input }) => input === 2)
      api.handler.close()
      await waiting
      finish.open()
      await eventOf(store, id, 'turn.completed', ({ output }) => output === 2)
      assert.is((await eventsOf(store, id, 'turn.completed')).length, 2)
    })
  },
  ['sqlite'],
)
