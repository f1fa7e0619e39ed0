import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, existsSync } from 'node:fs'
import { constants } from 'node:os'
import { dirname, resolve } from 'node:path'
import type { Readable, Writable } from 'node:stream'
import { checkOptions, hasCode, messageOf, StepError, UsageError } from '../../errors.js'
import type { Workspace } from '../../events/types.js'
import { environmentFor, inspectProcess, type ProcessIdentity, systemProcesses } from '../../processes.js'
import { decodeExactly } from '../../workspace/index.js'
import { checkDuration } from '../checks.js'
import type { ExecResult, ProcessOptions } from '../loop.js'
import { type Cancellation, handled, ignore, settlesWithin } from '../waiting.js'
import { outputPipes } from './pipes.js'
import { groupEndsWithin, killGroup, TAG_VARIABLE, tagOf } from './process-groups.js'
import { MASK, type Masker, secretsIn } from './secrets.js'

const MAX_OUTPUT = 8 * 1024 * 1024
const LINGER = 2000
const TERM_GRACE = 1000
/** Characters that may be emitted before the journal must catch up. */
const OUTPUT_AHEAD = 256 * 1024
/** The shell becomes the command only once told to, on descriptor 3. If the owner dies first, it never does. */
const GATE = `read -r ${TAG_VARIABLE} <&3 || exit 125; export ${TAG_VARIABLE}; exec "$@" 3<&-`
/** Opens stdin for writing, so that a read fails. */
const UNREADABLE = ' 0>/dev/null'

const SHELL_NAME = /^[a-z_]\w*$/i

/** Where sh is dash, it drops variables with names such as `a.b` or `a-b`. Bash hands them on. */
const shellFor = (env: object) =>
  Object.keys(env).every((name) => SHELL_NAME.test(name)) || !existsSync('/bin/bash') ? '/bin/sh' : '/bin/bash'

const isText = (value: unknown) => typeof value === 'string' && !value.includes('\0')

export function checkProcess(command: string, args: readonly string[], options: ProcessOptions): void {
  const refuse = (what: string) => new UsageError('invalid_argument', `exec needs ${what}.`)
  if (!command || !Array.isArray(args) || ![command, ...args].every(isText)) {
    throw refuse('a command, and its arguments as a list of strings without NUL')
  }
  const { cwd = '', env = {}, stdin = '', maxOutput = 0, linger } = checkOptions(options)
  if (!isText(cwd)) throw refuse('a path as its cwd')
  if (!env || typeof env !== 'object' || Array.isArray(env) || !Object.entries(env).flat().map(String).every(isText)) {
    throw refuse('an object of strings without NUL as its env')
  }
  if (!['string', 'function'].includes(typeof stdin) && !(stdin instanceof Uint8Array) && stdin !== false) {
    throw refuse('a string, bytes, or a function that gives a stream as its stdin')
  }
  if (!(maxOutput >= 0)) throw refuse('a number of characters as its maxOutput')
  checkDuration('linger', linger)
}

/** What a process needs from the step that runs it. */
export interface ProcessHost {
  readonly workspace: Workspace | undefined
  readonly cancellation: Cancellation
  readonly masker: Masker
  spawned(leader: ProcessIdentity): void
  emit(name: string, data: unknown): void
  durable(): Promise<void>
}

/** Keeps the start and the end of a text of any length. */
class Excerpt {
  private text = ''
  private omitted = 0

  constructor(private readonly limit: number) {}

  add(text: string) {
    this.text += text
    if (this.text.length > this.limit * 2) this.trim()
  }

  /** The journal keeps bytes that are not UTF-8. This is for code and models, which expect proper text. */
  toString() {
    this.trim()
    const middle = this.limit >> 1
    const gap = this.omitted > 0 ? `\n[${this.omitted} characters left out]\n` : ''
    return (this.text.slice(0, middle) + gap + this.text.slice(middle)).replace(/\p{Cs}/gu, '\ufffd')
  }

  private trim() {
    const excess = this.text.length - this.limit
    if (excess <= 0) return
    const middle = this.limit >> 1
    this.text = this.text.slice(0, middle) + this.text.slice(middle + excess)
    this.omitted += excess
  }
}

/** Writes a source into a pipe, as fast as that is read, and gives each piece as well. */
async function* passOn(source: AsyncIterable<Uint8Array>, pipe: Writable) {
  for await (const bytes of source) {
    if (pipe.destroyed) return
    yield bytes
    await new Promise((resolve) => pipe.write(bytes, resolve))
  }
  if (!pipe.destroyed) pipe.end()
}

/** Runs a process in a group of its own, and returns only when that group is gone. */
export async function runProcess(
  host: ProcessHost,
  command: string,
  args: readonly string[],
  options: ProcessOptions,
): Promise<ExecResult> {
  const { workspace, cancellation } = host
  const cwd = resolve(workspace?.root ?? '', options.cwd ?? '')
  const masker = host.masker.and(secretsIn(options.env ?? {}))
  const env = {
    ...environmentFor(workspace?.placement === 'per-session' ? dirname(workspace.root) : undefined),
    ...options.env,
  }
  const { stdin: input } = options
  const pipes = await outputPipes()
  const [out, err] = pipes
  // Some failures to start are thrown, and others are emitted.
  async function start() {
    const child = spawn(shellFor(env), ['-c', input === false ? GATE + UNREADABLE : GATE, 'belay', command, ...args], {
      argv0: 'sh',
      cwd,
      env,
      detached: true,
      stdio: [input ? 'pipe' : 'ignore', out?.writeEnd ?? 'pipe', err?.writeEnd ?? 'pipe', 'pipe'],
    })
    const exit = handled(once(child, 'exit') as Promise<[number | null, NodeJS.Signals]>)
    await once(child, 'spawn')
    return { child, exit }
  }
  const starting = start()
  for (const { writeEnd } of pipes) closeSync(writeEnd)
  const { child, exit } = await starting.catch((cause: unknown) => {
    for (const { reader } of pipes) reader.destroy()
    const advice = hasCode(cause, 'E2BIG') ? 'Pass long text as stdin, or in a file' : 'Check that folder'
    throw new StepError('exec_failed', `Could not run ${command} in ${cwd}: ${messageOf(cause)}. ${advice}.`, { cause })
  })

  const pid = child.pid as number
  const leader = { ...systemProcesses.self, pid, started: inspectProcess(pid)?.started ?? '' }
  const { stdin } = child
  const [stdout, stderr] = [out?.reader ?? child.stdout, err?.reader ?? child.stderr] as [Readable, Readable]
  const gate = child.stdio[3] as Writable
  const excerpts = {
    stdout: new Excerpt(options.maxOutput ?? MAX_OUTPUT),
    stderr: new Excerpt(options.maxOutput ?? MAX_OUTPUT),
  }
  let ahead = 0
  let catchingUp: Promise<void> | undefined

  async function record(name: string, stream: AsyncIterable<Uint8Array>, see: (text: string) => void) {
    for await (const text of masker.stream(decodeExactly(stream as AsyncIterable<Buffer>))) {
      see(text)
      host.emit(name, text)
      ahead += text.length
      if (ahead < OUTPUT_AHEAD) continue
      ahead = 0
      catchingUp = host.durable()
      await catchingUp
    }
  }
  const relay = (name: 'stdout' | 'stderr', stream: Readable) =>
    record(name, stream, (text) => excerpts[name].add(text))
  const relays = handled(Promise.all([relay('stdout', stdout), relay('stderr', stderr)]))

  /** If the source fails, so does this, and the process never sees an end that its input did not have. */
  async function feed(source: () => AsyncIterable<Uint8Array>, pipe: Writable) {
    let masked = false
    await record('stdin', passOn(source(), pipe), (text) => (masked ||= text.includes(MASK)))
    if (pipe.writableEnded) host.emit('stdin.ended', { masked })
  }
  // A command is free not to read its input.
  for (const pipe of [stdin, gate]) pipe?.on('error', ignore)

  let hasEnded = false
  try {
    host.spawned(leader)
    await host.durable()
    if (!cancellation.reason) gate.end(`${tagOf(leader)}\n`)
    const fed = typeof input === 'function' ? feed(input, stdin as Writable) : Promise.resolve(stdin?.end(input))
    await cancellation.until(Promise.race([exit, fed.then(() => exit)]))
    hasEnded = await groupEndsWithin(leader, options.linger ?? LINGER, () => cancellation.reason !== undefined)
  } finally {
    if (!hasEnded) await killGroup(leader, TERM_GRACE)
    // A daemon that left the group may hold the pipes open for ever. What is in them already is still read.
    let awaited: typeof catchingUp
    while (!(await settlesWithin(relays, LINGER)) && awaited !== catchingUp) {
      awaited = catchingUp
      await awaited?.catch(ignore)
    }
    for (const pipe of [stdin, stdout, stderr, gate]) pipe?.destroy()
  }
  if (cancellation.reason) throw cancellation.reason
  const [code, signal] = await exit
  return {
    exitCode: code ?? 128 + constants.signals[signal],
    stdout: excerpts.stdout.toString(),
    stderr: excerpts.stderr.toString(),
  }
}
