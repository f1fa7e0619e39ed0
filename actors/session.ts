import type { Store as ViewStore } from '@xstate/store'
import type { Actor } from 'xstate'
import type { SessionState } from '../events/state.js'
import type { sessionMachine } from '../machines/session.js'
import type { Change } from '../workspace/index.js'

export interface SendOptions {
  /** Sending the same key again runs nothing, and gives the first call's output, from any process at any time. */
  key?: string
}

export interface Submission<Output> {
  readonly turnId: string
  /** Safe to ignore. */
  readonly result: Promise<Output>
}

/** Reaches a session, whichever process owns it. */
export interface SessionHandle<Input = unknown, Output = unknown> {
  readonly id: string
  /** Runs a turn and returns its output. Turns run one at a time, in order. */
  send(input: Input, options?: SendOptions): Promise<Output>
  /** Resolves once the input is durable. */
  submit(input: Input, options?: SendOptions): Promise<Submission<Output>>
  /** The first answer wins. Any other is refused with `ask_not_open`. */
  answer(askId: string, value: unknown): Promise<void>
  /** Answers the current turn's next question of this name, now or when it asks. */
  tell(name: string, value: unknown, options?: SendOptions): Promise<void>
  /** Ends a turn, by default the current one, with an `interrupted` error. Does nothing if it has ended. */
  interrupt(turnId?: string): Promise<void>
}

export interface RestoreOptions {
  /** Only say what would change. */
  dryRun?: boolean
}

export interface Restored {
  readonly changes: Change[]
  /** The target's files that kept changing while they were captured, and so may not be whole. */
  readonly tornFiles: readonly string[]
  /** The seq to rewind to, to undo it. Undefined after a dry run. */
  readonly undo: number | undefined
}

export interface ShutdownOptions {
  /** Milliseconds that running steps get to finish before they are cut off. Default 30,000. */
  grace?: number
  /** Also remove a per-session folder, once it is saved. A resume rebuilds it. */
  discard?: boolean
}

export type SessionView = Pick<ViewStore<SessionState, never, never>, 'get' | 'getSnapshot' | 'subscribe' | 'select'>
export type SessionActor = Pick<Actor<typeof sessionMachine>, 'getSnapshot' | 'subscribe'>

/** A live session that this process owns. */
export interface Session<Input = unknown, Output = unknown, Root = string | undefined>
  extends SessionHandle<Input, Output>,
    AsyncDisposable {
  /** The workspace's absolute path. Undefined in a session without files. */
  readonly root: Root
  /** The durable state. */
  readonly view: SessionView
  readonly actor: SessionActor
  /** Resolves when the session has let go, with the reason unless that was a shutdown. Never rejects. */
  readonly closed: Promise<{ error?: Error }>
  /** Resolves when no turn can go on without an input, an answer, a deadline or an advance. */
  idle(): Promise<void>
  checkpointWorkspace(): Promise<string>
  restoreWorkspace(ref: string, options?: RestoreOptions): Promise<Restored>
  /** Takes files and memory back to the last turn boundary at or before `seq`, which is `to` in the result. */
  rewind(seq: number, options?: RestoreOptions): Promise<Restored & { readonly to: number }>
  /** In a fork from inside a turn: runs the next step, and resolves when the turn pauses again or ends. */
  advance(): Promise<SessionState>
  /** In a fork from inside a turn: stops pausing, and returns the turn's output. */
  proceed(): Promise<Output>
  shutdown(options?: ShutdownOptions): Promise<void>
}
