import { AsyncLocalStorage } from 'node:async_hooks'
import { checkStepOptions, type StepContext, type StepOptions, type Turn, UsageError } from '../index.js'

// The AI and XState loops run users' tools and promises as steps. Those functions have no parameter for the step,
// so they find it with `currentStep`.

export type CurrentStep = StepContext & Pick<Turn, 'sessionId' | 'root' | 'hasFiles' | 'emit'>

export type StepSettings = Omit<StepOptions, 'signal'>
/** A function must give the same settings whenever it is given the same input, because replay calls it again. */
export type StepSettingsFor<Input> = StepSettings | ((input: Input) => StepSettings)

const running = new AsyncLocalStorage<{ turn: Turn; step: StepContext }>()
// A property, so that the settings survive a spread such as `{ ...tool, needsApproval: false }`.
const SETTINGS = Symbol('belay.step')

/** The step that the calling code runs in: a machine's promise, or an agent's tool. */
export function currentStep(): CurrentStep {
  const found = running.getStore()
  if (!found) {
    throw new UsageError(
      'invalid_argument',
      'There is no current step. Call this in a promise actor or a tool that Belay runs.',
    )
  }
  const { turn, step } = found
  return {
    ...step,
    sessionId: turn.sessionId,
    hasFiles: turn.hasFiles,
    emit: (name, data) => turn.emit(name, data),
    get root() {
      return turn.root
    },
  }
}

export const runStep = <T>(turn: Turn, name: string, fn: (step: StepContext) => T | Promise<T>, options: StepOptions) =>
  turn.step(name, (step) => running.run({ turn, step }, fn, step), options)

export function checkSettings(subject: string, settings: StepSettings | undefined): void {
  if (checkStepOptions(subject, settings).signal === undefined) return
  throw new UsageError('invalid_argument', `${subject} does not take "signal". Use session.interrupt.`)
}

export function withSettings<T extends object>(subject: T, settings: StepSettingsFor<never>): T {
  if (typeof settings !== 'function') checkSettings('asStep', settings)
  return { ...subject, [SETTINGS]: settings }
}

export function settingsOf(subject: object, input: unknown): StepSettings | undefined {
  const settings = (subject as { [SETTINGS]?: StepSettingsFor<unknown> })[SETTINGS]
  return typeof settings === 'function' ? settings(input) : settings
}
