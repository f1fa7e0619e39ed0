// A turn's input is a program: `{ name, actions, throws }`. One loop runs them all.
import { defineLoop } from 'belay'
import { randomOf } from './random.js'
import { editFolder, pathsOf, randomEdit, treeOnDisk } from './trees.js'

/** Too much for one entry of a log, even compressed. */
const LARGE_VALUE = randomOf(1).bytes(530_000)
/** Enough events for the fold to be cached. */
const BURST = 500

export function randomProgram(random, name, hasFiles) {
  let count = 0
  const named = (type, fields) => ({ type, name: `${name}.${++count}`, ...fields })
  const makers = {
    step() {
      const files = hasFiles ? random.weighted({ any: 5, listed: 3, none: 2 }) : 'none'
      return named('step', {
        files,
        edits: files === 'none' ? [] : random.some(0, 2, () => randomEdit(random)),
        pace: random.pick([1, 3, 20]),
        failures: random.pick([0, 0, 0, 0, 1, 2]),
        retry: random.pick([0, 0, 1, 2]),
        once: random.chance(0.15),
        timeout: random.chance(0.08) ? random.between(1, 30) : undefined,
        emits: random.chance(0.2),
        isLarge: random.chance(0.001),
      })
    },
    sleep: () => named('sleep', { ms: random.pick([0, 5, 40]) }),
    ask: () => named('ask', { timeout: random.chance(0.3) ? random.between(1, 40) : undefined }),
    unawaited: () => ({ ...makers.step(), isUnawaited: true }),
    together: () => ({ type: 'together', branches: random.some(2, 3, () => random.some(1, 2, waiting)) }),
    remember: () => named('remember'),
    forget: () => named('forget'),
    emit: () => named('emit', { times: random.chance(0.02) ? BURST : 1 }),
  }
  const waiting = () => makers[random.weighted({ step: 8, sleep: 1, ask: 1 })]()
  const weights = { step: 16, sleep: 2, ask: 3, unawaited: 1, together: 2, remember: 6, forget: 1, emit: 2 }
  return { name, actions: random.some(1, 4, () => makers[random.weighted(weights)]()), throws: random.chance(0.1) }
}

export const actionsIn = ({ actions }) => actions.flatMap((action) => action.branches?.flat() ?? action)

/** What a loop makes of an outcome, short enough to keep. */
export const gistOf = ({ value, error }) => (error ? `${error.kind ?? error.message}` : (value?.token ?? value ?? null))

/** It tells the model what really runs, as the journal cannot be taken at its word for that. */
export function loopFor(world, process) {
  async function work(turn, action, { attempt, key, signal }) {
    if (process.isDead) return new Promise(() => {})
    const sees = action.files === 'none' ? undefined : treeOnDisk(turn.root)
    const run = world.watch(() => world.models.get(turn.sessionId).began(process, key, attempt, sees))
    if (action.emits) turn.emit('progress', attempt)
    const pause = async () => {
      process.mayStumble('step')
      await new Promise((resolve) => setTimeout(resolve, action.pace))
      signal.throwIfAborted()
    }
    await pause()
    for (const edit of action.edits) {
      editFolder(turn.root, edit)
      run.edits.push(edit)
      await pause()
    }
    // No two runs give the same result, so that it shows which of them was recorded.
    const token = `${action.name} by ${process.name} in attempt ${attempt}`
    run.gist = attempt <= action.failures ? `${token} failed` : token
    if (attempt <= action.failures) throw new Error(run.gist)
    return { token, large: action.isLarge && LARGE_VALUE }
  }

  const calls = {
    step: (turn, action) =>
      turn.step(action.name, (step) => work(turn, action, step), {
        files: { none: false, listed: pathsOf(action.edits).concat('unused') }[action.files],
        retry: { attempts: action.retry + 1, delay: 5 },
        once: action.once,
        timeout: action.timeout,
      }),
    sleep: (turn, { ms }) => turn.sleep(ms),
    ask: (turn, { name, timeout }) => turn.ask(name, undefined, { timeout }),
  }

  async function perform(turn, actions, heard) {
    for (const action of actions) {
      const { type, name } = action
      if (type === 'remember') turn.remember(name)
      else if (type === 'forget') turn.forget()
      else if (type === 'emit') for (let time = 0; time < action.times; time++) turn.emit(name)
      else if (type === 'together') await Promise.all(action.branches.map((branch) => perform(turn, branch, heard)))
      else if (action.isUnawaited) void calls.step(turn, action)
      else {
        const outcome = await calls[type](turn, action).then(
          (value) => ({ value }),
          (error) => ({ error }),
        )
        if (outcome.error?.kind === 'interrupted') throw outcome.error
        heard.push(gistOf(outcome))
      }
    }
  }

  return defineLoop({
    name: 'programs',
    async turn(turn, program) {
      const output = { memory: [...turn.memory], heard: [] }
      await perform(turn, program.actions, output.heard)
      if (program.throws) throw new Error(JSON.stringify(output))
      return output
    },
  })
}
