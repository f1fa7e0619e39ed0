import { assign, setup } from 'xstate'
import type { Phase } from '../events/types.js'

/** Why a session is unwinding. Without `error` it is a shutdown. */
export interface Ending {
  readonly during: Phase
  readonly error?: unknown
  /** Whether the error is the reason of the start's signal. */
  readonly isAbort?: boolean
  /** For a start that others rely on: whether it is left for the next owner to finish, as after a crash. */
  readonly isHandOver?: boolean
  /** Milliseconds that running steps get to finish. */
  readonly grace?: number
  /** Whether to remove the folder once it is saved. */
  readonly discard?: boolean
}

export const isFailedStart = (isResume: boolean, ending: Ending | undefined): boolean =>
  !isResume && ending?.during !== 'live' && !ending?.isHandOver

/** The work of each state. It answers with `done`, or with `end` and an error. */
export type Effect = 'resolveOptions' | 'allocate' | 'materialize' | 'checkpoint' | 'startLoop' | 'serve' | 'unwind'

// Effects are actions and not invoked actors, because XState drops what an invoked promise acquires after its state
// has been left, and because five more actors would double the cost of a start.
const chart = setup({
  types: {
    input: {} as { isResume: boolean },
    context: {} as { isResume: boolean; ending?: Ending },
    events: {} as { type: 'done' } | ({ type: 'end' } & Omit<Ending, 'during'>),
  },
  actions: {
    perform: (_args, _params: { state: Phase; effect: Effect }) => {},
    noteEnding: assign(({ event }, during: Phase) => ({ ending: { ...event, during } })),
  },
  guards: {
    isFailedStart: ({ context }) => isFailedStart(context.isResume, context.ending),
  },
})

const perform = (state: Phase, effect: Effect) => ({ type: 'perform', params: { state, effect } }) as const
const endIn = <Target extends string>(target: Target, during: Phase) =>
  ({ target, actions: { type: 'noteEnding', params: during } }) as const

/** The life of a session under one owner. A first start and a resume walk the same states. */
export const sessionMachine = chart.createMachine({
  id: 'session',
  context: ({ input }) => input,
  initial: 'resolvingOptions',
  states: {
    resolvingOptions: {
      entry: perform('resolvingOptions', 'resolveOptions'),
      on: { done: 'allocating', end: endIn('refused', 'resolvingOptions') },
    },
    allocating: {
      entry: perform('allocating', 'allocate'),
      on: { done: 'materializing', end: endIn('unwinding', 'allocating') },
    },
    materializing: {
      entry: perform('materializing', 'materialize'),
      on: { done: 'checkpointing', end: endIn('unwinding', 'materializing') },
    },
    checkpointing: {
      entry: perform('checkpointing', 'checkpoint'),
      on: { done: 'startingLoop', end: endIn('unwinding', 'checkpointing') },
    },
    startingLoop: {
      entry: perform('startingLoop', 'startLoop'),
      on: { done: 'live', end: endIn('unwinding', 'startingLoop') },
    },
    live: {
      entry: perform('live', 'serve'),
      on: { end: endIn('unwinding', 'live') },
    },
    unwinding: {
      entry: perform('unwinding', 'unwind'),
      on: { done: [{ guard: 'isFailedStart', target: 'failed' }, { target: 'stopped' }] },
    },
    refused: { type: 'final' },
    stopped: { type: 'final' },
    failed: { type: 'final' },
  },
})
