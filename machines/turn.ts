import { assign, setup } from 'xstate'
import type { SessionState } from '../events/state.js'

interface Questions {
  folded(): SessionState
  /** Whether a restore, a rewind or a coming shutdown is keeping turns from beginning. */
  isHeld(): boolean
}

const LEAVE_IDLE = [
  { guard: 'isDraining', target: 'drained' },
  { guard: 'hasOpenTurn', target: 'replaying' },
  { guard: 'hasNextTurn', target: 'running', actions: 'beginTurn' },
] as const

/** The turns of a live session, one at a time. Its guards ask the folded state; `changed` has them asked again. */
export const turnMachine = setup({
  types: {
    input: {} as Questions,
    /** `grace` is set once the session is shutting down. */
    context: {} as Questions & { grace?: number },
    events: {} as
      | { type: 'changed' | 'caughtUp' | 'returned' | 'stepsFinished' | 'closed' | 'halt' }
      | { type: 'drain'; grace: number },
  },
  guards: {
    isDraining: ({ context }) => context.grace !== undefined,
    hasOpenTurn: ({ context }) => context.folded().turn !== undefined,
    hasNextTurn: ({ context }) => context.folded().queue.length > 0 && !context.isHeld(),
    isInterrupted: ({ context }) => context.folded().turn?.interrupted === true,
  },
  // `actors/turn/turns.ts` supplies these. `abandonTurn` stops the code, and leaves its turn open for the next owner.
  actions: {
    replayTurn: () => {},
    beginTurn: () => {},
    releaseSteps: () => {},
    finishSteps: () => {},
    closeTurn: () => {},
    abandonTurn: () => {},
  },
  delays: { grace: ({ context }) => context.grace ?? 0 },
}).createMachine({
  id: 'turn',
  context: ({ input }) => input,
  initial: 'idle',
  on: {
    drain: { actions: assign({ grace: ({ event }) => event.grace }) },
    halt: '.drained',
  },
  states: {
    idle: { always: LEAVE_IDLE, on: { changed: LEAVE_IDLE } },
    // Recorded outcomes are handed back in their order. No step starts until the last one has been.
    replaying: {
      entry: 'replayTurn',
      always: { guard: 'isDraining', target: 'drained' },
      on: { caughtUp: [{ guard: 'isInterrupted', target: 'closing' }, 'running'], returned: 'closing' },
    },
    running: {
      entry: 'releaseSteps',
      always: [
        { guard: 'isInterrupted', target: 'closing' },
        { guard: 'isDraining', target: 'draining' },
      ],
      on: { changed: {}, returned: 'closing' },
    },
    // Running steps may finish, and no other starts. The turn stays open unless its code returns.
    draining: {
      entry: 'finishSteps',
      after: { grace: 'drained' },
      on: { returned: 'closing', stepsFinished: 'drained' },
    },
    closing: {
      entry: 'closeTurn',
      on: { closed: 'idle' },
    },
    drained: { entry: 'abandonTurn', type: 'final' },
  },
})
