import { connect, createSupervisor, replay, StepError } from 'belay'
import * as assert from 'uvu/assert'
import { gate, never, rejects } from '../support/async.js'
import { eventOf, eventsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

eachStore('turns', (test, { open }) => {
  test('a start is one append, and a turn of three steps is four', async () => {
    let appends = 0
    const intercept = (call, proceed) => ((appends += call === 'logs.append'), proceed())
    const store = await simulate(await open(), { intercept })
    const session = await rigOf(store, async (turn, sum) => {
      for (const name of ['a', 'b', 'c']) sum += await turn.step(name, () => 1)
      return sum
    }).newSession()
    assert.is(appends, 1)
    assert.is(await session.send(10), 13)
    assert.is(appends, 5)
    assert.equal(session.view.get().context, await replay(store, session.id))
  })

  test('no step starts, and no caller or view is told, before what led there is durable', async () => {
    const [store, reader] = [await open(), await open()]
    const session = await rigOf(store, async (turn) => {
      await turn.step('first', () => 1)
      return turn.step('second', async () => (await eventsOf(reader, turn.sessionId)).slice(-2).map(({ type }) => type))
    }).newSession()
    const checks = []
    const subscription = session.view.subscribe(({ context }) =>
      checks.push(reader.logs.last(session.id).then((last) => last >= context.seq)),
    )
    assert.equal(await session.send(), ['step.completed', 'step.started'])
    assert.is((await eventsOf(reader, session.id)).at(-1).type, 'turn.completed')
    subscription.unsubscribe()
    assert.equal(await Promise.all(checks), [true, true, true])
  })

  test('turns run one at a time, in order, and one that fails does not stop the next', async () => {
    const order = []
    const session = await rigOf(await open(), async (turn, n) => {
      order.push(`begin ${n}`)
      await turn.step('work', () => order.push(`end ${n}`))
      if (n === 2) throw Object.assign(new TypeError('two'), { code: 'E2' })
      return n
    }).newSession()
    const [one, two, three] = [session.send(1, { key: 'k' }), session.submit(2), session.send(3)]
    assert.equal([await one, await three], [1, 3])
    assert.equal(order, ['begin 1', 'end 1', 'begin 2', 'end 2', 'begin 3', 'end 3'])
    const { cause } = await rejects((await two).result, 'turn_failed')
    assert.equal([cause instanceof TypeError, cause.message, cause.code], [true, 'two', 'E2'])
  })

  test('the same key runs nothing again: at once, after a resume, and long after', async () => {
    const store = await open()
    let runs = 0
    const rig = rigOf(store, (turn, input) => turn.step('count', () => `${input} ${++runs}`))
    const session = await rig.newSession()
    const both = [session.send('first', { key: 'é k' }), session.send('other', { key: 'é k' })]
    assert.equal(await Promise.all(both), ['first 1', 'first 1'])
    await Promise.all(Array.from({ length: 300 }, (_, n) => session.send('filler', { key: `${n}` })))
    await session.shutdown()
    const resumed = await rig.resumeSession(session.id)
    const again = async () => [
      await resumed.send('x', { key: 'é k' }),
      await connect(store, session.id).send('x', { key: '299' }),
    ]
    assert.equal(await again(), ['first 1', 'filler 301'])
    await resumed.shutdown()
    for await (const { name } of store.records.list(`cache/${session.id}/`)) await store.records.remove(name)
    assert.is(await (await rig.resumeSession(session.id)).send('x', { key: '7' }), 'filler 9')
    assert.is(runs, 301)
  })

  test('sending a key again at any moment of its turn gets the output', async () => {
    const rig = rigOf(await open(), (turn) => turn.step('s', () => 'done'))
    // Another session's commit shares a tick with this one's, so its caller runs while this turn is ending.
    for (let hops = 0; hops < 30; hops++) {
      const [other, session] = await Promise.all([rig.newSession(), rig.newSession()])
      const [first] = [other.send(), session.send(null, { key: 'k' })]
      await first
      for (let hop = 0; hop < hops; hop++) await Promise.resolve()
      assert.is(await session.send(null, { key: 'k' }), 'done')
    }
  })

  test('memory shows changes at once, journals only them, and keeps them when the turn fails', async () => {
    const store = await open()
    const session = await rigOf(store, (turn, input) => {
      if (input === 'forget') turn.forget()
      turn.remember({ input })
      assert.throws(() => (turn.memory[0].input = 'changed in place'))
      if (input === 'fail') throw new Error('failed')
      return turn.memory.map((item) => item.input)
    }).newSession()
    await session.send('a')
    await rejects(session.send('fail'), 'turn_failed')
    assert.equal(await session.send('b'), ['a', 'fail', 'b'])
    assert.equal((await eventsOf(store, session.id)).at(-1).memory, { keep: 2, add: [{ input: 'b' }] })
    assert.equal(await session.send('forget'), ['forget'])
    assert.equal((await replay(store, session.id)).memory, [{ input: 'forget' }])
  })

  test('a change in place to what cannot be frozen reaches neither the journal nor a later turn', async () => {
    const item = () => ({ map: new Map([[1, [2]]]), list: [new Date(0), Buffer.of(1)] })
    const session = await rigOf(await open(), (turn) => {
      if (turn.memory.length === 0) turn.remember(item())
      const [seen] = turn.memory
      assert.equal(seen, item())
      seen.map.get(1).push(3)
      seen.list[0].setTime(1)
      seen.list[1].fill(0)
    }).newSession()
    for (let turns = 0; turns < 3; turns++) await session.send()
    assert.equal(session.view.get().context.memory, [item()])
  })

  test('a value that cannot be stored is refused at once, by path', async () => {
    const session = await rigOf(await open(), async (turn, input) => {
      if (input === 'output') return { list: [new (class Client {})()] }
      return turn.step('s', () => ({ a: [1, { b() {} }] }), { retry: 3 }).catch(({ kind, message }) => [kind, message])
    }).newSession()
    const [kind, message] = await session.send()
    assert.is(kind, 'unstorable_value')
    assert.match(message, 'value.a[1].b is a function')
    assert.match(
      (await rejects(session.send('output'), 'turn_failed')).message,
      'value.list[0] is an instance of Client',
    )
    await rejects(session.send(Symbol()), 'unstorable_value')
  })

  test('changing a value after it was returned does not change the record', async () => {
    const store = await open()
    const session = await rigOf(store, async (turn) => void (await turn.step('s', () => ({ n: 1 }))).n++).newSession()
    await session.send()
    assert.equal((await eventsOf(store, session.id, 'step.completed'))[0].value, { n: 1 })
  })

  test('an AggregateError comes back with its errors', async () => {
    const failures = () => [new RangeError('a'), new Error('b')].map((error) => Promise.reject(error))
    const turn = (turn) =>
      turn
        .step('any', () => Promise.any(failures()))
        .catch((error) => [error instanceof AggregateError, error.errors.map(String)])
    assert.equal(await (await rigOf(await open(), turn).newSession()).send(), [true, ['RangeError: a', 'Error: b']])
  })

  test('keys that differ only in a lone surrogate are two keys', async () => {
    const session = await rigOf(await open(), (_, input) => input).newSession()
    assert.equal([await session.send(1, { key: '\ud800' }), await session.send(2, { key: '\ud801' })], [1, 2])
  })

  test('a turn cannot wait for its own session, by any handle, and can submit to it', async () => {
    const store = await open()
    const kindOf = (call) => call().catch(({ kind }) => kind)
    const rig = rigOf(store, async (turn, input) => {
      if (input === 'next') return input
      const sends = [session, connect(store, session.id), supervisor.get(session.id)].map((to) => () => to.send())
      const calls = [...sends, () => session.idle()]
      const refusals = []
      for (const call of calls) refusals.push(await kindOf(call), await turn.step('call', () => kindOf(call)))
      await turn.step('submit', async () => void (await session.submit('next', { key: 'next' })))
      return refusals
    })
    const [session, supervisor] = [await rig.newSession(), await createSupervisor(rig)]
    assert.equal(await session.send(), Array(8).fill('inside_step'))
    assert.is(await session.send('next', { key: 'next' }), 'next')
  })

  test('sessions that have been idle while hundreds of others had turns still take theirs, and shut down', async () => {
    const rig = rigOf(await open(), (turn, input) => (turn.remember(input), [...turn.memory]))
    const sessions = await Promise.all(Array.from({ length: 300 }, () => rig.newSession()))
    await Promise.all(sessions.map((session) => session.send(1)))
    assert.equal(await Promise.all(sessions.map((session) => session.send(2))), Array(300).fill([1, 2]))
    await Promise.all(sessions.map((session) => session.shutdown()))
  })

  test('what replay would miss is refused inside a step', async () => {
    const session = await rigOf(await open(), (turn) => {
      const calls = [
        () => turn.step('inner', () => 1),
        () => turn.sleep(1),
        () => turn.exec('true'),
        () => turn.remember(1),
        () => session.send(),
      ]
      return Promise.all(calls.map((call) => turn.step('outer', call).catch(({ kind }) => kind)))
    }).newSession()
    assert.equal(await session.send(), Array(5).fill('inside_step'))
  })

  test('a subscriber to the view can send while a step emits, and cannot change the memory', async () => {
    const sent = []
    const seen = gate()
    const session = await rigOf(await open(), (turn, isFirst) => {
      if (!isFirst) return turn.memory
      turn.remember(1, 2)
      return turn.step('talk', () => {
        session.view.subscribe(() => {
          if (sent.length === 0) sent.push(session.send(false).catch(({ kind }) => kind))
          seen.open()
        })
        turn.emit('token', 'a')
        return seen
      })
    }).newSession()
    await session.send(true)
    assert.equal(await Promise.all(sent), [[1, 2]])
    assert.throws(() => session.view.get().context.memory.pop())
    assert.equal(await session.send(false), [1, 2])
  })

  test('a step is retried with one key and rising attempts, until `when` says no or attempts run out', async () => {
    const seen = []
    const session = await rigOf(await open(), (turn, retry) =>
      turn.step(
        'flaky',
        ({ attempt, key }) => {
          seen.push([attempt, key])
          if (attempt < 3) throw new Error(`attempt ${attempt}`)
          return attempt
        },
        { retry: retry === 'picky' ? { attempts: 9, when: () => false } : { attempts: retry, delay: 1 } },
      ),
    ).newSession()
    assert.is(await session.send(3), 3)
    assert.equal(
      seen,
      [1, 2, 3].map((attempt) => [attempt, seen[0][1]]),
    )
    assert.match((await rejects(session.send(2), 'turn_failed')).message, 'attempt 2')
    assert.match((await rejects(session.send('picky'), 'turn_failed')).message, 'attempt 1')
    assert.is(new Set(seen.map(([, key]) => key)).size, 3)
  })

  test('a step that takes too long is told to stop, and fails with a timeout', async () => {
    let signal
    const session = await rigOf(await open(), (turn) =>
      turn
        .step('slow', (step) => ((signal = step.signal), never()), { timeout: 5 })
        .catch((error) => error instanceof StepError && error.kind),
    ).newSession()
    assert.is(await session.send(), 'step_timeout')
    assert.ok(signal.aborted)
  })

  test('steps left behind when a turn returns are given an outcome', async () => {
    const store = await open()
    const session = await rigOf(store, (turn) =>
      Promise.race([turn.step('slow', never), turn.sleep(1e9), turn.ask('q'), turn.step('fast', () => 'fast')]),
    ).newSession()
    assert.is(await session.send(), 'fast')
    const [{ steps }] = (await replay(store, session.id, { turns: true })).turns
    assert.equal(
      steps.map(({ name, error }) => [name, error?.kind]),
      [
        ['slow', 'cancelled'],
        ['sleep', 'cancelled'],
        ['q', 'cancelled'],
        ['fast', undefined],
      ],
    )
  })

  test('emits carry their step and attempt, in order', async () => {
    const store = await open()
    const session = await rigOf(store, async (turn) => {
      turn.emit('outside', 0)
      const emitting = (name) =>
        turn.step(
          name,
          async ({ attempt }) => {
            await new Promise(setImmediate)
            turn.emit(name, attempt)
            if (attempt === 1 && name === 'b') throw new Error('again')
          },
          { retry: { attempts: 2, delay: 0 } },
        )
      await Promise.all([emitting('a'), emitting('b')])
    }).newSession()
    await session.send()
    assert.equal(
      (await eventsOf(store, session.id, 'turn.emitted')).map(({ name, data, stepId, attempt }) => [
        name,
        data,
        stepId,
        attempt,
      ]),
      [
        ['outside', 0, undefined, undefined],
        ['a', 1, 1, 1],
        ['b', 1, 2, 1],
        ['b', 2, 2, 2],
      ],
    )
  })

  test('of many answers from several processes exactly one is accepted, and the turn gets that one', async () => {
    const store = await open()
    const session = await rigOf(store, (turn) => turn.ask('approve', { amount: 5 })).newSession()
    const { result } = await session.submit()
    const { askId, data } = await eventOf(store, session.id, 'ask.opened')
    assert.equal(data, { amount: 5 })
    const handles = [connect(await open(), session.id), session, connect(await open(), session.id), session]
    const answers = await Promise.allSettled(handles.map((handle, n) => handle.answer(askId, n)))
    assert.equal(
      answers.flatMap(({ reason }) => reason?.kind ?? []),
      Array(3).fill('ask_not_open'),
    )
    assert.is(
      await result,
      answers.findIndex(({ reason }) => !reason),
    )
    await rejects(session.answer(askId, 'late'), 'ask_not_open')
  })

  test('a question times out, and what a turn is told waits for its question', async () => {
    const [asking, store] = [gate(), await open()]
    const session = await rigOf(store, async (turn) => {
      await turn.step('wait', () => asking)
      return [
        await turn.ask('event'),
        await turn.ask('event'),
        await turn.ask('event', null, { timeout: 5 }).catch(({ kind }) => kind),
      ]
    }).newSession()
    await rejects(session.tell('event', 0), 'turn_not_open')
    const { result } = await session.submit()
    for (const [value, key] of [[1, 'one'], ['again', 'one'], [2]]) await session.tell('event', value, { key })
    asking.open()
    assert.equal(await result, [1, 2, 'ask_timeout'])
  })

  test('a fresh question is not answered by what the turn was told before it', async () => {
    const session = await rigOf(await open(), async (turn) => {
      await turn.ask('go')
      return [await turn.ask('approve', null, { fresh: true }), await turn.ask('other')]
    }).newSession()
    const { result } = await session.submit()
    for (const name of ['approve', 'other', 'go']) await session.tell(name, 'early')
    await session.idle()
    await session.tell('approve', 'in time')
    assert.equal(await result, ['in time', 'early'])
  })

  test('an interrupt closes the turn and its questions, keeps its memory, and spares the next turn', async () => {
    const store = await open()
    const session = await rigOf(store, async (turn, input) => {
      if (input !== 'hang') return input
      turn.remember('before')
      try {
        await Promise.all([turn.step('slow', never), turn.ask('q')])
      } finally {
        turn.remember(turn.signal.aborted)
      }
    }).newSession()
    const [hanging, queued, next] = [
      await session.submit('hang'),
      await session.submit('queued'),
      await session.submit('next'),
    ]
    await session.interrupt(queued.turnId)
    await session.interrupt()
    await session.interrupt(hanging.turnId)
    for (const { result } of [hanging, queued]) await rejects(result, 'interrupted')
    assert.is(await next.result, 'next')
    const { asks, memory } = await replay(store, session.id)
    assert.equal([asks, memory], [[], ['before', true]])
  })

  test('an interrupt ends a turn whose code retries for ever', async () => {
    const session = await rigOf(await open(), async (turn) => {
      for (;;) await turn.sleep(1e9).catch(() => {})
    }).newSession()
    const { result } = await session.submit()
    await session.interrupt()
    await rejects(result, 'interrupted')
  })

  test('a shutdown lets the running step finish, starts no other, and leaves the turn to the next owner', async () => {
    const [running, finish, ran] = [gate(), gate(), []]
    const rig = rigOf(await open(), async (turn) => {
      await turn.step('one', () => (ran.push('one'), running.open(), finish))
      return turn.step('two', () => ran.push('two'))
    })
    const session = await rig.newSession()
    const { result } = await session.submit(null, { key: 'k' })
    await running
    const shutdown = session.shutdown()
    finish.open()
    await shutdown
    await rejects(result, 'session_closed')
    assert.equal(ran, ['one'])
    assert.is(await (await rig.resumeSession(session.id)).send(null, { key: 'k' }), 2)
  })

  test('a step that outlasts the grace is cut off, and that never counts as a crash', async () => {
    let running = gate()
    const rig = rigOf(await open(), (turn) =>
      turn.step('slow', ({ attempt }) => (attempt > 7 ? attempt : (running.open(), never()))),
    )
    let session = await rig.newSession()
    await session.submit(null, { key: 'k' })
    for (let cut = 0; cut < 7; cut++) {
      await running
      running = gate()
      await session.shutdown({ grace: cut % 2 })
      session = await rig.resumeSession(session.id)
    }
    assert.is(await session.send(null, { key: 'k' }), 8)
  })

  test('a step can return 50 MB, and the value is replayed', async () => {
    const large = Buffer.alloc(50e6)
    for (let at = 0; at < large.length; at += 4) large.writeUInt32LE(Math.imul(at, 2654435761) >>> 0, at)
    const store = await open()
    let runs = 0
    const rig = rigOf(store, async (turn) => {
      const value = await turn.step('large', () => (runs++, large))
      await turn.ask('go')
      return value.equals(large)
    })
    const session = await rig.newSession()
    await session.submit(null, { key: 'k' })
    await session.idle()
    await session.shutdown()
    const resumed = await rig.resumeSession(session.id)
    await resumed.tell('go', true)
    assert.equal([await resumed.send(null, { key: 'k' }), runs], [true, 1])
  })

  test('a long conversation stores the same for each turn, and resumes by reading only its tail', async () => {
    const real = await open()
    let written = 0
    const intercept = (call, proceed, [, given]) => {
      if (call.endsWith('.put') || call === 'logs.append') written += (given.bytes ?? given).length
      return proceed()
    }
    const store = await simulate(real, { intercept })
    const rig = rigOf(store, (turn, input) => void turn.remember(input))
    const session = await rig.newSession()
    const converse = async (turns) => {
      for (let n = 0; n < turns; n += 10)
        await Promise.all(Array.from({ length: 10 }, () => session.send(crypto.randomUUID())))
      return written
    }
    const [short, long] = [await converse(500), await converse(4500)]
    assert.ok(long / 5000 < (short / 500) * 1.5, `${short} bytes for 500 turns, ${long} for 5,000`)
    await session.shutdown()

    const { read } = store.logs
    const starts = []
    store.logs.read = (id, after) => (starts.push(after), read(id, after))
    const resumed = await rig.resumeSession(session.id)
    assert.is(resumed.view.get().context.memory.length, 5000)
    assert.ok(Math.min(...starts) > 12_000, `read from ${Math.min(...starts)}`)
  })

  test('queues and open steps are bounded', async () => {
    const session = await rigOf(await open(), async (turn, count) => {
      const steps = Array.from({ length: count }, () => turn.ask('q'))
      return count === 1 ? steps[0] : steps.at(-1).catch(({ kind }) => kind)
    }).newSession()
    assert.is(await session.send(10_001), 'limit_exceeded')
    await Promise.all(Array.from({ length: 10_001 }, () => session.submit(1)))
    await rejects(session.submit(1), 'overloaded')
  })
})
