import { type ChildProcess, spawn } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, existsSync } from 'node:fs'
import { constants } from 'node:os'
import { createInterface } from 'node:readline'
import type { Duplex, Readable, Writable } from 'node:stream'
import { text } from 'node:stream/consumers'
import { handled, ignore } from '../async/waiting.js'
import { hasCode, messageOf, StepError } from '../errors.js'
import { inspectProcess, systemProcesses } from '../processes.js'
import type { View } from './mounts.js'
import { Namespace } from './namespace.js'
import { outputPipes } from './pipes.js'
import { countForks, ProcessTree, SET_TAGS } from './tree.js'

const GIT_LOCATIONS = [
  'GIT_DIR',
  'GIT_WORK_TREE',
  'GIT_COMMON_DIR',
  'GIT_INDEX_FILE',
  'GIT_OBJECT_DIRECTORY',
  'GIT_ALTERNATE_OBJECT_DIRECTORIES',
  'GIT_NAMESPACE',
  'GIT_PREFIX',
  'GIT_GRAFT_FILE',
  'GIT_SHALLOW_FILE',
]

/** This process's environment for a child, without the variables that point git at a repository. */
export const inheritedEnvironment = (): NodeJS.ProcessEnv =>
  Object.fromEntries(Object.entries(process.env).filter(([name]) => !GIT_LOCATIONS.includes(name)))

export interface Command {
  readonly command: string
  readonly args: readonly string[]
  readonly cwd: string
  readonly env: NodeJS.ProcessEnv
  /** With a view, it runs in a mount namespace of its own. */
  readonly view?: View | undefined
}

interface Streams {
  readonly stdin: 'pipe' | 'empty' | 'unreadable' | 'inherit'
  /** Where stdout and stderr go. A number is a descriptor of this process. */
  readonly output: 'pipe' | 'ignore' | 'inherit' | number
  /** The path of a terminal that takes the place of all three. */
  readonly terminal?: string
}

/**
 * A shell in a process group of its own, which runs the command on `begin`. If this process dies first, it never does.
 */
interface StartedProcess {
  readonly tree: ProcessTree
  readonly stdin: Writable | null
  readonly stdout: Readable | null
  readonly stderr: Readable | null
  /** Rejects if its namespace could not be set up. A program that is not runnable would exit with 126 or 127. */
  readonly ready: Promise<{ isRunnable: boolean }>
  /** The exit code, or 128 and the number of the signal. */
  readonly exit: Promise<number>
  /** Lets the command run. Call it once `ready`. */
  begin(this: void): void
  /** Call it once the tree has ended. */
  close(this: void): Promise<void>
}

/**
 * The gate is shell code that reports on descriptor 3 whether the command is runnable, and waits there for its tags
 * before it runs it. Until then, descriptor 4 holds the command's stderr.
 */
const gateFor = ({
  stdin,
  output,
  terminal,
}: Streams) => `case $1 in */*) [ -f "$1" ] && [ -x "$1" ] ;; *) command -v -- "$1" >/dev/null ;; esac
echo $? >&3
${SET_TAGS}
exec ${output === 'ignore' ? '2>/dev/null' : '2>&4'} 3<&- 4>&- ${stdin === 'unreadable' ? '0>/dev/null' : ''}
${terminal ? `exec 0<>${terminal} 1>&0 2>&0` : ''}
exec "$@"`
const SHELL_NAME = /^[a-z_]\w*$/i

/** Where sh is dash, it drops variables with names such as `a.b` or `a-b`. Bash hands them on. */
const shellFor = (env: object) =>
  Object.keys(env).every((name) => SHELL_NAME.test(name)) || !existsSync('/bin/bash') ? '/bin/sh' : '/bin/bash'

function notStarted({ command, cwd }: Command, cause: unknown, advice: string) {
  return new StepError('exec_failed', `Could not run ${command} in ${cwd}: ${messageOf(cause)}. ${advice}.`, { cause })
}

/** Answers a new process's request to fill its mount stage, and resolves once the process waits at the gate. */
async function setUp(child: ChildProcess, namespace: Namespace | undefined) {
  const gate = child.stdio[3] as Duplex
  const stderr = child.stderr && text(child.stderr).catch(() => '')
  for await (const report of createInterface(gate).on('error', ignore)) {
    if (report) {
      void namespace?.unstage()
      return { isRunnable: report === '0' }
    }
    namespace?.fill(child.pid as number)
    gate.write('\n')
  }
  // Without a namespace there is nothing to fail: it was killed, and its exit code says so.
  if (!namespace) return { isRunnable: true }
  throw new Error((await stderr)?.split('\n')[0]?.replace(/\.$/, '') || 'its set-up was cut off')
}

const running = new Set<ProcessTree>()

/** Signals every running command and its descendants. They have groups of their own, so Ctrl-C does not reach them. */
export function signalCommands(signal: NodeJS.Signals): void {
  for (const tree of running) tree.signal(signal)
}

export async function startProcess(given: Command, streams: Streams): Promise<StartedProcess> {
  const { command, args, cwd, env, view } = given
  const pipes = streams.output === 'pipe' ? await outputPipes() : []
  const [out, err] = pipes
  const forksBefore = countForks()
  let namespace: Namespace | undefined

  // Some failures to start are thrown, and others are emitted.
  async function start() {
    const shell = shellFor(env)
    const gated = [shell, '-c', gateFor(streams), 'belay', command, ...args]
    namespace = view && new Namespace(view)
    const [program = '', ...rest] = namespace?.wrap(shell, cwd, gated) ?? gated
    const stdin = streams.stdin === 'pipe' || streams.stdin === 'inherit' ? streams.stdin : 'ignore'
    const [stdout, stderr] = [
      out?.writeEnd ?? streams.output,
      err?.writeEnd ?? (streams.output === 'inherit' ? 2 : streams.output),
    ]
    const child = spawn(program, rest, {
      argv0: namespace ? program : 'sh',
      cwd,
      env,
      detached: true,
      stdio: [stdin, stdout, namespace ? 'pipe' : 'ignore', 'pipe', stderr],
    })
    const exit = new Promise<number>((resolve) =>
      child.once('exit', (code, signal) => resolve(code ?? 128 + constants.signals[signal as NodeJS.Signals])),
    )
    await once(child, 'spawn')
    return { child, exit }
  }
  const starting = start()
  for (const { writeEnd } of pipes) closeSync(writeEnd)
  const { child, exit } = await starting.catch(async (cause: unknown) => {
    for (const { reader } of pipes) reader.destroy()
    await namespace?.release()
    throw notStarted(
      given,
      cause,
      hasCode(cause, 'E2BIG') ? 'Pass long text as stdin, or in a file' : 'Check that folder',
    )
  })

  const pid = child.pid as number
  const tree = new ProcessTree(
    { ...systemProcesses.self, pid, started: inspectProcess(pid)?.started ?? '' },
    forksBefore,
  )
  running.add(tree)
  const { stdin } = child
  const gate = child.stdio[3] as Duplex
  const [stdout, stderr] = [out?.reader ?? child.stdout, err?.reader ?? (child.stdio[4] as Readable | null)]
  // A command is free not to read its input.
  for (const pipe of [stdin, gate]) pipe?.on('error', ignore)
  const ready = setUp(child, namespace).catch((cause: unknown) => {
    throw notStarted(given, cause, 'Its mounts could not be made. To go without them, use --no-cover or cover: false')
  })

  return {
    tree,
    stdin,
    stdout,
    stderr,
    ready: handled(ready),
    exit,
    begin: () => void gate.end(tree.tags),
    async close() {
      running.delete(tree)
      for (const pipe of [stdout, stderr, ...child.stdio]) pipe?.destroy()
      await namespace?.release()
    },
  }
}
