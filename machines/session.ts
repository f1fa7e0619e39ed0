import { assign, fromPromise, setup } from 'xstate'
import type { Phase } from '../events/types.js'

/** Why a session is unwinding. Without `error` it is a shutdown. */
export interface Ending {
  readonly during: Phase
  readonly error?: unknown
  /** Whether the error is the reason of the start's signal. */
  readonly isAbort?: boolean
  /** Milliseconds that running steps get to finish. */
  readonly grace?: number
  /** Whether to remove the folder once it is saved. */
  readonly discard?: boolean
}

export const effect = <Output, Input = void>(name: string) =>
  fromPromise<Output, Input>(() => Promise.reject(new Error(`Provide ${name}.`)))

const chart = setup({
  types: {
    input: {} as { isResume: boolean },
    context: {} as { isResume: boolean; phase: Phase; ending?: Ending },
    events: {} as { type: 'end' } & Omit<Ending, 'during'>,
  },
  actors: {
    resolveOptions: effect<void>('resolveOptions'),
    allocate: effect<void>('allocate'),
    materialize: effect<void>('materialize'),
    checkpoint: effect<void>('checkpoint'),
    startLoop: effect<void>('startLoop'),
    unwind: effect<void, Ending | undefined>('unwind'),
  },
  actions: {
    enter: assign((_, phase: Phase) => ({ phase })),
    noteEnding: assign(({ context, event }) => {
      const { error, isAbort, grace, discard } = event
      return { ending: { during: context.phase, error, isAbort, grace, discard } }
    }),
    journalPhase: () => {},
  },
  guards: {
    isFailedStart: ({ context }) => !context.isResume && context.ending?.during !== 'live',
  },
})

const entering = (phase: Phase) => [{ type: 'enter', params: phase }, 'journalPhase'] as const
const endIn = <Target extends string>(target: Target) => ({ target, actions: 'noteEnding' }) as const

/** The life of a session under one owner. A first start and a resume walk the same states. */
export const sessionMachine = chart.createMachine({
  id: 'session',
  context: ({ input }) => ({ isResume: input.isResume, phase: 'resolvingOptions' }),
  initial: 'resolvingOptions',
  states: {
    resolvingOptions: {
      invoke: { src: 'resolveOptions', onDone: 'allocating', onError: endIn('refused') },
      on: { end: endIn('refused') },
    },
    allocating: {
      entry: entering('allocating'),
      invoke: { src: 'allocate', onDone: 'materializing', onError: endIn('unwinding') },
      on: { end: endIn('unwinding') },
    },
    materializing: {
      entry: entering('materializing'),
      invoke: { src: 'materialize', onDone: 'checkpointing', onError: endIn('unwinding') },
      on: { end: endIn('unwinding') },
    },
    checkpointing: {
      entry: entering('checkpointing'),
      invoke: { src: 'checkpoint', onDone: 'startingLoop', onError: endIn('unwinding') },
      on: { end: endIn('unwinding') },
    },
    startingLoop: {
      entry: entering('startingLoop'),
      invoke: { src: 'startLoop', onDone: 'live', onError: endIn('unwinding') },
      on: { end: endIn('unwinding') },
    },
    live: {
      entry: entering('live'),
      on: { end: endIn('unwinding') },
    },
    unwinding: {
      entry: entering('unwinding'),
      invoke: {
        src: 'unwind',
        input: ({ context }) => context.ending,
        onDone: [{ guard: 'isFailedStart', target: 'failed' }, { target: 'stopped' }],
      },
    },
    refused: { type: 'final' },
    stopped: { type: 'final' },
    failed: { type: 'final' },
  },
})
