import { spawnSync } from 'node:child_process'
import { existsSync, mkdtempSync, readdirSync, readFileSync, realpathSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, relative } from 'node:path'
import { deferred } from '../../async/waiting.js'
import { type Service, type StartContext, StepError, UsageError } from '../../index.js'
import { signalReach } from '../../processes.js'
import { type Agent, type Entry, type Environment, type Launch, stringsIn } from './agent.js'
import { listenForHooks, parseJson } from './hooks.js'
import { type OpenTurn, Recorder } from './recorder.js'

// Runs an agent's process once, with a recorder beside it.

export interface AgentOptions {
  /** The program to run. By default, the agent's usual name. */
  readonly command?: string | undefined
  readonly args?: readonly string[] | undefined
  /** Added to the inherited environment. */
  readonly env?: Environment | undefined
}

interface Run extends AgentOptions {
  readonly conversation: readonly Entry[]
  /** Without one, the agent has this process's terminal, and takes its prompts there. */
  readonly prompt?: string
  /** Stops it, and records no more. */
  readonly signal: AbortSignal
  openTurn(prompt: string): Promise<OpenTurn>
  onStarted?: ((service: Service) => void) | undefined
}

const SCRATCH = /^belay-agent-(\d+)-/
/** Shorter strings in a login are such things as the name of a plan. */
const SHORTEST_TOKEN = 24

/** Throws if recording this agent in this folder could not work, would capture its login, or would miss what it does. */
export function checkCanRecord(agent: Agent, root: string | undefined, options: AgentOptions, isContinued: boolean) {
  const { args = [] } = options
  const words = args.includes('--') ? args.slice(0, args.indexOf('--')) : args
  const findAmong = (flags: readonly string[]) =>
    flags.find((flag) => words.some((word) => word.split('=')[0] === flag))
  const hidden = findAmong(agent.unrecordable)
  if (hidden)
    throw new UsageError('invalid_argument', `Belay cannot record ${agent.name} with ${hidden}. Leave it out.`)
  const resuming = isContinued && findAmong(agent.resuming)
  if (resuming)
    throw new UsageError(
      'invalid_argument',
      `Belay gives ${agent.name} the session's conversation. Leave out ${resuming}.`,
    )

  for (const program of [options.command ?? agent.name, 'bash']) {
    const found = spawnSync('sh', ['-c', 'command -v -- "$0"', program], { env: { ...process.env, ...options.env } })
    if (found.status !== 0)
      throw new StepError('exec_failed', `Could not find ${program}. Install it, or give its path.`)
  }

  const login = root && agent.loginFiles({ ...process.env, ...options.env }).find((file) => isInside(file, root))
  if (!login) return
  throw new UsageError(
    'invalid_argument',
    `${root} holds the login of ${agent.name}, ${login}, which Belay must not capture. Use a project's own folder.`,
  )
}

/** A login that does not exist yet counts too, since the agent may be about to write it. */
function isInside(file: string, root: string): boolean {
  const real = (path: string): string =>
    existsSync(path) ? realpathSync(path) : join(real(join(path, '..')), relative(join(path, '..'), path))
  return relative(real(root), real(file)).split('/')[0] !== '..'
}

/** Masks the agent's own tokens too, in case a tool call prints its login. */
function hiding(agent: Agent, env: Environment, mask: StartContext['mask']) {
  const logins = agent
    .loginFiles(env)
    .filter(existsSync)
    .map((file) => parseJson(readFileSync(file, 'utf8')))
  const isToken = (text: string) => text.length >= SHORTEST_TOKEN && /^[\w.+=-][\w.+=/-]*$/.test(text)
  const inFields = (value: unknown): string[] =>
    Object.entries(Object(value)).flatMap(([name, item]) =>
      /token|key|secret|^(access|refresh)$/i.test(name)
        ? stringsIn(item)
        : typeof item === 'object'
          ? inFields(item)
          : [],
    )
  const tokens = logins.flatMap(inFields).filter(isToken)
  return (text: string) => tokens.reduce((rest, token) => rest.replaceAll(token, '[masked]'), mask(text))
}

/** Also removes those that killed processes left, since one can hold a conversation. */
function makeScratch(): string {
  for (const name of readdirSync(tmpdir())) {
    const pid = Number(SCRATCH.exec(name)?.[1])
    try {
      if (pid && signalReach(pid) === 'none') rmSync(join(tmpdir(), name), { recursive: true })
    } catch {
      // It is another user's.
    }
  }
  return mkdtempSync(join(realpathSync(tmpdir()), `belay-agent-${process.pid}-`))
}

/** Resolves once the agent has ended and all is recorded. `gaps` say what could not be. */
export async function runAgent(agent: Agent, context: StartContext & { root: string }, run: Run) {
  const { root } = context
  const { command = agent.name, args = [], conversation, prompt, signal } = run
  const env = { ...process.env, ...run.env }
  checkCanRecord(agent, root, run, conversation.length > 0)

  const started = deferred()
  let [launch, service] = [undefined as Launch | undefined, undefined as Service | undefined]
  const stop = () => void service?.stop()
  async function openTurn(prompt: string): Promise<OpenTurn> {
    const { turn, end } = await run.openTurn(prompt)
    return { turn, end: (outcome) => end(outcome).finally(() => outcome && launch?.begin && stop()) }
  }
  const recorder = new Recorder({
    agent,
    root,
    hide: hiding(agent, env, context.mask),
    findUncovered: (text) => service?.findUncovered(text),
    openTurn,
    asks: prompt !== undefined,
  })
  const hooks = await listenForHooks((payload) => started.promise.then(() => recorder.handle(payload)))
  const scratch = makeScratch()
  signal.addEventListener('abort', stop)
  try {
    launch = await agent.prepare({ command, args, env, root, scratch, conversation, prompt })
    if (launch.transcript) {
      recorder.transcript.follow(launch.transcript)
      recorder.transcript.read()
    }
    service = await context.service(agent.name, command, launch.args, {
      env: { ...run.env, ...launch.env, ...hooks.env },
      stdin: launch.stdin,
      ready: launch.ready,
      attach: prompt === undefined,
      mentions: stringsIn(conversation).join('\n'),
      signal,
    })
    started.resolve()
    run.onStarted?.(service)
    await launch.begin?.(service)
    const exitCode = await service.exited
    if (!signal.aborted) await recorder.close()
    return { exitCode, output: service.output(), gaps: [...recorder.gaps] }
  } finally {
    signal.removeEventListener('abort', stop)
    started.reject(new Error('The agent did not start.'))
    // No call may be checkpointed while it can still be running.
    await service?.stop()
    recorder.abandon()
    hooks.close()
    // An unattended session writes a copy for each turn, and the journal has them all.
    if (launch?.transcript && prompt !== undefined) rmSync(launch.transcript, { force: true })
    rmSync(scratch, { recursive: true, force: true })
  }
}
