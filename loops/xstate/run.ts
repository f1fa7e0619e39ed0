import {
  type Actor,
  type ActorOptions,
  type AnyActorLogic,
  type AnyActorScope,
  type AnyEventObject,
  type AnyMachineSnapshot,
  type AnyStateMachine,
  createActor,
  type InspectionEvent,
  toObserver,
} from 'xstate'
import { type Turn, UsageError } from '../../index.js'
import { runStep, type StepSettings, settingsOf } from '../steps.js'
import { Listener } from './listener.js'
import { isMachine, kindOf, REJECT, RESOLVE, refusalOf } from './logic.js'
import { TRANSITION } from './transitions.js'

export interface RunOptions<EventType extends string = string> {
  /** Settings for every promise's step. Those given with `asStep` come on top. */
  readonly step?: StepSettings
  /** The types of event that may come from outside. By default, all that the machine has a transition for. */
  readonly events?: readonly EventType[]
  /** XState's inspector. It sees a replay as well. */
  readonly inspect?: ActorOptions<AnyActorLogic>['inspect']
}

type AnyActor = Actor<AnyActorLogic>

/** Its name in `setup`, or else its id. */
const nameOf = ({ src, id }: AnyActor) => (typeof src === 'string' && !src.startsWith('xstate.invoke.') ? src : id)

/**
 * One run of a machine in XState's own interpreter. The machine moves only in reaction to an outcome in the journal,
 * so running it again from its input brings back every actor and timer, and no snapshot is ever stored.
 */
export class MachineRun {
  private readonly listener: Listener
  private readonly inspector: ((event: InspectionEvent) => void) | undefined
  private readonly shown = new WeakMap<object, unknown>()
  private root: Actor<AnyStateMachine> | undefined
  private unnamed = 0
  /** Steps and timers that the machine has not had the outcome of. */
  private awaited = 0
  private isReacting = false
  private isOver = false

  constructor(
    private readonly turn: Turn,
    private readonly options: RunOptions,
    private readonly result: { resolve(output: unknown): void; reject(error: unknown): void },
  ) {
    this.inspector = options.inspect && toObserver(options.inspect).next
    this.listener = new Listener(turn, options.events, {
      receive: (event) => this.root?.send(event),
      react: (reaction) => this.react(reaction),
    })
  }

  start(machine: AnyStateMachine, input: unknown): void {
    const { signal } = this.turn
    signal.addEventListener('abort', () => this.fail(signal.reason), { once: true })
    this.react(() => {
      const clock = {
        setTimeout: (fire: () => void, ms: number) => this.startTimer(fire, ms),
        clearTimeout: (timer: AbortController) => timer.abort(),
      }
      this.root = createActor(machine, { id: machine.id, input, clock, inspect: (event) => this.observe(event) })
      this.root.subscribe({ error: (error) => this.fail(error) })
      if (!this.isOver) this.root.start()
    })
  }

  private react(reaction: () => void) {
    if (this.isOver) return
    this.isReacting = true
    try {
      reaction()
      if (!this.isOver) this.takeInventory(this.root?.getSnapshot() as AnyMachineSnapshot)
    } catch (error) {
      this.fail(error)
    }
    this.isReacting = false
    if (this.isOver) this.root?.stop()
  }

  private takeInventory(snapshot: AnyMachineSnapshot) {
    if (snapshot.status !== 'active') {
      this.isOver = true
      return this.result.resolve(snapshot.output)
    }
    this.listener.follow(snapshot)
    if (this.awaited > 0 || this.listener.isListening) return
    throw new UsageError(
      'not_durable',
      `The machine is stuck in ${JSON.stringify(snapshot.value)}: it waits for no promise, delay or outside event. ` +
        'Make that state final, or give it a way out.',
    )
  }

  private fail(error: unknown) {
    this.isOver = true
    this.result.reject(error)
    if (!this.isReacting) this.root?.stop()
  }

  /** Hands the machine an outcome, unless it has lost interest. */
  private expect<T>(
    outcome: Promise<T>,
    interest: AbortSignal,
    onValue: (value: T) => void,
    onError: (error: unknown) => void,
  ) {
    this.awaited++
    const settle =
      <V>(reaction: (value: V) => void) =>
      (value: V) =>
        this.react(() => {
          this.awaited--
          if (!interest.aborted) reaction(value)
        })
    void outcome.then(settle(onValue), settle(onError))
  }

  private startTimer(fire: () => void, ms: number) {
    const timer = new AbortController()
    const { signal } = timer
    this.expect(this.turn.sleep(ms > 0 ? ms : 0, { signal }), signal, fire, (error) => this.fail(error))
    return timer
  }

  private startStep(logic: AnyActorLogic, input: unknown, { self, system, emit }: AnyActorScope) {
    if (this.isOver) return
    const interest = new AbortController()
    const stopping = self.subscribe({ complete: () => interest.abort() })
    const work = logic.config as (given: object) => unknown
    const step = runStep(
      this.turn,
      nameOf(self as AnyActor),
      ({ signal }) => work({ input, system, self, signal, emit }),
      {
        ...this.options.step,
        ...settingsOf(logic, input),
        signal: interest.signal,
      },
    )
    const settle = (type: string) => (data: unknown) => {
      stopping.unsubscribe()
      self.send({ type, data })
    }
    this.expect(step, interest.signal, settle(RESOLVE), settle(REJECT))
  }

  private observe(event: InspectionEvent) {
    const actor = event.actorRef as AnyActor
    if (event.type === '@xstate.actor') this.adopt(actor)
    if (event.type === '@xstate.snapshot') this.showTransition(actor, event.event, event.snapshot as AnyMachineSnapshot)
    if (event.type === '@xstate.event' && !this.isReacting && !this.isOver) {
      const what = `Event "${event.event.type}" was sent to "${actor.id}" by a promise, a timer or other code`
      const advice = 'Return it from the promise, raise it with a delay, or send it to the session.'
      this.fail(new UsageError('not_durable', `${what} that a replay does not run. ${advice}`))
    }
    this.inspector?.(event)
  }

  /** XState announces every actor, however it came about, before it uses its logic. So that is changed here. */
  private adopt(actor: AnyActor) {
    // XState's own ids count across the process, so they would be others in a replay.
    if (actor.id === actor.sessionId) actor.id = `x:${++this.unnamed}`
    const { logic } = actor
    const refusal = refusalOf(logic, nameOf(actor))
    if (refusal) {
      actor.logic = { ...logic, start: undefined, transition: (snapshot: unknown) => snapshot }
      return this.fail(refusal)
    }
    if (kindOf(logic) === 'promise') {
      actor.logic = { ...logic, start: ({ input }: { input: unknown }, scope) => this.startStep(logic, input, scope) }
    }
    actor.on('*', (event: AnyEventObject) => this.showEmitted(actor.id, event))
  }

  private showTransition(actor: AnyActor, { type }: AnyEventObject, snapshot: AnyMachineSnapshot) {
    if (!isMachine(actor.logic) || snapshot.status === 'stopped' || this.shown.get(actor) === snapshot) return
    this.shown.set(actor, snapshot)
    this.turn.emit(TRANSITION, { actor: actor.id, event: type, state: snapshot.value })
  }

  private showEmitted(actor: string, event: AnyEventObject) {
    try {
      this.turn.emit('emitted', { actor, event })
    } catch {
      // It may hold what cannot be stored, such as an actor, and the machine does not depend on the record.
      this.turn.emit('emitted', { actor, event: { type: event.type } })
    }
  }
}
