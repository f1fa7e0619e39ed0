import type { AnyStateMachine, EventFromLogic, InputFrom, OutputFrom, PromiseActorLogic } from 'xstate'
import { defineLoop, type Loop, type SendOptions, type SessionHandle, UsageError } from '../../index.js'
import { checkOptions, is } from '../../options.js'
import { checkSettings, type StepSettingsFor, withSettings } from '../steps.js'
import { checkMachine, isMachine, kindOf } from './logic.js'
import { EVENT, MachineRun, type RunOptions } from './run.js'

export type { CurrentStep, StepSettings } from '../steps.js'
export { currentStep } from '../steps.js'
export type { Transition } from './transitions.js'
export { transitionsIn } from './transitions.js'

export interface MachineLoopOptions<Machine extends AnyStateMachine>
  extends RunOptions<EventFromLogic<Machine>['type']> {
  /** By default, the machine's `id`. */
  readonly name?: string
  /** By default, the machine's `version`. */
  readonly version?: Loop['version']
}

export interface MachineLoop<Machine extends AnyStateMachine> extends Loop<InputFrom<Machine>, OutputFrom<Machine>> {
  /** Sends an event to the machine of a session's current turn, from any process. Resolves once it is durable. */
  tell(session: Pick<SessionHandle, 'tell'>, event: EventFromLogic<Machine>, options?: SendOptions): Promise<void>
}

/** A loop whose every turn is one run of the machine, from the turn's input to the machine's output. */
export function machineLoop<Machine extends AnyStateMachine>(
  machine: Machine,
  options: MachineLoopOptions<Machine> = {},
): MachineLoop<Machine> {
  if (!isMachine(machine)) throw new UsageError('invalid_argument', 'machineLoop needs a machine, from createMachine.')
  checkOptions<MachineLoopOptions<AnyStateMachine>>('machineLoop', options, {
    name: is.filledString,
    version: is.version,
    step: is.anything,
    events: is.strings,
    inspect: is.observer,
  })
  checkSettings("machineLoop's step", options.step)
  checkMachine(machine)
  const loop: MachineLoop<Machine> = {
    name: options.name ?? machine.config.id ?? 'machine',
    version: options.version ?? machine.version,
    turn: (turn, input) =>
      new Promise((resolve, reject) => new MachineRun(turn, options, { resolve, reject }).start(machine, input)),
    tell: (session, event, sendOptions) => session.tell(EVENT, event, sendOptions),
  }
  return defineLoop(loop) as MachineLoop<Machine>
}

/** The same promise logic, with settings for its step. Outside Belay it runs as before. */
export function asStep<Output, Input, Emitted extends { type: string }>(
  logic: PromiseActorLogic<Output, Input, Emitted>,
  settings: StepSettingsFor<NoInfer<Input>>,
): PromiseActorLogic<Output, Input, Emitted> {
  if (typeof logic === 'object' && logic !== null && kindOf(logic) === 'promise') return withSettings(logic, settings)
  throw new UsageError('invalid_argument', 'asStep needs logic that was made with fromPromise.')
}
