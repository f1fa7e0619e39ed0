import { assign, fromPromise, setup } from 'xstate'

const effect = <Input>(name: string) => fromPromise<void, Input>(() => Promise.reject(new Error(`Provide ${name}.`)))

/** A supervisor as a whole. `handOver` shuts its sessions down, and leaves their open turns to other supervisors.
 * Each session that it takes on has a `supervisedSessionMachine` of its own. */
export const supervisorMachine = setup({
  types: { context: {} as { grace?: number }, events: {} as { type: 'stop'; grace?: number } },
  actors: { prepare: effect<void>('prepare'), handOver: effect<number | undefined>('handOver') },
  actions: { startReconciling: () => {} },
}).createMachine({
  id: 'supervisor',
  context: {},
  initial: 'starting',
  states: {
    starting: { invoke: { src: 'prepare', onDone: 'running' } },
    running: {
      entry: 'startReconciling',
      on: { stop: { target: 'stopping', actions: assign({ grace: ({ event }) => event.grace }) } },
    },
    stopping: { invoke: { src: 'handOver', input: ({ context }) => context.grace, onDone: 'stopped' } },
    stopped: { type: 'final' },
  },
})

export interface RestartPolicy {
  readonly idleAfter: number
  readonly maxRestarts: number
  readonly backoff: { readonly first: number; readonly most: number }
}

/** `outage` is the store's fault and never counts against a session. `hopeless` would only happen again. */
export type Fault = 'outage' | 'fault' | 'hopeless'

const SHORTEST_PARKING = 1000
const LONGEST_PARKING = 3_600_000

/** Milliseconds until a parked session is tried again. They double with each further fault. */
export function parkingTime({ backoff, maxRestarts }: RestartPolicy, faults: number): number {
  const first = Math.max(backoff.most, SHORTEST_PARKING)
  return Math.min(first * 2 ** Math.max(faults - maxRestarts - 1, 0), Math.max(first, LONGEST_PARKING))
}

/**
 * Watches one session's actor, from the wait for a place to its sleep. The session is a root actor and not a child,
 * because a child's error would take its parent and siblings with it.
 */
export const supervisedSessionMachine = setup({
  types: {
    /** `faults` are those from before the session was last parked. */
    input: {} as RestartPolicy & { faults: number },
    context: {} as RestartPolicy & { faults: number; tries: number; isHopeless: boolean; isLeaving: boolean },
    events: {} as
      | { type: 'admit' | 'opened' | 'idle' | 'busy' | 'putAway' | 'ended' | 'parked' }
      | { type: 'failed'; fault: Fault; hasProgressed: boolean },
  },
  actions: {
    open: () => {},
    shutDown: () => {},
    park: () => {},
    countFault: assign(({ context, event }) => {
      if (event.type !== 'failed') return {}
      // `tries` sets the backoff, and `faults` decides on parking. A step or turn that finished resets both.
      const { faults, tries } = event.hasProgressed ? { faults: 0, tries: 0 } : context
      return {
        tries: tries + 1,
        // An outage never parks, not even a session that had been parked before.
        faults: event.fault === 'outage' ? Math.min(faults, context.maxRestarts) : faults + 1,
        isHopeless: event.fault === 'hopeless',
      }
    }),
  },
  guards: {
    isLeaving: ({ context }) => context.isLeaving,
    keepsFailing: ({ context }) => context.isHopeless || context.faults > context.maxRestarts,
  },
  delays: {
    idleAfter: ({ context }) => context.idleAfter,
    backoff: ({ context: { backoff, tries } }) => Math.min(backoff.first * 2 ** (tries - 1), backoff.most),
  },
}).createMachine({
  id: 'supervised',
  context: ({ input }) => ({ ...input, tries: 0, isHopeless: false, isLeaving: false }),
  initial: 'waiting',
  // `admit` gives it one of the supervisor's `maxLive` places, and `putAway` asks it to sleep or to stop.
  on: {
    putAway: { actions: assign({ isLeaving: true }) },
    ended: '.gone',
    failed: { target: '.backingOff', actions: 'countFault' },
  },
  states: {
    waiting: { always: { guard: 'isLeaving', target: 'gone' }, on: { admit: 'opening' } },
    opening: { entry: 'open', on: { opened: 'watching' } },
    watching: {
      initial: 'busy',
      always: { guard: 'isLeaving', target: 'closing' },
      states: {
        busy: { on: { idle: 'idle' } },
        idle: { on: { busy: 'busy' }, after: { idleAfter: '#supervised.closing' } },
      },
    },
    closing: { entry: 'shutDown' },
    backingOff: {
      always: [
        { guard: 'isLeaving', target: 'gone' },
        { guard: 'keepsFailing', target: 'parking' },
      ],
      after: { backoff: 'waiting' },
    },
    parking: { entry: 'park', on: { parked: 'parked' } },
    parked: { type: 'final' },
    gone: { type: 'final' },
  },
})
