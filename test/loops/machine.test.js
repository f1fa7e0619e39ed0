import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect, createRig, createSupervisor, readEvents, readFile, replay } from 'belay'
import { asStep, currentStep, machineLoop, transitionsIn } from 'belay/xstate'
import * as assert from 'uvu/assert'
import {
  assign,
  cancel,
  createActor,
  createMachine,
  emit,
  enqueueActions,
  fromCallback,
  fromEventObservable,
  fromObservable,
  fromPromise,
  fromTransition,
  raise,
  sendParent,
  sendTo,
  setup,
  spawnChild,
  toPromise,
} from 'xstate'
import { collect, gate, never, rejects, until } from '../support/async.js'
import { HOUR, withClockSetBy } from '../support/clock.js'
import { eventOf, eventsOf, recordsOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { KEY, own } from './support.js'

const note = (what) =>
  assign({ log: (args) => [...args.context.log, typeof what === 'function' ? what(args.event) : what] })
const noteOutput = note(({ output }) => output)

/** A machine that goes through these states, ends in `end`, and gives what it noted. */
const machineOf = (states, more = {}, actors = {}) =>
  setup({ actors }).createMachine({
    id: 'm',
    context: { log: [] },
    initial: Object.keys(states)[0],
    states: { ...states, end: { type: 'final' } },
    output: ({ context }) => context.log,
    ...more,
  })

eachStore(
  'machines',
  (test, { open }) => {
    const run = async (machine, options) => (await own(await open(), machineLoop(machine, options))).session.send()

    test('promises are steps however they come about, and none runs again after a crash', async () => {
      const store = await open()
      const ran = []
      const work = (name) => fromPromise(async () => (ran.push(name), name))
      const child = machineOf(
        { a: { invoke: { src: work('in a child'), onDone: { target: 'end', actions: noteOutput } } } },
        { id: 'c' },
      )
      const spawning = (entry, target) => ({
        entry,
        on: { 'xstate.done.actor.*': { target, actions: note(({ output, actorId }) => `${output} ${actorId}`) } },
      })
      const machine = machineOf(
        {
          a: { invoke: { src: 'named', onDone: { target: 'b', actions: noteOutput } } },
          b: { invoke: { src: work('inline'), onDone: { target: 'c', actions: noteOutput } } },
          c: spawning(assign({ ref: ({ spawn }) => spawn(work('spawned')) }), 'd'),
          d: spawning(
            enqueueActions(({ enqueue }) => enqueue.spawnChild(work('enqueued'), { id: 'e' })),
            'e',
          ),
          e: { invoke: { src: child, onDone: { target: 'f', actions: noteOutput } } },
          f: { on: { go: 'end' } },
        },
        {},
        { named: work('named') },
      )
      const first = await own(store, machineLoop(machine))
      await first.session.submit(undefined, KEY)
      await eventOf(store, 's', 'ask.opened')
      first.crash()
      const { session } = await own(store, machineLoop(machine))
      await session.tell('event', 'go')
      assert.equal(await session.send(undefined, KEY), ['named', 'inline', 'spawned x:1', 'enqueued e', ['in a child']])
      assert.equal(ran, ['named', 'inline', 'spawned', 'enqueued', 'in a child'])
      const steps = await eventsOf(store, 's', 'step.completed')
      assert.equal(
        steps.map(({ name }) => name),
        ['named', '0.m.b', 'x:1', 'e', '0.c.a'],
      )
      const transitions = await collect(transitionsIn(readEvents(store, 's')))
      assert.equal(
        transitions.filter(({ actor }) => actor === 'm').map(({ state }) => state),
        ['a', 'b', 'c', 'd', 'e', 'f', 'end'],
      )
      assert.equal(
        transitions.filter(({ actor }) => actor === '0.m.e').map(({ state }) => state),
        ['a', 'end'],
      )
      assert.is(transitions.at(-1).event, 'go')
    })

    test('delayed raise and sendTo, cancel and reducers work as they do in XState', async () => {
      const echo = createMachine({ on: { ping: { actions: sendParent({ type: 'pong' }, { delay: 1 }) } } })
      const machine = machineOf(
        {
          a: {
            entry: [
              raise({ type: 'late' }, { delay: 1, id: 'late' }),
              cancel('late'),
              sendTo('echo', { type: 'ping' }, { delay: 5 }),
              sendTo('count', { type: 'up' }),
            ],
            on: {
              late: { actions: note('late') },
              pong: { actions: [note('pong'), raise({ type: 'again' }, { delay: -1 })] },
              again: 'b',
            },
          },
          b: {
            entry: assign({
              log: ({ context, self }) => [...context.log, self.getSnapshot().children.count.getSnapshot().context],
            }),
            always: 'end',
          },
        },
        {
          invoke: [
            { id: 'echo', src: echo },
            { id: 'count', src: fromTransition((n) => n + 1, 0) },
          ],
        },
      )
      assert.equal(await run(machine, { events: [] }), ['pong', 1])
      assert.equal(await toPromise(createActor(machine).start()), ['pong', 1])
    })

    test('leaving a state cancels its step, while a parallel one goes on', async () => {
      const [store, started, aborted] = [await open(), gate(), gate()]
      const slow = fromPromise(
        ({ signal }) => (signal.addEventListener('abort', aborted.open), started.open(), never()),
      )
      const region = (state) => ({ initial: 'on', states: { on: state, off: { type: 'final' } } })
      const left = region({ invoke: { src: slow, onError: { actions: note('error') } }, on: { stop: 'off' } })
      const right = region({
        invoke: { src: fromPromise(() => aborted.then(() => 'other')), onDone: { target: 'off', actions: noteOutput } },
      })
      const { session } = await own(
        store,
        machineLoop(machineOf({ both: { type: 'parallel', states: { left, right }, onDone: 'end' } })),
      )
      const { result } = await session.submit()
      await started
      await session.tell('event', { type: 'stop' })
      assert.equal(await result, ['other'])
      assert.is((await eventOf(store, 's', 'step.failed')).error.kind, 'cancelled')
    })

    test('a promise reaches the workspace, and takes its settings from asStep', async () => {
      const store = await open()
      const save = fromPromise(async ({ input, emit }) => {
        const { root, attempt } = currentStep()
        if (attempt < 3) throw new Error('not yet')
        writeFileSync(join(root, input), 'saved')
        emit({ type: 'saved', unstorable() {} })
      })
      const src = asStep(save, (path) => ({ files: [path], retry: { attempts: 3, delay: 0 }, input: path }))
      const machine = machineOf({
        a: { invoke: { src, input: 'a.txt', onDone: { target: 'end', actions: emit({ type: 'over', n: 1 }) } } },
      })
      const { session } = await own(store, machineLoop(machine, { step: { files: false } }), { files: true })
      await session.send()
      assert.is(readFileSync(`${session.root}/a.txt`, 'utf8'), 'saved')
      const { seq } = (await collect(transitionsIn(readEvents(store, 's')))).at(-1)
      assert.is(String(await readFile(store, (await replay(store, 's', { to: seq })).ref, 'a.txt')), 'saved')
      const emitted = (await eventsOf(store, 's', 'turn.emitted')).filter(({ name }) => name === 'emitted')
      assert.equal(
        emitted.map(({ data }) => data.event),
        [{ type: 'saved' }, { type: 'over', n: 1 }],
      )
      assert.throws(currentStep, /no current step/)
    })

    test('a rejection reaches onError, and fails the turn where there is none', async () => {
      const src = fromPromise(() => Promise.reject(Object.assign(new RangeError('no'), { code: 7 })))
      const onError = { target: 'b', actions: note(({ error }) => [error instanceof RangeError, error.code]) }
      const machine = machineOf({
        a: { invoke: { src, onError } },
        b: {
          invoke: {
            src: fromPromise(async ({ input }) => {
              throw new Error(input)
            }),
            input: ({ context }) => `${context.log}`,
          },
        },
      })
      assert.is((await rejects(run(machine), 'turn_failed')).cause.message, 'true,7')
    })

    const reviews = machineOf({
      first: {
        on: { approve: { target: 'working', actions: note(({ by }) => by) }, 'add.*': { actions: note(({ n }) => n) } },
      },
      working: { invoke: { id: 'work', src: 'work', onDone: 'second' } },
      second: { on: { approve: { target: 'end', actions: note(({ by }) => by) } } },
    })

    test('events arrive once and in order, also those sent while nobody owns the session', async () => {
      const store = await open()
      const loop = machineLoop(reviews.provide({ actors: { work: fromPromise(async () => {}) } }))
      const first = await own(store, loop)
      await first.session.submit(undefined, KEY)
      assert.equal((await eventOf(store, 's', 'ask.opened')).data, { accepts: ['add.*', 'approve'] })
      await loop.tell(first.session, { type: 'add.one', n: 1 })
      first.crash()
      const remote = connect(store, 's')
      for (const n of [2, 2, 3]) await loop.tell(remote, { type: 'add.one', n }, { key: `${n}` })
      await loop.tell(remote, { type: 'approve', by: 'a' })
      const { session } = await own(store, loop)
      const { askId } = await eventOf(store, 's', 'ask.opened', ({ data }) => data.accepts.length === 1)
      await session.answer(askId, { type: 'approve', by: 'b' })
      assert.equal(await session.send(undefined, KEY), [1, 2, 3, 'a', 'b'])
    })

    const PAUSE = Symbol('pause')
    /** Tells a machine these events while nobody owns its session. A `PAUSE` between two of them lasts an hour. */
    async function afterDowntime(machine, before, events) {
      const [store, loop] = [await open(), machineLoop(machine)]
      const first = await own(store, loop)
      await first.session.submit(undefined, KEY)
      await eventOf(store, 's', 'ask.opened')
      for (const type of before) await loop.tell(first.session, { type })
      first.crash()
      for (const [index, event] of events.entries()) {
        const ago = index < events.indexOf(PAUSE) ? HOUR : 0
        if (event !== PAUSE) await withClockSetBy(-ago, () => connect(store, 's').tell('event', event))
      }
      return (await own(store, loop)).session
    }
    const takes = (type, target) => ({ on: { [type]: { target, actions: note(type) } } })
    const works = (target, work = () => sleep(20)) => ({ invoke: { src: fromPromise(work), onDone: target } })

    for (const [when, before] of Object.entries({ waiting: [], working: ['pay'] }))
      test(`events told to a machine that was cut off while ${when} wait for its promises and timers`, async () => {
        const machine = machineOf(
          {
            a: takes('pay', 'b'),
            b: works('c'),
            c: takes('pack', 'd'),
            d: { after: { 30: 'e' } },
            e: takes('ship', 'end'),
          },
          { on: { cancel: '.end' } },
        )
        const session = await afterDowntime(machine, before, [...['pay', 'pack'].slice(before.length), PAUSE, 'ship'])
        assert.equal(await session.send(undefined, KEY), ['pay', 'pack', 'ship'])
      })

    test('a late event that waits does not hold up one that the machine takes', async () => {
      const machine = machineOf({ a: takes('pay', 'b'), b: { ...works('end', never), ...takes('cancel', 'end') } })
      const session = await afterDowntime(machine, [], ['pay', 'ship', 'cancel'])
      assert.equal(await session.send(undefined, KEY), ['pay', 'cancel'])
    })

    const twice = (work) => machineOf({ a: takes('approve', 'b'), b: works('c', work), c: takes('approve', 'end') })

    test('a late repeat counts if its sender waited for longer than the work takes', async () => {
      const patient = await afterDowntime(twice(), [], ['approve', PAUSE, 'approve'])
      assert.equal(await patient.send(undefined, KEY), ['approve', 'approve'])
    })

    test('a late repeat that would have come during the work is ignored', async () => {
      const [store, working] = [await open(), gate()]
      const hasty = await afterDowntime(
        twice(() => working),
        [],
        ['approve', 'approve'],
      )
      await until(async () => (await recordsOf(store, 'mail/')).length === 0)
      working.open()
      await hasty.idle()
      assert.equal(hasty.view.get().context.asks[0].data, { accepts: ['approve'] })
    })

    test('an event is not lost when the state changes under it', async () => {
      const flip = (target, own) => ({ after: { 1: target }, on: { [own]: 'end' } })
      const machine = machineOf(
        { a: flip('b', 'x'), b: flip('a', 'y') },
        { on: { add: { actions: note(({ n }) => n) }, stop: '.end' } },
      )
      const { session } = await own(await open(), machineLoop(machine))
      const { result } = await session.submit()
      const numbers = Array.from({ length: 60 }, (_, n) => n)
      for (const n of numbers) await session.tell('event', { type: 'add', n })
      await session.tell('event', 'stop')
      assert.equal(await result, numbers)
    })

    test('an early event is ignored, as in XState, and a malformed or forged one is refused', async () => {
      const [store, working] = [await open(), gate()]
      const { session } = await own(
        store,
        machineLoop(reviews.provide({ actors: { work: fromPromise(() => working) } })),
      )
      const { result } = await session.submit()
      const bad = [null, 5, { type: 1 }, '*', { type: 'xstate.stop' }]
      for (const event of [...bad, { type: 'approve', by: 'a' }, { type: 'approve', by: 'twice' }])
        await session.tell('event', event)
      assert.equal(session.view.get().context.asks, [])
      working.open()
      await until(() => session.view.get().context.asks.length)
      await session.tell('event', { type: 'approve', by: 'b' })
      assert.equal(await result, ['a', 'b'])
      assert.equal(
        (await eventsOf(store, 's', 'turn.emitted')).filter(({ name }) => name === 'refused').map(({ data }) => data),
        bad,
      )
    })

    test('a waiting machine is put to sleep, and an event wakes it in the state that history kept', async () => {
      const store = await open()
      const states = { one: { on: { next: 'two' } }, two: { on: { finish: '#m.end' } }, last: { type: 'history' } }
      const loop = machineLoop(
        machineOf({
          work: { initial: 'one', states, on: { pause: 'paused' } },
          paused: { on: { resume: 'work.last' } },
        }),
      )
      const supervisor = await createSupervisor(createRig({ store, loop }), { idleAfter: 1 })
      const handle = await supervisor.spawn()
      const { result } = await handle.submit()
      for (const type of ['next', 'pause', 'resume', 'finish']) {
        await until(async () => {
          const { state, asks } = await replay(store, handle.id)
          return state === 'stopped' && asks[0]?.data.accepts.includes(type)
        })
        await loop.tell(handle, { type })
      }
      assert.equal(await result, [])
      await supervisor.stop()
    })

    test('only the listed events may come from outside', async () => {
      const machine = machineOf({ a: { on: { inner: { actions: note('inner') }, outer: 'end' } } })
      const { session } = await own(await open(), machineLoop(machine, { events: ['outer'] }))
      const { result } = await session.submit()
      await session.idle()
      assert.equal(session.view.get().context.asks[0].data.accepts, ['outer'])
      for (const type of ['inner', 'outer']) await session.tell('event', type)
      assert.equal(await result, [])
    })

    test('an interrupt stops the machine without running its onError', async () => {
      const [started, seen] = [gate(), []]
      const machine = machineOf({
        a: {
          invoke: { src: fromPromise(() => (started.open(), never())), onError: { actions: () => seen.push('error') } },
        },
      })
      const statuses = new Set()
      const { session } = await own(
        await open(),
        machineLoop(machine, { inspect: ({ snapshot }) => statuses.add(snapshot?.status) }),
      )
      const { result } = await session.submit()
      await started
      await session.interrupt()
      await rejects(result, 'interrupted')
      assert.equal([seen, statuses.has('stopped')], [[], true])
    })

    test('what cannot be replayed is refused up front, by name', () => {
      const [callback, observable] = [
        fromCallback(() => assert.unreachable()),
        fromObservable(() => assert.unreachable()),
      ]
      const refusals = [
        [machineOf({ a: {} }, {}, { socket: callback }), '"socket" is made with fromCallback'],
        [machineOf({ a: { invoke: { id: 'ticks', src: observable } } }), '"ticks" is made with fromObservable'],
        [
          machineOf({
            a: {
              on: {
                x: {
                  actions: spawnChild(
                    fromEventObservable(() => {}),
                    { id: 'clicks' },
                  ),
                },
              },
            },
          }),
          '"clicks"',
        ],
        [machineOf({ a: {} }, {}, { child: machineOf({ deep: { invoke: { src: callback } } }) }), '"m.deep"'],
        [
          machineOf({ a: {} }, {}, { odd: { start() {}, transition() {}, getInitialSnapshot() {} } }),
          '"odd" has a start',
        ],
      ]
      for (const [machine, text] of refusals)
        assert.throws(
          () => machineLoop(machine),
          ({ kind, message }) => kind === 'not_durable' && message.includes(text),
        )
      assert.throws(() => machineLoop({}), /needs a machine/)
      assert.throws(() => asStep(callback, {}), /fromPromise/)
    })

    test('what shows only when it runs fails the turn, by name', async () => {
      const spawns = {
        entry: assign({
          ref: ({ spawn }) =>
            spawn(
              fromCallback(() => assert.unreachable()),
              { id: 'socket' },
            ),
        }),
      }
      const sends = {
        invoke: { src: fromPromise(async ({ input }) => input.send({ type: 'progress' })), input: ({ self }) => self },
        on: { progress: 'end' },
      }
      const later = { entry: ({ self }) => setTimeout(() => self.send({ type: 'tick' })), after: { 1e9: 'end' } }
      const { warn } = console
      console.warn = () => {}
      for (const [state, text] of [
        [spawns, '"socket"'],
        [sends, '"progress"'],
        [later, '"tick"'],
        [{}, 'stuck in "a"'],
      ]) {
        const { session } = await own(await open(), machineLoop(machineOf({ a: state })))
        const { cause } = await rejects(session.send(), 'turn_failed')
        assert.equal([cause.kind, cause.message.includes(text)], ['not_durable', true], cause.message)
        await session.shutdown()
      }
      console.warn = warn
    })
  },
  ['sqlite'],
)
