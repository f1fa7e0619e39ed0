import { basename, resolve } from 'node:path'
import { type Command, Option } from 'commander'
import { agentOf } from '../../events/index.js'
import { type Service, type Session, SessionError, type Store, withSignal } from '../../index.js'
import { type AttachedAgent, recordAgent } from '../../loops/agents/index.js'
import { safe } from '../../server/text.js'
import { type CommonOptions, examples, labels, sessionId } from '../arguments.js'
import { NO_COVER_HELP, stateOf, summarize } from '../foreground.js'
import { here, pointToSeed } from '../in-place.js'
import { resolveState } from '../names.js'
import { note, suggestion, tint } from '../output.js'
import { type CoverFlag, type NewSessionFlags, ownFolders, rigFor, rigOf, sessionOptions } from '../rigs.js'
import { isFolder, withSeed } from '../seed.js'
import { askedToStop, exitCodeFor, onStop, stopCode, stoppable } from '../signals.js'
import { withStore } from '../store.js'

interface Options extends CommonOptions, NewSessionFlags, CoverFlag {
  seed?: string
  session?: string
  gitignore?: boolean
}

export default (command: Command) =>
  command
    .description(
      'Run Claude Code, Codex or opencode as usual, and record each prompt as a turn and each tool call as a step.',
    )
    .usage('[options] -- claude|codex|opencode [args...]')
    .argument('<command...>', 'the agent, by name or by path, and its arguments')
    .option('--seed <dir|ref|id@seq>', 'work in a copy of these files (default: in this folder itself)')
    .addOption(
      new Option('--session <id>', "go on with this session's files and conversation").conflicts([
        'seed',
        'id',
        'label',
        'gitignore',
      ]),
    )
    .option('--id <id>', 'the id of the new session', sessionId)
    .option('--label <name=value>', 'label the new session (repeatable)', labels)
    .option('--gitignore', 'leave out what git ignores')
    .option('--no-cover', NO_COVER_HELP)
    .passThroughOptions()
    .addHelpText(
      'after',
      examples(
        'belay agent -- claude',
        'belay agent --seed . --id try -- codex',
        'belay agent --session try -- codex exec "Now add tests"',
      ),
    )
    .action(run)

function run([program = '', ...args]: string[], options: Options) {
  const name = basename(program)
  const agent = recordAgent(name, { command: program.includes('/') ? resolve(program) : program, args })
  const { seed, session: id } = options
  // Before anything is captured.
  if (id === undefined) agent.check(seed === undefined ? process.cwd() : isFolder(seed) ? resolve(seed) : undefined)

  let service: Service | undefined
  onStop((signal, times) => {
    if (times > 2) process.exit(exitCodeFor(signal))
    if (times > 1) void service?.stop()
    else service?.signal(signal)
  })

  async function record(store: Store, session: Session) {
    const before = stateOf(session).ref
    const running = async () => {
      askedToStop.throwIfAborted()
      return agent.run(session, (started) => (service = started))
    }
    const { exitCode = stopCode(), gaps } = await running().finally(() => session.shutdown())
    const { error } = await session.closed
    if (error) throw error
    process.exitCode = exitCode
    for (const gap of gaps) note(`${tint.yellow('belay:')} ${safe(gap)}`)
    await summarize(store, session, before, exitCode, options)
    if (!options.json) note(`Go on with: ${suggestion('agent', '--session', session.id, '--', program)}`)
  }

  return stoppable((signal) => {
    if (id !== undefined)
      return withStore(options, async (store) => record(store, await reopen(store, id, agent, options)))
    return withSeed({ ...options, signal, keep: false }, async (store, files) => {
      const workspace = files ? ownFolders(store, agent, options.gitignore) : here(options.gitignore)
      const starting = rigOf(store, agent, workspace, options).newSession(
        withSignal(signal),
        ...sessionOptions(options, files),
      )
      await record(store, await starting.catch(pointToSeed))
    })
  }, askedToStop)
}

async function reopen(store: Store, name: string, agent: AttachedAgent, flags: CoverFlag): Promise<Session> {
  const state = await resolveState(store, name)
  const { id, loop } = state
  if (loop !== agent.loop.name) {
    const has = agentOf(loop) ? `is a conversation with ${agentOf(loop)}` : `runs the loop "${loop}"`
    throw new SessionError(
      'rig_mismatch',
      `Session ${id} ${has}. To give this agent a copy of its files, use --seed ${id}.`,
    )
  }
  return rigFor(store, agent, state, flags).resumeSession(id, { signal: askedToStop }).catch(pointToSeed)
}
