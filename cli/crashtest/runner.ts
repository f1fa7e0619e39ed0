// The process that gets killed, and the one that takes over. Each is new, so only the store and the disk survive.
import { once } from 'node:events'
import { join } from 'node:path'
import { hasKind } from '../../errors.js'
import {
  type Ask,
  BelayError,
  createRig,
  diff,
  type Loop,
  openStore,
  type Session,
  type Store,
  type Turn,
  TurnError,
  UsageError,
  withSeedSnapshot,
  withSessionId,
} from '../../index.js'
import { loadModule } from '../module.js'
import { type Job, type Outcome, type Reply, writeNote } from './job.js'
import { mapText, readChanges } from './outcome.js'

interface TestExports {
  readonly inputs?: readonly unknown[]
  readonly answer?: (ask: Ask) => unknown
  readonly normalize?: (outcome: Outcome) => Outcome | undefined | Promise<Outcome | undefined>
}

function withKillPoint(store: Store, job: Job): Promise<Store> {
  const { killAt } = job
  let appends = 0
  const append: Store['logs']['append'] = async (id, batch) => {
    const { first, last } = batch
    const when = ++appends === killAt?.append && killAt.when
    const die = () => {
      writeNote(job, { type: 'killed' })
      process.kill(process.pid, 'SIGKILL')
    }
    writeNote(job, { type: 'append', id, first, last })
    if (when === 'before') die()
    const isStored = await store.logs.append(id, batch)
    if (when === 'after') die()
    if (isStored) writeNote(job, { type: 'stored', id, first, last })
    return isStored
  }
  return openStore({ ...store, logs: { ...store.logs, append } })
}

/** Notes each call of a step's function. The new name keeps the store's own supervisors away from these sessions. */
function watched<Input, Output>(loop: Loop<Input, Output>, job: Job): Loop<Input, Output> {
  const watch = (turn: Turn): Turn => {
    const own: Pick<Turn, 'step' | 'spawn'> = {
      step: (name, fn, options) =>
        turn.step(
          name,
          (step) => {
            writeNote(job, { type: 'call', key: step.key, attempt: step.attempt })
            return fn(step)
          },
          options,
        ),
      spawn: (child, input, options) => turn.spawn(watched(child, job), input, options),
    }
    return new Proxy(turn, { get: (_, name) => Reflect.get(Object.hasOwn(own, name) ? own : turn, name) })
  }
  return { ...loop, name: `${job.name} ${loop.name}`, turn: (turn, input) => loop.turn(watch(turn), input) }
}

/** Never resolves. It rejects if a question cannot be answered. */
function answerQuestions(session: Session, { answer }: TestExports): Promise<never> {
  const seen = new Set<string>()
  async function respond(ask: Ask) {
    if (seen.has(ask.askId)) return
    seen.add(ask.askId)
    if (answer) return session.answer(ask.askId, await answer(ask))
    if (ask.until !== undefined) return
    throw new UsageError('invalid_argument', `The loop asks "${ask.name}". Export answer(ask) from its module.`)
  }
  return new Promise((_, reject) => {
    const look = () => {
      for (const ask of session.view.get().context.asks) {
        respond(ask).catch((error: unknown) => hasKind(error, 'ask_not_open') || reject(error as Error))
      }
    }
    session.view.subscribe(look)
    look()
  })
}

async function sendAll(session: Session, inputs: readonly unknown[]): Promise<unknown[]> {
  const outputs: unknown[] = []
  for (const [index, input] of inputs.entries()) {
    const output = await session.send(input, { key: `input ${index + 1}` }).catch((error: unknown) => {
      if (!(error instanceof TurnError)) throw error
      return { error: (error.cause instanceof Error ? error.cause : error).message }
    })
    outputs.push(output)
  }
  return outputs
}

async function run(store: Store, job: Job): Promise<Reply> {
  const { sessionId, seed } = job
  const { loop, secrets, workspace: configured, exports } = await loadModule(job.module)
  const hooks = exports as TestExports
  const inputs = job.inputs ?? hooks.inputs ?? [undefined]
  if (!Array.isArray(inputs)) throw new UsageError('invalid_argument', 'Export inputs as an array, one for each turn.')

  // A shared root cannot be seeded, so an exclusive one stands in for it. Neither is rolled back after a crash.
  const isRolledBack = !configured || configured.placement === 'per-session'
  const workspace = {
    ...configured,
    placement: isRolledBack ? 'per-session' : 'exclusive',
    dir: join(job.scratch, isRolledBack ? 'sessions' : sessionId),
  } as const
  const rig = createRig({ store, loop: watched(loop, job), workspace, secrets })
  const session = await rig.resumeSession(sessionId).catch((error: unknown) => {
    if (!hasKind(error, 'session_not_found')) throw error
    return rig.newSession(withSessionId(sessionId), withSeedSnapshot(seed))
  })
  const outputs = await Promise.race([sendAll(session, inputs), answerQuestions(session, hooks)])

  const root = session.root as string
  const { files, modes } = await readChanges(root, await diff(store, seed, await session.checkpointWorkspace()))
  const memory = [...session.view.get().context.memory]
  await session.shutdown()

  const found = mapText({ outputs, memory, files }, (text) =>
    text.replaceAll(root, '<root>').replaceAll(sessionId, '<session>'),
  )
  const outcome = (await hooks.normalize?.(found)) ?? found
  return { outcome, modes: Object.fromEntries(Object.entries(modes).filter(([path]) => outcome.files?.[path])) }
}

const [job] = (await once(process, 'message')) as [Job]
const store = await withKillPoint(await openStore(job.location), job)
// The parent disconnects once it has a reply, or at its timeout. Closing the store ends the session's processes.
process.once('disconnect', () => void store.close().finally(() => process.exit()))
process.on('SIGINT', () => {})
const reply = await run(store, job).catch((error: unknown) => {
  const text = error instanceof BelayError ? error.message : String((error as Error | undefined)?.stack ?? error)
  return { error: text.replaceAll(job.sessionId, '<session>') }
})
if (process.connected) process.send?.(reply satisfies Reply)
