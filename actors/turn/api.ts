import { basename } from 'node:path'
import { handled } from '../../async/waiting.js'
import { SessionError, UsageError } from '../../errors.js'
import { copyValue } from '../../events/value.js'
import { MAX_PROGRESS_BYTES } from '../../journal/writer.js'
import { checkOptions, checkValue, is, type Rules } from '../../options.js'
import { checkName, checkStepOptions, NAME, STEP_OPTIONS } from '../checks.js'
import { sharedGetters } from '../getters.js'
import type { AskOptions, ExecOptions, Turn } from '../loop.js'
import { noWorkspace } from '../session/files.js'
import { checkService } from '../session/services.js'
import { caller } from './caller.js'
import { spawnChild } from './children.js'
import { checkCommand, PROCESS_OPTIONS } from './exec.js'
import type { TurnRun } from './run.js'
import { secretsIn } from './secrets.js'
import { callStep } from './step.js'
import { performAsk, performSleep } from './waits.js'

const MAX_NAME = 200

const { input: _input, overlaps: _overlaps, ...EXEC_STEP_OPTIONS } = STEP_OPTIONS
const EXEC_OPTIONS: Rules<ExecOptions> = { ...PROCESS_OPTIONS, ...EXEC_STEP_OPTIONS, name: NAME }
const ASK_OPTIONS: Rules<AskOptions> = { timeout: is.duration, fresh: is.boolean, signal: is.signal }

function attemptIn(run: TurnRun) {
  const calling = caller.getStore()
  return calling?.run === run ? calling.attempt : undefined
}

function checkOutsideSteps(run: TurnRun, call: string) {
  if (!attemptIn(run)) return
  const instead = call === 'exec' ? "Use the step's own exec" : 'Call it before or after the step'
  throw new UsageError('inside_step', `turn.${call} was called inside a step, where replay would miss it. ${instead}.`)
}

/** A refused call rejects like a failed one. Replay refuses it again, so it needs no record. */
function calling<T>(run: TurnRun, name: string, call: () => Promise<T>): Promise<T> {
  try {
    checkOutsideSteps(run, name)
    return call()
  } catch (error) {
    return handled(Promise.reject(error as Error))
  }
}

/** Outside a step the turn fails, since code that caught the error would not meet it again on replay. */
function refuseEmit(run: TurnRun, isInStep: boolean): void {
  const error = new SessionError(
    'overloaded',
    `${MAX_PROGRESS_BYTES / 2 ** 20} MiB of progress is waiting to be stored. Emit inside a step, and await its flush() now and then.`,
  )
  if (isInStep) throw error
  run.fail(error)
}

const withGetters = sharedGetters<TurnRun, Pick<Turn, 'root' | 'signal' | 'memory'>>({
  root({ session: { files, journal } }) {
    if (!files) throw noWorkspace(journal.state.id)
    return files.workspace.root
  },
  signal: (run) => run.cancellation.signal,
  memory: (run) => run.memory.items,
})

/** What a loop's `turn` function is given. Its methods do not need their `this`. */
export function createTurn(run: TurnRun, resources: unknown): Turn {
  const { session, replayer, turnId } = run
  const { files, journal } = session
  const sessionId = journal.state.id

  const turn: Omit<Turn, 'root' | 'signal' | 'memory'> = {
    id: turnId,
    sessionId,
    resources,
    version: run.turn.version,
    hasFiles: files !== undefined,

    step: (name, fn, options) =>
      calling(run, 'step', () => {
        checkValue('turn.step', 'second argument', fn, is.function)
        return callStep(run, { ...checkStepOptions('turn.step', options), name, fn: (step) => fn(step) })
      }),

    exec: (command, args = [], options = {}) =>
      calling(run, 'exec', () => {
        checkCommand(command, args)
        const {
          files: paths,
          once,
          retry,
          timeout,
          signal,
          name: named,
          ...own
        } = checkOptions('turn.exec', options, EXEC_OPTIONS)
        const { text: mask } = run.masker.and(secretsIn(options.env ?? {}))
        // The name must be the same wherever the session is resumed, so it leaves out where things are.
        const line = mask([basename(command), ...args].join(' '))
        const name = named
          ? mask(named)
          : (files ? line.replaceAll(files.workspace.root, '.') : line).slice(0, MAX_NAME)
        const input = { command: mask(command), args: args.map(mask), ...(options.cwd && { cwd: mask(options.cwd) }) }
        const settings = { files: paths, once, retry, timeout, signal, name, input }
        return callStep(run, { ...settings, fn: ({ exec }) => exec(command, args, own) })
      }),

    service: (name, command, args = [], options = {}) =>
      calling(run, 'service', () => {
        checkService(name, command, args, options)
        const start = (signal?: AbortSignal) => session.services.start(name, command, args, { ...options, signal })
        const { text: mask } = run.masker.and(secretsIn(options.env ?? {}))
        let isReplayed = true
        const step = callStep(run, {
          name: `service ${name}`,
          input: { command: mask(command), args: args.map(mask) },
          files: false,
          signal: options.signal,
          async fn({ signal }) {
            isReplayed = false
            await start(signal)
          },
        })
        return handled(
          step.then(() => {
            if (isReplayed) run.replayedServices.set(name, start)
          }),
        )
      }),

    sleep: (ms, options = {}) =>
      calling(run, 'sleep', () => {
        const { signal } = checkOptions('turn.sleep', options, { signal: is.signal })
        checkValue('turn.sleep', 'time', ms, is.duration)
        return replayer.call({ kind: 'sleep', name: 'sleep' }, signal, (operation) => performSleep(run, operation, ms))
      }),

    ask: (name, data, options = {}) =>
      calling(run, 'ask', () => {
        const { signal, timeout, fresh } = checkOptions('turn.ask', options, ASK_OPTIONS)
        checkName('A question', name)
        const shown = run.masker.value(copyValue(data, `data of question "${name}"`))
        return replayer.call({ kind: 'ask', name }, signal, (operation) =>
          performAsk(run, operation, shown, { timeout, fresh }),
        )
      }),

    spawn: (loop, input, options) =>
      calling(run, 'spawn', () => {
        checkOptions('turn.spawn', options, { labels: is.anything })
        return handled(spawnChild(run, loop, input, options))
      }),

    emit(given, data) {
      checkName('Progress', given)
      const name = run.masker.text(given)
      const attempt = attemptIn(run)
      const shown = run.masker.value(copyValue(data, `data of "${name}"`))
      if (journal.isBackedUp) return refuseEmit(run, attempt !== undefined)
      if (attempt) return attempt.emit(name, shown)
      if (run.emitsToSkip-- > 0 || run.isAbandoned) return
      journal.recordProgress({ type: 'turn.emitted', turnId, name, data: shown })
    },

    remember(...items) {
      checkOutsideSteps(run, 'remember')
      run.memory.remember(items)
    },

    forget() {
      checkOutsideSteps(run, 'forget')
      run.memory.forget()
    },
  }
  return withGetters(run, turn)
}
