import { openStore, StoreError } from 'belay'
import { machineLoop } from 'belay/xstate'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { assign, cancel, createActor, createMachine, fromPromise, raise, toPromise } from 'xstate'
import { gate, never, PATIENCE } from '../support/async.js'
import { eventsOf } from '../support/sessions.js'
import { KEY, own } from './support.js'

// Parallel regions race, in XState too, so each branch keeps a log of its own, and later choices depend on that log.

const leaf = fc.record({
  kind: fc.constantFrom('invoke', 'reject', 'after', 'raise', 'cancel', 'spawn', 'timeout', 'beat', 'event'),
  n: fc.nat(3),
})
const { tree } = fc.letrec((tie) => ({
  tree: fc.oneof(
    { maxDepth: 3, depthSize: 'medium' },
    leaf,
    ...['sequence', 'parallel', 'child', 'choice', 'repeat'].map((kind) =>
      fc.record({ kind: fc.constant(kind), parts: fc.array(tie('tree'), { minLength: 2, maxLength: 3 }) }),
    ),
  ),
}))

const FINAL = { type: 'final' }

/** `ran` is told of each promise that runs, with a name that no other run of one has. */
function build(shape, id, ran, takesEvents = true) {
  let count = 0
  const logOf = (context, lane) => context.logs[lane] ?? []
  const note = (lane, what) =>
    assign({ logs: ({ context, event }) => ({ ...context.logs, [lane]: [...logOf(context, lane), what(event)] }) })

  function stateOf({ kind, n, parts }, lane, next) {
    const name = `${id}_${++count}`
    const then = (what = () => name) => ({ target: next, actions: note(lane, what) })
    const input = ({ context }) => `${context.input} ${name} ${logOf(context, lane).length}`
    const work = fromPromise(async ({ input }) => {
      ran(input)
      for (let tick = 0; tick < n; tick++) await new Promise(setImmediate)
      if (kind === 'reject') throw new Error(input)
      return input
    })
    const [onDone, onError] = [then(({ output }) => output), then(({ error }) => error.message)]
    const sequence = (lane, some = parts) => ({
      initial: 's0',
      states: {
        ...Object.fromEntries(some.map((part, at) => [`s${at}`, stateOf(part, lane, `s${at + 1}`)])),
        [`s${some.length}`]: FINAL,
      },
    })
    const wrong = { actions: note(lane, () => 'must not happen') }
    const kinds = {
      invoke: () => ({ invoke: { src: work, input, onDone } }),
      reject: () => ({ invoke: { src: work, input, onError } }),
      after: () => ({ after: { [n]: then(), 1e9: wrong } }),
      raise: () => ({ entry: raise({ type: name }, { delay: n }), on: { [name]: then() } }),
      cancel: () => ({
        entry: [raise({ type: name }, { delay: 0, id: name }), cancel(name)],
        on: { [name]: wrong },
        after: { [n]: then() },
      }),
      spawn: () => ({
        entry: assign({ ref: (args) => args.spawn(work, { id: name, input: input(args) }) }),
        on: { [`xstate.done.actor.${name}`]: onDone },
      }),
      timeout: () => ({ invoke: { src: fromPromise(never), onError: wrong }, after: { [n]: then() } }),
      beat: () => ({ invoke: { src: work, input, onDone }, after: { 1e9: wrong } }),
      event: () => (takesEvents ? { on: { [`outside.${name}`]: then(({ type }) => type) } } : kinds.after()),
      sequence: () => ({ ...sequence(lane), onDone: then() }),
      parallel: () => ({
        type: 'parallel',
        states: Object.fromEntries(parts.map((part, at) => [`r${at}`, sequence(`${name}.${at}`, [part])])),
        onDone: then(),
      }),
      child: () => ({ invoke: { src: build({ kind: 'sequence', parts }, name, ran, false), input, onDone } }),
      choice: () => ({
        initial: 'pick',
        states: {
          pick: { always: [{ guard: ({ context }) => logOf(context, lane).length % 2, target: 'odd' }, 'even'] },
          odd: stateOf(parts[0], lane, 'end'),
          even: stateOf(parts[1], lane, 'end'),
          end: FINAL,
        },
        onDone: then(),
      }),
      repeat: () => ({
        ...sequence(lane),
        onDone: [
          { guard: ({ context }) => logOf(context, lane).includes(name), ...then() },
          { ...then(), target: `#${name}`, reenter: true },
        ],
      }),
    }
    return { id: name, ...kinds[kind]() }
  }

  return createMachine({
    id,
    context: ({ input }) => ({ input, logs: {} }),
    initial: 'all',
    states: { all: stateOf(shape, 'main', 'end'), end: FINAL },
    output: ({ context }) => context.logs,
  })
}

const isOutside = (type) => type.startsWith('outside.')

function runPlain(machine) {
  const actor = createActor(machine, { input: 'in' })
  actor.subscribe(({ _nodes }) => {
    const type = _nodes.flatMap((node) => node.ownEvents).find(isOutside)
    if (type) setImmediate(() => actor.getSnapshot().status === 'active' && actor.send({ type }))
  })
  return toPromise(actor.start())
}

/** Each number in `crashes` ends one owner, just before or just after one of its appends. */
async function runDurably(store, machine, crashes) {
  for (const [owners, at] of [...crashes, Infinity].entries()) {
    const died = gate()
    let left = Infinity
    const pass = () => {
      if (left-- > 0) return
      died.open()
      throw new StoreError('store_closed', 'This owner is dead.')
    }
    const intercept = async (call, proceed) => {
      if (call !== 'logs.append') return proceed()
      pass()
      const result = await proceed()
      pass()
      return result
    }
    const { session, crash } = await own(store, machineLoop(machine), { intercept })
    left = at
    const respond = () => {
      const { askId, data } = session.view.get().context.asks[0] ?? {}
      const type = data?.accepts.find(isOutside)
      if (type) session.answer(askId, { type }).catch(() => {})
    }
    session.view.subscribe(respond)
    respond()
    const output = await Promise.race([session.send('in', KEY), died])
    crash()
    if (output) return { output, owners }
  }
}

test('a random machine gives the same output with Belay and crashes as without either', async () => {
  let crashed = 0
  const property = fc.asyncProperty(tree, fc.array(fc.nat(9), { maxLength: 4 }), async (shape, crashes) => {
    const [plainRuns, runs] = [[], []]
    const expected = await runPlain(build(shape, 'm', (name) => plainRuns.push(name)))
    const store = await openStore('memory:')
    try {
      const { output, owners } = await runDurably(
        store,
        build(shape, 'm', (name) => runs.push(name)),
        crashes,
      )
      crashed += owners
      assert.equal(output, expected)
      assert.equal([...new Set(runs)].sort(), plainRuns.sort())
      // A promise runs again only as a later attempt of its step, which a recorded step never has.
      const attempts = await eventsOf(store, 's', 'step.started')
      assert.ok(runs.length - plainRuns.length <= attempts.filter(({ attempt }) => attempt > 1).length)
    } finally {
      await store.close()
    }
  })
  await fc.assert(property, {
    seed: Number(process.env.SEED ?? 2027),
    numRuns: Number(process.env.RUNS ?? 100),
    timeout: PATIENCE,
    endOnFailure: true,
  })
  assert.ok(crashed > 50, `only ${crashed} crashes`)
})

test.run()
