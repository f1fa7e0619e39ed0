import type { ProcessIdentity } from '../processes.js'
import type { StoredError } from './stored-error.js'

export type EarlyPhase = 'resolvingOptions' | 'allocating' | 'materializing' | 'checkpointing'
export type Phase = EarlyPhase | 'startingLoop' | 'live' | 'unwinding' | 'stopped' | 'failed'
export type Placement = 'per-session' | 'exclusive' | 'shared'
export type Labels = Readonly<Record<string, string>>
export type Version = string | number

/** One open handle on one store, in one process. */
export interface Owner {
  readonly id: string
  readonly store: string
  readonly process: ProcessIdentity
  /** Unset in Belay 0.1.0, which gave the files that it wrote the present time, in any order. */
  readonly keepsTimes?: true
}

export interface Workspace {
  readonly placement: Placement
  readonly root: string
  /** Tells this folder from any other that had the same path, here or on another machine. */
  readonly identity: string
  readonly gitignore: boolean
}

/** Keeps the first `keep` items of the memory, then appends `add`. */
export interface MemoryChange {
  readonly keep: number
  readonly add: readonly unknown[]
}

/**
 * `seed` and `baseline` open a journal. `found` is what changed outside any step. `salvage` is what was there
 * before a restore, and `restore` what is there after it.
 */
export type CheckpointCause =
  'seed' | 'baseline' | 'step' | 'turn' | 'found' | 'manual' | 'salvage' | 'restore' | 'shutdown'

/** How an owner left the files: all `saved`, or `busy` with a step that would not stop. Otherwise as after a crash. */
export type FilesLeft = 'saved' | 'busy'

type InTurn = { turnId: string }
type InStep = InTurn & { stepId: number }

/** The fields of each type of event. */
export interface EventFields {
  'workspace.checkpointed': Partial<InStep> & {
    ref: string
    cause: CheckpointCause
    /** Whether others may have been writing meanwhile, as in a shared root, or as to the `tornFiles`. */
    torn?: true
    /** Names the files' times and source. Belay 0.1.0 wrote none. */
    capture?: string
    tornFiles?: readonly string[]
    /** Its step ran beside another, so some of these changes may be that one's. */
    overlapped?: true
  }
  'workspace.restoring': { ref: string; cause: 'rollback' | 'restore' | 'rewind'; to?: number; capture?: string }
  'session.created': {
    /** Random, to tell the session from any that had its id before. */
    incarnation: number
    loop: string
    labels: Labels
    entered: Readonly<Record<EarlyPhase, number>>
    owner?: Owner
    workspace?: Workspace
    parent?: string
    forkOf?: { readonly id: string; readonly seq: number }
    /** The folders of the sessions that it descends from. */
    formerRoots?: readonly string[]
  }
  'session.claimed': { owner: Owner; workspace?: Workspace }
  'session.entered': { state: Phase; error?: StoredError; files?: FilesLeft; wakeAt?: number }
  'session.parked': { error: StoredError }
  'memory.changed': { memory: MemoryChange }
  'turn.submitted': InTurn & { input: unknown; key?: string }
  'turn.started': InTurn & { version: Version }
  'turn.emitted': InTurn & { stepId?: number; attempt?: number; name: string; data: unknown }
  'turn.told': InTurn & { name: string; value: unknown; key?: string }
  'turn.paused': InTurn & { paused: boolean }
  'turn.interrupted': InTurn
  'turn.completed': InTurn & { output: unknown; memory?: MemoryChange }
  'turn.failed': InTurn & { error: StoredError; memory?: MemoryChange }
  'step.started': InStep & { name: string; attempt: number; input?: unknown }
  'step.spawned': InStep & { leader: ProcessIdentity }
  /** `keeps` is a snapshot that the value names, such as a child's. It and its `capture` are kept with the journal. */
  'step.completed': InStep & { name: string; value: unknown; keeps?: string; capture?: string }
  /** With `retryAt`, only this attempt failed. */
  'step.failed': InStep & { name: string; error: StoredError; retryAt?: number }
  'sleep.started': InStep & { until: number }
  'sleep.ended': InStep & { error?: StoredError }
  /** With `fresh`, what the turn was told earlier by that name is dropped. */
  'ask.opened': InStep & { askId: string; name: string; data: unknown; until?: number; fresh?: true }
  /** `by` identifies the call that gave the answer; without it, the answer was the oldest thing told by that name. */
  'ask.answered': InStep & { askId: string; value: unknown; by?: string }
  'ask.closed': InStep & { askId: string; error: StoredError }
  'service.started': { name: string; leader: ProcessIdentity }
  /** `stream` is what a step's process would emit it as, such as `stdout`. */
  'service.emitted': { name: string; stream: string; data: unknown }
  /** Without `exitCode`, it was stopped. */
  'service.ended': { name: string; exitCode?: number }
}

export type EventType = keyof EventFields
/** An event before the journal has given it a place. */
export type Fact<T extends EventType = EventType> = { [K in T]: Readonly<{ type: K } & EventFields[K]> }[T]
export type SessionEvent<T extends EventType = EventType> = Fact<T> &
  Readonly<{ sessionId: string; seq: number; at: number }>
