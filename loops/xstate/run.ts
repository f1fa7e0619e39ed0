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
import { hasKind } from '../../errors.js'
import { type Turn, UsageError } from '../../index.js'
import { runStep, type StepSettings, settingsOf } from '../steps.js'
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

/** The name under which a machine's turn asks for, and is told, events from outside. */
export const EVENT = 'event'

/** XState's own events, such as `xstate.done.actor.pay`, must not be forged. A route is meant to come from outside. */
const isPublic = (type: string) => !type.startsWith('xstate.') || type === 'xstate.route'

const matches = (descriptor: string, type: string) =>
  descriptor === type ||
  descriptor === '*' ||
  (descriptor.endsWith('.*') && `${type}.`.startsWith(descriptor.slice(0, -1)))

type AnyActor = Actor<AnyActorLogic>

/** Its name in `setup`, or else its id. */
const nameOf = ({ src, id }: AnyActor) => (typeof src === 'string' && !src.startsWith('xstate.invoke.') ? src : id)

/**
 * One run of a machine in XState's own interpreter. The machine moves only in reaction to an outcome in the journal,
 * so running it again from its input brings back every actor and timer, and no snapshot is ever stored.
 */
export class MachineRun {
  private readonly inspector: ((event: InspectionEvent) => void) | undefined
  private readonly shown = new WeakMap<object, unknown>()
  private root: Actor<AnyStateMachine> | undefined
  private unnamed = 0
  /** Steps, timers and questions that the machine has not had the outcome of. */
  private awaited = 0
  private question: { accepts: string; withdrawal: AbortController } | undefined
  /** Whether the machine has been in a state that takes no event, since its last question was asked. */
  private hasAcceptedNothing = false
  private isReacting = false
  private isOver = false

  constructor(
    private readonly turn: Turn,
    private readonly options: RunOptions,
    private readonly result: { resolve(output: unknown): void; reject(error: unknown): void },
  ) {
    this.inspector = options.inspect && toObserver(options.inspect).next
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
      if (!this.isOver) this.afterReaction(this.root?.getSnapshot() as AnyMachineSnapshot)
    } catch (error) {
      this.fail(error)
    }
    this.isReacting = false
    if (this.isOver) this.root?.stop()
  }

  private afterReaction(snapshot: AnyMachineSnapshot) {
    if (snapshot.status !== 'active') {
      this.isOver = true
      return this.result.resolve(snapshot.output)
    }
    this.listen(snapshot)
    if (this.awaited > 0) return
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

  /** Hands the machine an outcome, unless its step or timer has been cancelled. */
  private expect<T>(
    outcome: Promise<T>,
    onValue: (value: T) => void,
    onError: (error: unknown) => void,
    signal?: AbortSignal,
  ) {
    this.awaited++
    const settle =
      <V>(reaction: (value: V) => void) =>
      (value: V) =>
        this.react(() => {
          this.awaited--
          if (!signal?.aborted) reaction(value)
        })
    void outcome.then(settle(onValue), settle(onError))
  }

  /** Keeps one question open whenever the machine is in a state that takes events, and says in it which ones. */
  private listen({ _nodes }: AnyMachineSnapshot) {
    const descriptors = [...new Set(_nodes.flatMap((node): string[] => node.ownEvents))].filter(isPublic).sort()
    const accepts =
      this.options.events?.filter((type) => descriptors.some((each) => matches(each, type))) ?? descriptors
    if (accepts.length === 0) this.hasAcceptedNothing = true
    // The next question waits for the outcome of this one, which may have been answered just before it was withdrawn.
    if (this.question && this.question.accepts !== accepts.join()) this.question.withdrawal.abort()
    if (!this.question && accepts.length > 0) this.ask(accepts)
  }

  private ask(accepts: string[]) {
    const withdrawal = new AbortController()
    // XState ignores an event that comes while no state takes it, so `fresh` drops those. Otherwise a second
    // "approve" would be kept, and would approve the next thing too.
    const fresh = this.hasAcceptedNothing
    this.hasAcceptedNothing = false
    this.question = { accepts: accepts.join(), withdrawal }
    const onAnswer = (value: unknown) => {
      this.question = undefined
      this.deliver(value)
    }
    const onClosed = (error: unknown) => {
      this.question = undefined
      if (!hasKind(error, 'cancelled')) throw error
    }
    this.expect(this.turn.ask(EVENT, { accepts }, { signal: withdrawal.signal, fresh }), onAnswer, onClosed)
  }

  private deliver(value: unknown) {
    const event = (typeof value === 'string' ? { type: value } : value) as AnyEventObject | undefined
    const type: unknown = event?.type
    const isAllowed =
      typeof type === 'string' && type !== '*' && isPublic(type) && this.options.events?.includes(type) !== false
    if (event && isAllowed) this.root?.send(event)
    else this.turn.emit('refused', value)
  }

  private startTimer(fire: () => void, ms: number) {
    const timer = new AbortController()
    const { signal } = timer
    this.expect(this.turn.sleep(ms > 0 ? ms : 0, { signal }), fire, (error) => this.fail(error), signal)
    return timer
  }

  private startStep(logic: AnyActorLogic, input: unknown, { self, system, emit }: AnyActorScope) {
    if (this.isOver) return
    const cancellation = new AbortController()
    const stopping = self.subscribe({ complete: () => cancellation.abort() })
    const work = logic.config as (given: object) => unknown
    const step = runStep(
      this.turn,
      nameOf(self as AnyActor),
      ({ signal }) => work({ input, system, self, signal, emit }),
      {
        ...this.options.step,
        ...settingsOf(logic, input),
        signal: cancellation.signal,
      },
    )
    const settle = (type: string) => (data: unknown) => {
      stopping.unsubscribe()
      self.send({ type, data })
    }
    this.expect(step, settle(RESOLVE), settle(REJECT), cancellation.signal)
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

  /** XState announces each new actor before it uses its logic, so this is where a promise is turned into a step. */
  private adopt(actor: AnyActor) {
    // XState numbers unnamed actors across the whole process, so a replay would give them other ids.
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
