import { assign, setup } from 'xstate'
import type { Phase } from '../events/types.js'

/** Milliseconds that running steps get to finish at a shutdown. */
export const DEFAULT_GRACE = 30_000

/** Why a session is unwinding. Without `error` it is a shutdown. */
export interface Ending {
  readonly during: Phase
  readonly error?: unknown
  /** Whether the start was called off, by its signal or by the closing of the store. */
  readonly isAbort?: boolean
  /** Milliseconds that running steps get to finish. Without it they are cut off at once. */
  readonly grace?: number
  /** Whether to remove the folder once it is saved. */
  readonly discard?: boolean
  /** A first start that is given up for good, so that what it wrote is removed. */
  readonly isFailedStart: boolean
}

export type SessionChartEvent =
  /** The work of the present state has finished. */
  | { type: 'done' }
  /** The signal of a start or a resume. */
  | { type: 'abort'; error: unknown; isStoreAway: boolean }
  /** The state's work, the journal or the files have failed. `isStoreAway` says that the store is down or closing. */
  | { type: 'fail'; error: unknown; isStoreAway: boolean }
  | { type: 'shutdown'; grace?: number | undefined; discard?: boolean | undefined }
  | { type: 'storeClosing'; error: unknown; isStoreAway: true }

export interface SessionChartInput {
  readonly isResume: boolean
  /** A first start that others wait for: a requested session, or a child. An outage here must not make it fail for good. */
  readonly isOwed: boolean
  /** Whether this owner has made its first append. */
  hasClaimed(): boolean
}

/** The work of each state. It answers with `done` or `fail`. */
export type Effect = 'resolveOptions' | 'allocate' | 'materialize' | 'checkpoint' | 'startLoop' | 'serve' | 'unwind'

// `actors/session/lifecycle.ts` supplies the empty actions.
// Effects are actions and not invoked actors, because XState drops what an invoked promise acquires after its state
// has been left, and because five more actors would double the cost of a start.
const chart = setup({
  types: {
    input: {} as SessionChartInput,
    context: {} as SessionChartInput & { ending?: Ending },
    events: {} as SessionChartEvent,
  },
  actions: {
    perform: (_args, _params: { state: Phase; effect: Effect }) => {},
    cancelStart: () => {},
    cutOffSteps: () => {},
    noteEnding: assign(({ event }, { during, isFailedStart }: Pick<Ending, 'during' | 'isFailedStart'>) => {
      const error = 'error' in event ? event.error : undefined
      return { ending: { during, isFailedStart, error, isAbort: event.type !== 'fail' } }
    }),
    noteShutdown: assign(({ event }) => {
      const { grace = DEFAULT_GRACE, discard } = event.type === 'shutdown' ? event : { grace: 0, discard: false }
      return { ending: { during: 'live', isFailedStart: false, grace, discard } as const }
    }),
  },
  guards: {
    isResume: ({ context }) => context.isResume,
    /** The session exists and others rely on it, so it is left for the next owner to finish, as after a crash. */
    isLeftToNextOwner: ({ context, event }) =>
      context.isOwed && 'isStoreAway' in event && event.isStoreAway && context.hasClaimed(),
    isFailedStart: ({ context }) => context.ending?.isFailedStart === true,
    hasNoGrace: ({ event }) => event.type === 'shutdown' && event.grace === 0,
  },
})

const perform = (state: Phase, effect: Effect) => ({ type: 'perform', params: { state, effect } }) as const
const noteEnding = (during: Phase, isFailedStart: boolean) =>
  ({ type: 'noteEnding', params: { during, isFailedStart } }) as const

/** A state on the way to `live`. Whatever ends it early gives the start up, unless the session can be left as it is. */
function starting<Next extends string>(state: Phase, effect: Effect, next: Next) {
  const target = state === 'resolvingOptions' ? 'refused' : 'unwinding'
  const end = [
    { guard: 'isResume', target, actions: ['cancelStart', noteEnding(state, false)] },
    { guard: 'isLeftToNextOwner', target, actions: ['cancelStart', noteEnding(state, false)] },
    { target, actions: ['cancelStart', noteEnding(state, true)] },
  ] as const
  return { entry: perform(state, effect), on: { done: next, abort: end, fail: end, storeClosing: end } } as const
}

/**
 * The life of a session under one owner. A first start and a resume walk the same states. An owner that crashes
 * leaves no trace here: `reconcile` finds its session, and the next owner begins again at the top.
 */
export const sessionMachine = chart.createMachine({
  id: 'session',
  context: ({ input }) => input,
  initial: 'resolvingOptions',
  states: {
    resolvingOptions: starting('resolvingOptions', 'resolveOptions', 'allocating'),
    allocating: starting('allocating', 'allocate', 'materializing'),
    materializing: starting('materializing', 'materialize', 'checkpointing'),
    checkpointing: starting('checkpointing', 'checkpoint', 'startingLoop'),
    startingLoop: starting('startingLoop', 'startLoop', 'live'),
    // An abort has no effect from here on.
    live: {
      entry: perform('live', 'serve'),
      on: {
        shutdown: { target: 'unwinding', actions: 'noteShutdown' },
        storeClosing: { target: 'unwinding', actions: 'noteShutdown' },
        fail: { target: 'unwinding', actions: noteEnding('live', false) },
      },
    },
    // Running steps get their grace, unless trouble or a second, harder request ends that.
    unwinding: {
      entry: perform('unwinding', 'unwind'),
      on: {
        fail: { actions: 'cutOffSteps' },
        storeClosing: { actions: 'cutOffSteps' },
        shutdown: { guard: 'hasNoGrace', actions: 'cutOffSteps' },
        done: [{ guard: 'isFailedStart', target: 'failed' }, { target: 'stopped' }],
      },
    },
    refused: { type: 'final' },
    stopped: { type: 'final' },
    failed: { type: 'final' },
  },
})
