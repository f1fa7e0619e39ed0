import type { Command } from 'commander'
import { hasKind } from '../../errors.js'
import { agentOf } from '../../events/index.js'
import {
  type ExecResult,
  type Session,
  SessionError,
  type SessionEvent,
  type SessionState,
  type Store,
  UsageError,
} from '../../index.js'
import { type CommonOptions, examples, ID_HELP } from '../arguments.js'
import { describeError, describeWait, quoted } from '../describe.js'
import { NO_COVER_HELP, relayOutput, runInForeground, SignalHandler, stateOf } from '../foreground.js'
import { loadModule } from '../module.js'
import { resolveState } from '../names.js'
import { note, print, printJson, tint } from '../output.js'
import { builtInCode, rigFor } from '../rigs.js'
import { isShell, recordedStdin, SHELL, shellFedBy } from '../shell.js'
import { askedToStop, stopCode, stoppable } from '../signals.js'
import { withStore } from '../store.js'
import { formatValue } from '../values.js'

type Options = CommonOptions & { loop?: string; force?: boolean; step?: boolean; cover?: boolean }
type TurnEnd = SessionEvent<'turn.completed' | 'turn.failed'>

export default (command: Command) =>
  command
    .description('Take over a session and carry on its work, until it has none or has to wait.')
    .argument('<id>', ID_HELP)
    .option('--loop <module>', "the session's loop; a session of belay run or belay agent needs none")
    .option('--step', 'in a paused fork, run only the next step')
    .option('--force', 'take over an exclusive root whose last owner, on another machine, you know to be dead')
    .option('--no-cover', NO_COVER_HELP)
    .addHelpText('after', examples('belay resume 3f9a', 'belay resume 3f9a --loop ./fixer.js --step'))
    .action(async (name: string, options: Options) => {
      const code = options.loop === undefined ? SHELL : await loadModule(options.loop)
      const signals = new SignalHandler(code === SHELL ? 'forward' : 'shut down')
      const resume = async (store: Store) => {
        const before = await resolveState(store, name)
        check(before, options)
        const { signal } = signals
        const stdin = code === SHELL && (await recordedStdin(store, before))
        const own = code === SHELL ? await builtInCode(before) : code
        const rig = rigFor(store, stdin ? shellFedBy(stdin) : (own ?? code), before, options)
        signals.session = await rig.resumeSession(before.id, { signal, force: options.force })
        signal.throwIfAborted()
        await carryOn(store, signals.session, before, options)
      }
      await stoppable(() => withStore(options, resume), signals.signal)
    })

function check(state: SessionState, { loop, step }: Options) {
  const { id } = state
  if (loop === undefined && !isShell(state) && !agentOf(state.loop))
    throw new UsageError(
      'invalid_argument',
      `Session ${id} runs the loop "${state.loop}". Name its module with --loop.`,
    )
  if (step && !state.turn?.paused)
    throw new SessionError('turn_not_paused', `Session ${id} is not paused. --step is for a fork from inside a turn.`)
}

async function carryOn(store: Store, session: Session, before: SessionState, options: Options) {
  const ends: TurnEnd[] = []
  const tty = isShell(before) && Object(before.turn?.input).tty === true

  async function work() {
    if (options.step) await session.advance()
    // The turn may go on to wait for an answer, so its end is read from the journal instead.
    else if (stateOf(session).turn?.paused) session.proceed().catch(() => {})
    await session.idle()
  }
  const unlessStopped = (error: unknown) => {
    if (!askedToStop.aborted || !hasKind(error, 'session_closed')) throw error
  }

  async function show(event: SessionEvent) {
    await relayOutput(session, event, { ...options, tty })
    if (event.type === 'turn.completed' || event.type === 'turn.failed') ends.push(event)
    if (options.json) return
    if (event.type === 'step.started')
      note(tint.dim(`Step ${quoted(event.name, 100)}${event.attempt > 1 ? ` (attempt ${event.attempt})` : ''}`))
    if (event.type === 'turn.failed') note(`Turn ${event.turnId} ${tint.red('failed')}: ${describeError(event.error)}`)
    if (event.type === 'turn.completed' && !isShell(before)) await print(formatValue(event.output))
  }
  await runInForeground({ store, session, after: before.seq }, () => work().catch(unlessStopped), show)

  const state = stateOf(session)
  const last = ends.at(-1)
  const ownCode = last?.type === 'turn.completed' && isShell(state) ? (last.output as ExecResult).exitCode : undefined
  const failed = ends.some(({ type }) => type === 'turn.failed')
  process.exitCode = ownCode ?? (askedToStop.aborted ? stopCode() : Number(failed))

  const waiting = describeWait(state)
  if (!options.json) return note(`Session ${tint.yellow(state.id)}: ${waiting || 'idle, waiting for an input'}`)
  const turns = ends.map((end) => ({
    turnId: end.turnId,
    ...('error' in end ? { error: end.error } : { output: end.output }),
  }))
  const { id: sessionId, seq, asks, wakeAt, turn } = state
  await printJson({ sessionId, seq, turns, asks, wakeAt, paused: turn?.paused ?? false })
}
