import { checkOptions, checkValue, is, type Rules, rule } from '../options.js'
import type { RetryOptions, StepOptions } from './loop.js'
import type { RestoreOptions, SendOptions } from './session.js'

// What is refused in the same way by a live session, by a handle that works by mail, and inside a turn.

export const NAME = rule<string>(
  'a string of 1 to 1,000 characters',
  (name) => typeof name === 'string' && name !== '' && name.length <= 1000,
)

const RETRY = is.object<RetryOptions>({
  attempts: is.required(is.atLeast(1)),
  delay: is.duration,
  maxDelay: is.duration,
  when: is.function,
})

export const STEP_OPTIONS: Rules<StepOptions> = {
  files: is.either(is.oneOf(false), is.strings),
  input: is.anything,
  once: is.boolean,
  overlaps: is.boolean,
  retry: is.either(is.atLeast(0), RETRY),
  timeout: is.duration,
  signal: is.signal,
}

export const RESTORE_OPTIONS: Rules<RestoreOptions> = { dryRun: is.boolean }

/** Throws what `turn.step` would. For code that takes a step's options long before it runs the step. */
export const checkStepOptions = (subject: string, options: StepOptions | undefined): StepOptions =>
  checkOptions(subject, options, STEP_OPTIONS)

export const checkName = (subject: string, name: string) => checkValue(subject, 'name', name, NAME)

export const checkSendOptions = (options: SendOptions | undefined, subject = 'send') =>
  checkOptions(subject, options, { key: NAME })

export function checkTurnId(turnId: unknown): void {
  if (turnId !== undefined) checkValue('interrupt', 'turnId', turnId, is.filledString)
}
