import type { InspectionEvent } from 'xstate'
import type { SessionError } from '../errors.js'
import type { Journal } from '../journal/writer.js'
import type { WorkspaceOptions } from '../placement/index.js'
import type { Store } from '../store-adapters/store.js'
import type { Progress } from '../workspace/index.js'
import type { Session } from './handles.js'
import type { Loop } from './loop.js'
import type { SessionFiles } from './session/files.js'
import type { Telemetry } from './telemetry.js'

export interface RigOptions<Input = unknown, Output = unknown> {
  readonly store: Store
  readonly loop: Loop<Input, Output>
  /** Without it, sessions have no files. */
  readonly workspace?: WorkspaceOptions
  /** Values to mask in recorded output, besides those of environment variables that are named like secrets. */
  readonly secrets?: readonly string[]
  /** Told how far the writing of a session's files has come. */
  readonly onProgress?: (progress: Progress) => void
  /** XState's inspector, given the events of each session's actors. */
  readonly inspect?: ((event: InspectionEvent) => void) | { next?: (event: InspectionEvent) => void }
}

/** Starts and resumes the sessions of any rig. Handed down, so that a turn can have child sessions. */
export interface Opener {
  start(rig: RigOptions, options: readonly unknown[], hooks?: SessionHooks): Promise<Session>
  resume(rig: RigOptions, id: string, options?: Resumption, hooks?: SessionHooks): Promise<Session>
}

export interface ResumeOptions {
  /** Cancels the resume only. */
  readonly signal?: AbortSignal
  /** Your word that the last owner of an exclusive root is dead, where Belay cannot see that for itself. */
  readonly force?: boolean
}

export interface Resumption extends ResumeOptions {
  /** Refuse at once unless the owner is known to be gone, instead of watching its heartbeat. */
  readonly refusesAtOnce?: boolean
  /** Own the session to withStoppedSession its files, without starting its loop or its turns. */
  readonly isPassive?: boolean
}

export interface SessionHooks {
  /** A first start that was promised to someone else, whom this process's own troubles must not cost the session. */
  readonly isOwed?: boolean
  /** Called when the session may have become idle or busy. */
  onActivity?(isIdle: boolean): void
  /** Called when a step or a turn has an outcome. */
  onProgress?(): void
}

/** What the parts of one running session share. */
export interface SessionParts {
  readonly rig: RigOptions
  readonly opener: Opener
  readonly journal: Journal
  readonly files: SessionFiles | undefined
  readonly telemetry: Telemetry | undefined
  /** Reports trouble that is Belay's and not the loop's. The session stops, and stays resumable. */
  suspend(cause: unknown): void
  /** The same, for trouble that has a kind of its own. */
  stop(error: SessionError): void
}
