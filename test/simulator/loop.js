// The one loop that runs all programs. It tells the model what really runs, as the journal cannot be taken at its word.
import { defineLoop } from 'belay'
import { actionsFor, gistOf } from './programs.js'
import { randomOf } from './random.js'
import { editFolder, pathsOf, treeOnDisk } from './trees.js'

/** Too much for one entry of a log, even compressed. */
const LARGE_VALUE = randomOf(1).bytes(530_000)

export function loopFor(world, process, name = 'programs') {
  const { scheduler, kernel } = world

  async function makeEdits(root, { edits }, run, pause) {
    await pause()
    for (const edit of edits) {
      if (root()) editFolder(root(), edit)
      run.edits.push(edit)
      await pause()
    }
  }

  /** Has a command make the edits, and print the token. It, or a process that it leaves behind, does the work. */
  async function makeEditsByCommand(exec, action, run, token) {
    const { worker, ignoresTerm } = action.command
    kernel.commands.set(token, (leader) => {
      if (!run.leaders.includes(leader.pid)) world.fail(new Error(`${token} ran before its process was journaled`))
      const task = worker === 'leader' ? leader : leader.fork({ isDaemon: worker === 'daemon' })
      task.ignoresTerm = ignoresTerm
      if (task !== leader) leader.exit(0)
      const pause = () => {
        process.mayStumble('command')
        return task.sleep(action.pace * 2 + 20)
      }
      void makeEdits(() => task.hasFolder && task.cwd, action, run, pause).then(() => {
        task.print(token)
        task.exit(0)
      })
    })
    const { exitCode, stdout } = await exec(token)
    if (exitCode !== 0 || stdout !== token) throw new Error(`Its command printed "${stdout}", and gave ${exitCode}.`)
  }

  /** A step's timeout is a length of time, whatever the wall clock does. Returns a check that it is not overdue. */
  function watchTimeout({ name, timeout }, signal) {
    if (timeout === undefined) return () => {}
    const began = scheduler.now
    const check = (isRight, how) => isRight || world.fail(new Error(`${name} timed out ${how}`))
    signal.addEventListener('abort', () =>
      check(signal.reason.kind !== 'step_timeout' || scheduler.now >= began + timeout, 'early'),
    )
    return () => check(signal.aborted || scheduler.now <= began + timeout + 1 || !process.isCalmSince(began), 'late')
  }

  async function work(turn, action, { attempt, key, signal, exec }) {
    if (process.isDead) return new Promise(() => {})
    const model = world.models.get(turn.sessionId)
    const sees = action.files === 'none' ? undefined : treeOnDisk(turn.root)
    const run = world.watch(() => model.began(process, key, attempt, sees))
    if (action.emits) turn.emit('progress', attempt)
    const checkTimeout = watchTimeout(action, signal)
    const pause = async () => {
      process.mayStumble('step')
      await new Promise((resolve) => setTimeout(resolve, action.pace))
      checkTimeout()
      signal.throwIfAborted()
    }
    // No two runs give the same result, so that it shows which of them was recorded.
    const token = `${action.name} of ${model.id} by ${process.name} in attempt ${attempt}`
    await (action.command
      ? makeEditsByCommand(exec, action, run, token)
      : makeEdits(() => turn.root, action, run, pause))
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

  /** Resolves to whether the call succeeded. */
  async function hear(call, heard) {
    const outcome = await call.then(
      (value) => ({ value }),
      (error) => ({ error }),
    )
    if (outcome.error?.kind === 'interrupted') throw outcome.error
    heard.push(gistOf(outcome))
    return !outcome.error
  }

  async function spawn(turn, { loop, program, branches, applies }, heard) {
    const child = await turn.spawn(loopFor(world, process, loop), program)
    const [isDone] = await Promise.all([hear(child.result, heard), perform(turn, branches[0], heard)])
    if (isDone && applies) await child.apply()
  }

  async function perform(turn, actions, heard) {
    for (const action of actions) {
      const { type, name } = action
      if (type === 'remember') turn.remember(name)
      else if (type === 'forget') turn.forget()
      else if (type === 'emit') for (let time = 0; time < action.times; time++) turn.emit(name)
      else if (type === 'together') await Promise.all(action.branches.map((branch) => perform(turn, branch, heard)))
      else if (type === 'spawn') await spawn(turn, action, heard)
      else if (action.isUnawaited) void calls.step(turn, action)
      else await hear(calls[type](turn, action), heard)
    }
  }

  return defineLoop({
    name,
    version: process.version,
    async turn(turn, program) {
      const output = { memory: [...turn.memory], heard: [] }
      await perform(turn, actionsFor(program, Math.min(turn.version, process.version)), output.heard)
      if (program.throws) throw new Error(JSON.stringify(output))
      return output
    },
  })
}
