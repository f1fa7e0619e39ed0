import type { ProcessIdentity } from '../processes.js'
import type { StoredError } from './stored-error.js'
import type { FilesLeft, Labels, Owner, Phase, Version, Workspace } from './types.js'

export type QueuedTurn = Readonly<{ turnId: string; input: unknown; key: string | undefined }>

export type RunningStep = Readonly<{
  stepId: number
  name: string
  attempt: number
  /** The leaders of the process groups that this attempt started. */
  leaders: readonly ProcessIdentity[]
}>

export type OpenTurn = QueuedTurn &
  Readonly<{
    /** The seq of its `turn.started`. */
    seq: number
    version: Version
    interrupted: boolean
    /** In a fork: its steps start only when it is advanced. */
    paused: boolean
    steps: readonly RunningStep[]
    sleeps: readonly Readonly<{ stepId: number; until: number }>[]
  }>

export type Ask = Readonly<{
  askId: string
  turnId: string
  stepId: number
  name: string
  data: unknown
  until: number | undefined
}>

/** Everything durable about a session at one event. Only `memory` grows with its history. */
export type SessionState = Readonly<{
  id: string
  /** Tells the session from any that had its id before. It is 0 until the session exists. */
  incarnation: number
  seq: number
  /** When the event at `seq` happened, in milliseconds since 1970, like every time here. */
  at: number
  createdAt: number
  loop: string
  labels: Labels
  parent: string | undefined
  forkOf: Readonly<{ id: string; seq: number }> | undefined
  state: Phase
  /** The states that it passed under its latest owner. */
  lifecycle: readonly Readonly<{ state: Phase; at: number }>[]
  hasBeenLive: boolean
  /** Its latest owner, who has let go if the state is `stopped` or `failed`. */
  owner: Owner | undefined
  /** Why it last stopped, unless that was a shutdown. */
  error: StoredError | undefined
  /** Whether a supervisor has given up on it, because of `error`. */
  parked: boolean
  /** For a stopped session: when it has work to do, where 0 is at once. */
  wakeAt: number | undefined
  workspace: Workspace | undefined
  /** The folders that it and its ancestors had before, newest last. */
  formerRoots: readonly string[]
  ref: string | undefined
  /** The times and source of the files at `ref`. */
  capture: string | undefined
  /** Those of the files that kept changing while they were captured. */
  tornFiles: readonly string[]
  /** The target of a restore that has not finished. */
  restoring: string | undefined
  restoringCapture: string | undefined
  filesLeft: FilesLeft | undefined
  memory: readonly unknown[]
  queue: readonly QueuedTurn[]
  turn: OpenTurn | undefined
  asks: readonly Ask[]
  /** What turns were told and have not asked for yet. */
  told: readonly Readonly<{ turnId: string; name: string; value: unknown }>[]
  turnsEnded: number
  /** The services that have started, and are not known to have ended. */
  services: readonly Readonly<{ name: string; leader: ProcessIdentity }>[]
}>

/** The state before any event. */
export const blankState = (id: string): SessionState => ({
  id,
  incarnation: 0,
  seq: 0,
  at: 0,
  createdAt: 0,
  loop: '',
  labels: {},
  parent: undefined,
  forkOf: undefined,
  state: 'checkpointing',
  lifecycle: [],
  hasBeenLive: false,
  owner: undefined,
  error: undefined,
  parked: false,
  wakeAt: undefined,
  workspace: undefined,
  formerRoots: [],
  ref: undefined,
  capture: undefined,
  tornFiles: [],
  restoring: undefined,
  restoringCapture: undefined,
  filesLeft: undefined,
  memory: [],
  queue: [],
  turn: undefined,
  asks: [],
  told: [],
  turnsEnded: 0,
  services: [],
})

export const isAtRest = ({ state }: SessionState): boolean => state === 'stopped' || state === 'failed'

/** Its latest owner, unless that has let go. */
export const holderOf = (state: SessionState): Owner | undefined => (isAtRest(state) ? undefined : state.owner)

/** The files that the session has, or will have once the restore that is under way has finished. */
export function filesOf(state: SessionState): { ref: string; capture: string | undefined } | undefined {
  const { ref, capture, restoring, restoringCapture } = state
  if (restoring !== undefined) return { ref: restoring, capture: restoringCapture }
  return ref === undefined ? undefined : { ref, capture }
}

/** Files remember for themselves which paths they name. This many more are kept for commands that name one. */
const MAX_FORMER_ROOTS = 32

/** The former folders of the files that are taken from this state to another folder. */
export function rootsBehind({ formerRoots, workspace }: SessionState, next?: string): string[] {
  const roots = new Set(workspace ? [...formerRoots, workspace.root] : formerRoots)
  return [...roots].filter((root) => root !== next).slice(-MAX_FORMER_ROOTS)
}

/** The processes of its running steps and its services. */
export const leadersOf = ({ turn, services }: SessionState) => [
  ...(turn?.steps.flatMap((step) => step.leaders) ?? []),
  ...services.map(({ leader }) => leader),
]

/** The turn that is open, or else the next one. */
export const currentTurn = (state: SessionState): QueuedTurn | undefined => state.turn ?? state.queue[0]

export const isUnfinished = (state: SessionState, turnId: string): boolean =>
  state.turn?.turnId === turnId || state.queue.some((queued) => queued.turnId === turnId)

/** The `key` that a step's function is given. */
export const stepKey = (
  { id, incarnation }: Pick<SessionState, 'id' | 'incarnation'>,
  { turnId, stepId }: { turnId: string; stepId: number },
): string => `${id}.${incarnation.toString(36)}.${turnId}.${stepId}`
