import { resolve } from 'node:path'
import type { Writable } from 'node:stream'
import { type Cancellation, handled, ignore, settlesWithin } from '../../async/waiting.js'
import { UsageError } from '../../errors.js'
import { is, type Rules, rule } from '../../options.js'
import { type Copy, commandIn } from '../../placement/earlier-paths.js'
import { type Command, hasTerminal, openTerminal, startProcess } from '../../process/index.js'
import type { ProcessIdentity } from '../../processes.js'
import { decodeExactly } from '../../workspace/index.js'
import type { ExecResult, ProcessOptions, ServiceOptions } from '../loop.js'
import type { SessionResources } from '../session/resources.js'
import { MASK, type Masker, secretsIn } from './secrets.js'

const MAX_OUTPUT = 8 * 1024 * 1024
const LINGER = 2000
const TERM_GRACE = 1000
/** Characters that may be emitted before the journal must catch up. */
const OUTPUT_AHEAD = 256 * 1024

const isText = (value: unknown) => typeof value === 'string' && !value.includes('\0')

export function checkCommand(command: string, args: readonly string[]): void {
  if (command && Array.isArray(args) && [command, ...args].every(isText)) return
  throw new UsageError('invalid_argument', 'exec needs a command, and its arguments as a list of strings without NUL.')
}

export const PROCESS_OPTIONS: Rules<ProcessOptions> = {
  cwd: rule('a path', isText),
  env: rule(
    'an object of strings without NUL',
    (env) =>
      !!env && typeof env === 'object' && !Array.isArray(env) && Object.entries(env).flat().map(String).every(isText),
  ),
  stdin: rule(
    'a string, bytes, false, or a function that gives a stream',
    (stdin) => ['string', 'function'].includes(typeof stdin) || stdin instanceof Uint8Array || stdin === false,
  ),
  maxOutput: is.atLeast(0),
  linger: is.duration,
  tty: is.boolean,
}

/** What a process needs from the step or service that runs it. */
export interface ProcessHost {
  readonly copy: Copy | undefined
  readonly cancellation: Cancellation
  readonly masker: Masker
  spawned(leader: ProcessIdentity): void
  /** Its command has been let run, and sees the copy at these earlier paths. */
  begun?(covered: readonly string[]): void
  emit(name: string, data: unknown): void
  durable(): Promise<void>
}

export function copyOf({ files, journal: { state }, rig }: SessionResources): Copy | undefined {
  if (!files) return undefined
  return {
    store: rig.store,
    folder: files.folder,
    root: files.workspace.root,
    formerRoots: state.formerRoots,
    version: state.ref ?? '',
    isOwn: files.strategy.isOwn,
    cover: rig.workspace?.cover,
  }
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

type Options = ProcessOptions & Pick<ServiceOptions, 'attach' | 'mentions'>

/** Starts a process, connected to pipes, to a terminal, or to this process's own streams. */
async function start(command: Command, { stdin, tty, attach }: Options) {
  if (tty || (attach && hasTerminal())) {
    const terminal = await openTerminal()
    try {
      return {
        terminal,
        child: await startProcess(command, { stdin: 'empty', output: 'ignore', terminal: terminal.path }),
      }
    } catch (error) {
      terminal.hangUp()
      terminal.close()
      throw error
    }
  }
  const piped = { stdin: stdin === false ? 'unreadable' : stdin ? 'pipe' : 'empty', output: 'pipe' } as const
  return { child: await startProcess(command, attach ? { stdin: 'inherit', output: 'inherit' } : piped) }
}

/** Runs a process, and returns only when it and all that it started are gone. */
export async function runProcess(
  host: ProcessHost,
  command: string,
  args: readonly string[],
  options: Options,
): Promise<ExecResult> {
  const { copy, cancellation } = host
  const cwd = resolve(copy?.root ?? '', options.cwd ?? '')
  const masker = host.masker.and(secretsIn(options.env ?? {}))
  const { stdin: input } = options
  const { covered, ...placed } = await commandIn(copy, { command, args, cwd, env: options.env ?? {} }, options.mentions)
  const { child, terminal } = await start(placed, options)
  const { tree, exit, stdin } = child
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
  async function relay(name: 'stdout' | 'stderr', stream: AsyncIterable<Uint8Array> | null) {
    if (stream && options.attach) for await (const _ of stream);
    else if (stream) await record(name, stream, (text) => excerpts[name].add(text))
  }
  const relays = handled(
    Promise.all([relay('stdout', terminal?.output ?? child.stdout), relay('stderr', child.stderr)]),
  )

  /** If the source fails, so does this, and the process never sees an end that its input did not have. */
  async function feed(source: () => AsyncIterable<Uint8Array>, pipe: Writable) {
    let masked = false
    await record('stdin', passOn(source(), pipe), (text) => (masked ||= text.includes(MASK)))
    if (pipe.writableEnded) host.emit('stdin.ended', { masked })
  }

  let hasEnded = false
  try {
    host.spawned(tree.leader)
    if (covered.length > 0) host.emit('covered', covered)
    await host.durable()
    await cancellation.until(child.ready)
    if (!cancellation.reason) {
      child.begin()
      host.begun?.(covered)
    }
    const fed = stdin && typeof input === 'function' ? feed(input, stdin) : Promise.resolve(stdin?.end(input))
    await cancellation.until(Promise.race([exit, fed.then(() => exit)]))
    hasEnded = await tree.endsWithin(options.linger ?? LINGER, () => cancellation.reason !== undefined)
  } finally {
    if (!hasEnded) await tree.kill(TERM_GRACE)
    terminal?.hangUp()
    // A process that could not be found may hold the pipes open for ever. What is in them already is still read.
    let awaited: typeof catchingUp
    while (!(await settlesWithin(relays, LINGER)) && awaited !== catchingUp) {
      awaited = catchingUp
      await awaited?.catch(ignore)
    }
    terminal?.close()
    await child.close()
  }
  if (cancellation.reason) throw cancellation.reason
  return {
    exitCode: await exit,
    stdout: excerpts.stdout.toString(),
    stderr: excerpts.stderr.toString(),
  }
}
