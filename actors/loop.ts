import type { Labels, Version } from '../events/types.js'
import { checkKnown, checkOptions, is, type Rules } from '../options.js'
import type { Store } from '../store-adapters/store.js'
import type { Change } from '../workspace/index.js'

export interface RetryOptions {
  /** How many times the function may fail or succeed in all. */
  attempts: number
  /** Milliseconds before the second attempt, doubling after that. Default 200. */
  delay?: number
  /** Default 30,000. */
  maxDelay?: number
  /** Given what was thrown: false gives up at once, and a number is the milliseconds to wait this time. */
  when?: (error: unknown) => boolean | number
}

export interface WaitOptions {
  /** Cancels it: the outcome is then a `cancelled` error. */
  signal?: AbortSignal
}

export interface AskOptions extends WaitOptions {
  /** Milliseconds until it fails with `ask_timeout`. */
  timeout?: number
  /** Drops what the turn was told under this name before it asked. */
  fresh?: boolean
}

export interface StepOptions extends WaitOptions {
  /** False if it touches no files, or the only paths that it touches. By default it may touch any. */
  files?: false | readonly string[]
  /** Runs beside other steps that touch files, instead of waiting for them. Their changes may then be mixed. */
  overlaps?: boolean
  /** Recorded, for debugging. */
  input?: unknown
  /** If it is cut off, it throws `StepOutcomeUnknownError` instead of running again. */
  once?: boolean
  /** A number is how many more times to try after a failure. */
  retry?: number | RetryOptions
  /** Milliseconds for each attempt. */
  timeout?: number
}

export interface ProcessOptions {
  /** Relative to the workspace. */
  cwd?: string
  /** Added to the inherited environment; undefined removes a variable. */
  env?: Readonly<Record<string, string | undefined>>
  /**
   * A function is called for each attempt. What it gives is passed on as it comes, and emitted as `stdin`, then
   * `stdin.ended`. With `false`, a read fails, as under nohup. By default the input is empty.
   */
  stdin?: string | Uint8Array | false | (() => AsyncIterable<Uint8Array>)
  /** Characters of each stream to return, taken from its start and its end. Default 8 Mi. All of it is emitted. */
  maxOutput?: number
  /** Milliseconds that its background processes may outlive it before they are killed. Default 2,000. */
  linger?: number
  /** Runs it on this process's terminal. What it shows there is its `stdout`. What is typed is not recorded. */
  tty?: boolean
}

export interface ServiceOptions extends WaitOptions, Pick<ProcessOptions, 'cwd' | 'env' | 'stdin'> {
  /** When it can be used: once its output matches, a port on this machine listens, or a function gives true. */
  ready?: RegExp | { port: number } | (() => unknown)
  /** Milliseconds until a service that is not ready is stopped, with `service_not_ready`. Default 60,000. */
  readyTimeout?: number
  /** Gives it this process's terminal, or else its stdin, stdout and stderr. Its output is then not journaled. */
  attach?: boolean
  /** Text that it will act on. Earlier paths of the files that this names lead to the copy, where they can. */
  mentions?: string
}

/** A service that has become ready. */
export interface Service {
  /** Its exit code, or undefined if it was stopped. Resolves once all that it started has gone. */
  readonly exited: Promise<number | undefined>
  /** The end of its output so far. */
  output(): string
  signal(signal: NodeJS.Signals): void
  stop(): Promise<void>
  /** An earlier path of the session's files that a text names, and that for this service does not lead to the copy. */
  findUncovered(text: string): string | undefined
}

export interface ExecOptions extends ProcessOptions, Omit<StepOptions, 'input' | 'overlaps'> {
  /** The step's name. By default, the command line. */
  name?: string
}

export interface ExecResult {
  /** 128 plus the signal's number if a signal ended it; 127 if the command was not found. */
  exitCode: number
  stdout: string
  stderr: string
}

export interface StepContext {
  /** Aborts on a timeout, an interrupt, or a shutdown whose grace has run out. */
  readonly signal: AbortSignal
  /** Counts from 1, across retries and crashes. */
  readonly attempt: number
  /** The same for every attempt and unlike any other step's: an idempotency key for other services. */
  readonly key: string
  /** Resolves once all that has been emitted is stored. A step that emits without end awaits it now and then. */
  readonly flush: () => Promise<void>
  /** Runs a process as part of this step. */
  readonly exec: (command: string, args?: readonly string[], options?: ProcessOptions) => Promise<ExecResult>
}

export interface ChildSession<Output> {
  readonly id: string
  /** The output of its turn. Rejects with a `TurnError` if that turn fails. */
  readonly result: Promise<Output>
  /** Waits for the result, then brings the child's changes into this workspace, as a step. */
  apply(): Promise<Change[]>
}

/** Outside its steps, a turn's code must do the same thing whenever it is given the same outcomes. */
export interface Turn<Resources = unknown, Item = unknown> {
  readonly id: string
  readonly sessionId: string
  /** The workspace's absolute path. Reading it in a session without files is an error. */
  readonly root: string
  readonly hasFiles: boolean
  readonly signal: AbortSignal
  readonly resources: Resources
  /** The version of the loop that began this turn. */
  readonly version: Version
  /** Frozen. Change it with `remember` and `forget`. */
  readonly memory: readonly Item[]
  step<T>(name: string, fn: (step: StepContext) => T | Promise<T>, options?: StepOptions): Promise<T>
  exec(command: string, args?: readonly string[], options?: ExecOptions): Promise<ExecResult>
  /** Has a process running that outlives this turn, and waits until it is ready. It starts one only if need be. */
  service(name: string, command: string, args?: readonly string[], options?: ServiceOptions): Promise<void>
  sleep(ms: number, options?: WaitOptions): Promise<void>
  /** Waits for `answer`, or for something that the turn is told under this name. */
  ask<Answer = unknown>(name: string, data?: unknown, options?: AskOptions): Promise<Answer>
  /** Runs one turn of `loop` in a new session, seeded from this one's files. */
  spawn<Input, Output>(
    loop: Loop<Input, Output>,
    input: Input,
    options?: { labels?: Labels },
  ): Promise<ChildSession<Output>>
  emit(name: string, data?: unknown): void
  remember(...items: Item[]): void
  forget(): void
}

export interface StartContext {
  readonly id: string
  /** Undefined in a session without files. */
  readonly root: string | undefined
  readonly labels: Labels
  /** Aborts if the start is cancelled. */
  readonly signal: AbortSignal
  readonly store: Store
  /** Like `turn.service`, but it is no step, and gives a handle. It works for as long as the session is live here. */
  service(
    this: void,
    name: string,
    command: string,
    args?: readonly string[],
    options?: ServiceOptions,
  ): Promise<Service>
  /** Hides the secrets that Belay knows of, for text that the loop returns or remembers. */
  mask(this: void, text: string): string
}

export interface Loop<Input = unknown, Output = unknown, Resources = unknown, Item = unknown> {
  /** Sessions are resumed only by a loop of the same name. */
  readonly name: string
  /** Recorded with each turn, so that new code can tell turns begun by old code. Default 1. */
  readonly version?: Version
  /** Builds the loop's resources, at each start and each resume. */
  start?(context: StartContext): Resources | Promise<Resources>
  turn(turn: Turn<Resources, Item>, input: Input): Output | Promise<Output>
  stop?(resources: Resources): unknown
}

const LOOP: Rules<Loop> = {
  name: is.required(is.filledString),
  version: is.version,
  start: is.function,
  turn: is.required(is.function),
  stop: is.function,
}

export const checkLoop = (loop: Loop): void => checkKnown('A loop', loop, LOOP)

export function defineLoop<Input = void, Output = void, Resources = undefined, Item = unknown>(
  loop: Loop<Input, Output, Resources, Item>,
): Loop<Input, Output, Resources, Item> {
  // `tell` is what a loop from machineLoop has besides.
  checkOptions<Loop & { tell?: unknown }>('A loop', loop, { ...LOOP, tell: is.function })
  return Object.freeze({ ...loop })
}
