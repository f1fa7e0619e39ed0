import { connect, replay, StepOutcomeUnknownError, StoreError, snapshot, withSeedSnapshot, withSessionId } from 'belay'
import * as assert from 'uvu/assert'
import { gate, never, rejects, until } from '../support/async.js'
import { withClockStopped } from '../support/clock.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventOf, eventsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const KEY = { key: 'k' }
const down = () => new StoreError('store_unavailable', 'The store is down.')

/** Starts session `s` and its turn in a process of their own, and crashes that at the first event that `matches`. */
async function crashAt(store, turn, type, matches, { seed, before, ...options } = {}) {
  const doomed = await simulate(store)
  const session = await rigOf(doomed, turn, options).newSession(
    withSessionId('s'),
    ...(seed ? [withSeedSnapshot(seed)] : []),
  )
  await session.submit('input', KEY)
  const event = await eventOf(store, 's', type, matches)
  await before?.(session)
  doomed.crash()
  return event
}
const resume = async (store, turn, { seed: _seed, before: _before, ...options } = {}) =>
  rigOf(await simulate(store), turn, options).resumeSession('s')
const named = (name) => (event) => event.name === name

eachStore('recovery', (test, { open }) => {
  test('recorded steps replay, one cut off runs again on the files it first saw, and the queue survives', async () => {
    const store = await open()
    const [ran, halfway] = [[], gate()]
    const turn = async (turn, input) => {
      if (input !== 'input') return input
      turn.emit('begun')
      turn.remember(
        await turn.step('first', () => (ran.push('first'), writeTree({ a: 'first' }, turn.root), new Date(5))),
      )
      const failure = await turn
        .step('fails', () => Promise.reject(new RangeError(`${ran.push('fails')}`)))
        .catch((error) => error)
      const seen = await turn.step('tool', ({ attempt, key }) => {
        const files = readTree(turn.root)
        ran.push(key)
        writeTree({ a: `attempt ${attempt}`, [`extra${attempt}`]: '' }, turn.root)
        return attempt === 1 ? (halfway.open(), never()) : files
      })
      return [seen, failure instanceof RangeError && failure.message]
    }
    const options = { placement: 'per-session', dir: scratch(), seed: await snapshot(store, writeTree({ a: 'seed' })) }
    await crashAt(store, turn, 'step.started', named('tool'), {
      ...options,
      before: async (session) => (await halfway, session.submit('queued', { key: 'q' })),
    })

    // On a machine that never had the folder.
    const session = await resume(store, turn, { placement: 'per-session' })
    assert.equal(await session.send('input', KEY), [{ a: 'first' }, '2'])
    assert.is(await session.send('ignored', { key: 'q' }), 'queued')
    assert.equal(ran, ['first', 'fails', ran[2], ran[2]])
    assert.equal(readTree(session.root), { a: 'attempt 2', extra2: '' })
    const { memory, turns } = await replay(store, 's', { turns: true })
    assert.equal([memory, turns[0].emits], [[new Date(5)], 1])
    assert.equal(
      turns[0].steps[2].attempts.map(({ status }) => status),
      ['crashed', 'completed'],
    )
  })

  test('a `once` step that was cut off does not run again, and the loop learns its outcome is unknown', async () => {
    const store = await open()
    const paying = gate()
    let payments = 0
    const turn = (turn) =>
      turn
        .step('pay', () => (payments++, paying.open(), never()), { once: true, retry: 5 })
        .catch((error) => error instanceof StepOutcomeUnknownError)
    await crashAt(store, turn, 'step.started', undefined, { before: () => paying })
    assert.equal([await (await resume(store, turn)).send('input', KEY), payments], [true, 1])
  })

  test('concurrent steps settle in their recorded order, however long the code takes to react', async () => {
    const store = await open()
    const gates = [gate(), gate(), gate()]
    const orders = []
    const turn = async (turn) => {
      const order = []
      await Promise.all(
        gates.map(async (opened, n) => {
          await turn.step(`wait ${n}`, () => (n === 1 && [2, 0, 1].forEach((other) => gates[other].open()), opened))
          for (let tick = 0; tick < n * 20; tick++) await Promise.resolve()
          order.push(n, await turn.step(`then ${n}`, () => Math.random()))
        }),
      )
      orders.push(order)
      return turn.ask('done')
    }
    await crashAt(store, turn, 'ask.opened')
    await (await resume(store, turn)).idle()
    assert.equal([orders.length, orders[0]], [2, orders[1]])
  })

  test('a sleep and a question keep their first deadlines, and the question stays open', async () => {
    const store = await open()
    let nap = 300
    const turn = (turn) => Promise.all([turn.sleep(nap), turn.ask('q', null, { timeout: 1e9 })])
    const { askId, until } = await withClockStopped(() => crashAt(store, turn, 'ask.opened'))
    nap = 1e9
    const session = await resume(store, turn)
    assert.equal(
      session.view.get().context.asks.map((ask) => [ask.askId, ask.until]),
      [[askId, until]],
    )
    await session.answer(askId, 'yes')
    await rejects(session.answer(askId, 'no'), 'ask_not_open')
    assert.equal(await session.send('input', KEY), [undefined, 'yes'])
    const [[started], [ended]] = [
      await eventsOf(store, 's', 'sleep.started'),
      await eventsOf(store, 's', 'sleep.ended'),
    ]
    assert.ok(ended.at >= started.until)
  })

  test('sleeps that all fell due while nobody owned the session end in the order of their deadlines', async () => {
    const store = await open()
    const turn = async (turn) => {
      const order = []
      await Promise.all([400, 200, 300].map((ms, index) => turn.sleep(ms).then(() => order.push(index))))
      return order
    }
    await withClockStopped(() => crashAt(store, turn, 'sleep.started'))
    const sleeps = await eventsOf(store, 's', 'sleep.started')
    await until(() => sleeps.every((sleep) => Date.now() > sleep.until))
    const order = await (await resume(store, turn)).send('input', KEY)
    assert.equal(
      order.map((index) => sleeps[index].until),
      sleeps.map((sleep) => sleep.until).sort((a, b) => a - b),
    )
  })

  test('an answer given while nobody owns the session is there when it is resumed', async () => {
    const store = await open()
    const turn = (turn) => turn.ask('q')
    const { askId } = await crashAt(store, turn, 'ask.opened')
    await connect(store, 's').answer(askId, 'from afar')
    await rejects(connect(store, 's').answer(askId, 'second'), 'ask_not_open')
    assert.is(await (await resume(store, turn)).send('input', KEY), 'from afar')
  })

  test('a step that keeps killing its process fails the turn after five tries, whatever is caught', async () => {
    const store = await open()
    let [attempts, owner, died] = [0, undefined, gate()]
    const turn = (turn, input) =>
      input === 'next'
        ? input
        : turn.step('poison', () => (attempts++, owner.crash(), died.open(), never())).catch(() => 'caught')
    owner = await simulate(store)
    await (await rigOf(owner, turn).newSession(withSessionId('s'))).submit('input', KEY).catch(() => {})
    let session
    for (let crashes = 0; crashes < 5; crashes++) {
      await died
      died = gate()
      session = await rigOf((owner = await simulate(store)), turn).resumeSession('s')
    }
    await rejects(session.send('input', KEY), 'crash_loop')
    assert.is((await eventsOf(store, 's', 'step.failed'))[0].error.kind, 'crash_loop')
    assert.equal([attempts, await session.send('next')], [5, 'next'])
  })

  test('a step that only shares its process with one that keeps killing it is not blamed', async () => {
    const store = await open()
    const started = []
    const finishing = gate()
    const turn = (turn, input) =>
      turn.step(input, ({ attempt }) => (started.push(`${input} ${attempt}`), attempt > 3 ? finishing : never()))
    const ids = ['innocent', 'killer']
    for (const attempt of [1, 2, 3]) {
      const owner = await simulate(store)
      const rig = rigOf(owner, turn)
      for (const id of ids) {
        if (attempt > 1) await rig.resumeSession(id)
        else await (await rig.newSession(withSessionId(id))).submit(id, KEY)
      }
      await until(() => started.length === 2 * attempt)
      owner.crash()
    }
    const rig = rigOf(store, turn)
    const innocent = await rig.resumeSession('innocent')
    await until(() => started.includes('innocent 4'))
    const killer = await rig.resumeSession('killer')
    // A whole turn of another session gives the killer every chance to start.
    await (await rigOf(store, (turn) => turn.sleep(20)).newSession()).send()
    assert.not.ok(started.includes('killer 4'))
    finishing.open('done')
    assert.equal([await innocent.send(null, KEY), await killer.send(null, KEY)], ['done', 'done'])
  })

  test('what is told while nobody runs a session comes after the sleeps that were due when it was sent', async () => {
    const store = await open()
    const race = async (turn) => [
      await Promise.race([turn.ask('early'), turn.sleep(300).then(() => 'expired')]),
      await turn.ask('late', null, { fresh: true }),
    ]
    const { until: deadline } = await withClockStopped(() => crashAt(store, race, 'sleep.started'))
    await until(() => Date.now() > deadline)
    for (const name of ['early', 'late']) await connect(store, 's').tell(name, 'told')
    assert.equal(await (await resume(store, race)).send('input', KEY), ['expired', 'told'])
  })

  test('a question whose deadline passed while nobody ran its session takes no answer', async () => {
    const store = await open()
    const turn = (turn) => turn.ask('q', null, { timeout: 30 }).catch(({ kind }) => kind)
    const { askId, until: deadline } = await withClockStopped(() => crashAt(store, turn, 'ask.opened'))
    await until(() => Date.now() > deadline)
    await rejects(connect(store, 's').answer(askId, 'late'), 'ask_not_open')
    assert.is(await (await resume(store, turn)).send('input', KEY), 'ask_timeout')
  })

  const oldCode = async (turn, input) =>
    input === 'next' ? input : [turn.version, await turn.step('plan', () => 'planned'), await turn.ask('go')]
  const changes = {
    'asks for step "think"': async (turn) => turn.step('think', () => assert.unreachable()),
    'asks for a sleep': async (turn) => turn.sleep(1),
    returns: async () => 'early',
    'throws "bug"': () => Promise.reject(new Error('bug')),
  }
  for (const [difference, newCode] of Object.entries(changes)) {
    test(`new code that ${difference} stops with both sides shown, and the old code carries on`, async () => {
      const store = await open()
      await crashAt(store, oldCode, 'ask.opened', undefined, { version: 1 })
      const session = await resume(store, newCode)
      const { message } = await rejects(session.send('input', KEY), 'replay_mismatch')
      assert.ok(message.includes('journal has step "plan"') && message.includes(`code ${difference}`), message)
      await session.closed
      assert.is((await replay(store, 's')).error.kind, 'replay_mismatch')
      const again = await resume(store, oldCode, { version: 2 })
      await again.tell('go', 'now')
      assert.equal(await again.send('input', KEY), [1, 'planned', 'now'])
    })
  }

  test('a turn whose code no longer replays can be interrupted, at once or after it has stopped', async () => {
    for (const isLate of [false, true]) {
      const store = await open()
      await store.logs.remove('s')
      const newCode = (turn, input) => (input === 'next' ? input : turn.step('think', () => assert.unreachable()))
      await crashAt(store, oldCode, 'ask.opened')
      let session = await resume(store, newCode)
      if (isLate) await session.closed
      await session.interrupt()
      if (isLate) session = await resume(store, newCode)
      await rejects(session.send('input', KEY), 'interrupted')
      assert.equal([await session.send('next'), (await eventsOf(store, 's', 'ask.closed')).length], ['next', 1])
      await session.shutdown()
    }
  })

  test('each batch is stored once, whether its append fails or its acknowledgement is lost', async () => {
    const real = await open()
    let calls = 0
    async function intercept(call, proceed) {
      if (call !== 'logs.append') return proceed()
      if (++calls % 3 === 1) throw down()
      const result = await proceed()
      if (calls % 3 === 2) throw down()
      return result
    }
    let runs = 0
    const session = await rigOf(await simulate(real, { intercept }), async (turn) => [
      await turn.step('a', () => ++runs),
      await turn.step('b', () => ++runs),
    ]).newSession()
    assert.equal(await session.send(), [1, 2])
    assert.equal(
      (await eventsOf(real, session.id)).slice(3).map(({ type }) => type),
      [
        'turn.submitted',
        'turn.started',
        'step.started',
        'step.completed',
        'step.started',
        'step.completed',
        'turn.completed',
      ],
    )
  })

  test('a turn waits out a store that is down or full, files and all', async () => {
    const real = await open()
    let failures = 0
    const intercept = (call, proceed) =>
      failures > 0 && call.match(/put|append/)
        ? Promise.reject(failures-- % 2 ? down() : new StoreError('store_full', 'Full.'))
        : proceed()
    const session = await rigOf(
      await simulate(real, { intercept }),
      (turn) => turn.step('s', ({ attempt }) => ((failures = 5), writeTree({ a: 'a' }, turn.root), attempt)),
      { placement: 'per-session' },
    ).newSession()
    assert.is(await session.send(), 1)
    assert.is((await replay(real, session.id)).ref, await snapshot(real, writeTree({ a: 'a' })))
  })

  test('an outage that outlasts patience suspends the session, and its journal catches up afterwards', async () => {
    const real = await open()
    let isDown = false
    const store = await simulate(real, {
      patience: 20,
      intercept: (_, proceed) => (isDown ? Promise.reject(down()) : proceed()),
    })
    let runs = 0
    const rig = rigOf(store, (turn) => turn.step('s', () => ((isDown = true), ++runs)))
    const session = await rig.newSession()
    assert.is((await rejects(session.send('input', KEY), 'session_suspended')).cause.kind, 'store_unavailable')
    await session.closed
    isDown = false
    await eventOf(real, session.id, 'session.entered', ({ state }) => state === 'stopped')
    assert.is(await (await rigOf(real, never).resumeSession(session.id)).send('input', KEY), 1)
  })
})
