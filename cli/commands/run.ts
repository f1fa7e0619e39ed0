import { type Command, Option } from 'commander'
import { hasKind } from '../../errors.js'
import { agentOf } from '../../events/index.js'
import {
  type ExecResult,
  removeSession,
  type Session,
  SessionError,
  type SessionState,
  type Store,
  TurnError,
  UsageError,
  withSignal,
} from '../../index.js'
import { shellWord } from '../../server/text.js'
import { type CommonOptions, examples, labels, sessionId } from '../arguments.js'
import { describeInput } from '../describe.js'
import { NO_COVER_HELP, relayOutput, runInForeground, SignalHandler, stateOf, summarize } from '../foreground.js'
import { here, pointToSeed } from '../in-place.js'
import { resolveState } from '../names.js'
import { note } from '../output.js'
import { type CoverFlag, type NewSessionFlags, ownFolders, rigFor, rigOf, sessionOptions } from '../rigs.js'
import { withSeed } from '../seed.js'
import { isRedirected, isShell, shellFedBy, withoutSecrets } from '../shell.js'
import { stopCode, stoppable } from '../signals.js'
import { withStore } from '../store.js'

/** All output is journaled as it comes, so the turn's result need not hold it again. */
const OUTPUT_IN_RESULT = 64 * 1024

const SHELL = shellFedBy(() => process.stdin)

interface Options extends CommonOptions, NewSessionFlags, CoverFlag {
  seed?: string
  session?: string
  gitignore?: boolean
  discard?: boolean
  stdin?: boolean
  here?: boolean
  tty?: boolean
}

export default (command: Command) =>
  command
    .description("Run a command in a session's own folder, and record its output and its changes.")
    .usage('[options] -- <command...>')
    .argument('<command...>', 'a program and its arguments; no shell reads them')
    .option('--seed <dir|ref|id@seq>', 'start a session with a copy of these files (default: none)')
    .addOption(
      new Option('--session <id>', 'run in this session instead').conflicts(['seed', 'id', 'label', 'gitignore']),
    )
    .addOption(
      new Option('--here', 'work in this folder itself, and not in a copy').conflicts(['seed', 'session', 'discard']),
    )
    .addOption(
      new Option('--tty', 'give the command this terminal, as an editor or a shell needs').conflicts(['stdin', 'json']),
    )
    .option('--id <id>', 'the id of the new session', sessionId)
    .option('--label <name=value>', 'label the new session (repeatable)', labels)
    .option('--gitignore', 'leave out what git ignores')
    .option('--discard', "remove the session's folder afterwards; its files stay in the store")
    .option('--no-cover', NO_COVER_HELP)
    .option('--stdin', 'pass on what is typed, too (default: only a pipe or a file)')
    .option('--no-stdin', 'give the command no input, and leave stdin unread')
    .passThroughOptions()
    .addHelpText(
      'after',
      examples(
        'belay run --seed . -- npm test',
        "belay run --session 3f9a -- sh -c 'npm ci && npm run build'",
        'belay run --here --tty -- bash',
        'git diff | belay run --seed 3f9a@12 -- git apply',
      ),
    )
    .action(run)

const isRefusal = (error: unknown) => hasKind(error, 'uncovered_path')

function run(command: string[], options: Options) {
  const [program = ''] = command
  if (/^[^/]*\s/.test(program)) {
    const line = `sh -c ${shellWord(program)}`
    throw new UsageError('invalid_argument', `No shell reads the command. Leave out its quotes, or run: ${line}`)
  }
  if (options.tty && !(process.stdin.isTTY && process.stdout.isTTY))
    throw new UsageError(
      'invalid_argument',
      '--tty needs a terminal as both stdin and stdout. Leave it out, or redirect neither.',
    )
  const signals = new SignalHandler('forward')
  return stoppable(async (signal) => {
    const isPiped = options.stdin ?? isRedirected()
    const input = {
      command: withoutSecrets(command),
      maxOutput: OUTPUT_IN_RESULT,
      ...(isPiped && { stdin: false }),
      ...(options.tty && { tty: true }),
    }
    const { session: name } = options
    if (name !== undefined)
      return withStore(options, async (store) =>
        runIn(store, await reopen(store, name, signal, options), input, signals, options),
      )
    return withSeed({ ...options, signal, keep: false }, async (store, seed) => {
      const workspace = options.here ? here(options.gitignore) : ownFolders(store, SHELL, options.gitignore)
      const session = await rigOf(store, SHELL, workspace, options)
        .newSession(withSignal(signal), ...sessionOptions(options, seed))
        .catch(pointToSeed)
      if (!seed && !options.here && !options.json)
        note('This session starts in an empty folder. For a copy of this one, add --seed .')
      await runIn(store, session, input, signals, options).catch(async (error: unknown) => {
        // The command never ran. Remove the session, so that the next try can use the same id.
        if (isRefusal(error)) await removeSession(store, session.id)
        throw error
      })
    })
  }, signals.signal)
}

/** Resuming would run an unfinished command again, and only its user knows whether that is wanted. */
function checkIsReady(state: SessionState) {
  const { id, loop, turn, queue } = state
  if (!isShell(state)) {
    // The fork of an agent's session is that agent's too.
    const next = agentOf(loop)
      ? `Run in a copy of its files with --seed ${id}.`
      : `Give it an input with "belay send", or run in a copy of it with "belay fork ${id}".`
    throw new SessionError('rig_mismatch', `Session ${id} runs the loop "${loop}", not commands. ${next}`)
  }
  const unfinished = turn && !turn.paused ? turn : queue[0]
  if (!unfinished) return
  const next =
    `Unless it is still running, run it again with "belay resume ${id}", ` + `or drop it with "belay interrupt ${id}".`
  throw new SessionError(
    'turn_open',
    `Session ${id} has not finished: ${describeInput(loop, unfinished.input)}. ${next}`,
  )
}

async function reopen(store: Store, name: string, signal: AbortSignal, flags: CoverFlag): Promise<Session> {
  const state = await resolveState(store, name)
  checkIsReady(state)
  const session = await rigFor(store, SHELL, state, flags).resumeSession(state.id, { signal })
  // A fork from inside a command has not begun that command, so running another in its place loses nothing.
  if (state.turn) await session.interrupt(state.turn.turnId)
  return session
}

async function runIn(store: Store, session: Session, input: unknown, signals: SignalHandler, options: Options) {
  const { seq: after, ref: before } = stateOf(session)
  signals.session = session
  signals.signal.throwIfAborted()
  const { turnId, result } = await session.submit(input)
  const exitCode = await runInForeground(
    { store, session, after, discard: options.discard },
    () =>
      (result as Promise<ExecResult>).then(
        ({ exitCode }) => exitCode,
        (error: unknown) => {
          if (hasKind(error, 'interrupted')) return stopCode()
          throw error instanceof TurnError && isRefusal(error.cause) ? error.cause : error
        },
      ),
    (event) => event.type === 'turn.emitted' && event.turnId === turnId && relayOutput(session, event, options),
  )
  process.exitCode = exitCode
  await summarize(store, session, before, exitCode, options)
}
