import type { EventFields, EventType } from './types.js'

// A checksum says that bytes are as they were written, and not who wrote them: an archive can come from anyone.
// So each field is checked for what its readers rely on.

export type Check = (value: unknown) => boolean

const any: Check = () => true
const text: Check = (value) => typeof value === 'string'
const number: Check = (value) => typeof value === 'number'
const flag: Check = (value) => typeof value === 'boolean'
const count: Check = (value) => Number.isSafeInteger(value) && (value as number) >= 0
const ref: Check = (value) => typeof value === 'string' && /^[0-9a-f]{64}$/.test(value)
const texts: Check = (value) => Array.isArray(value) && value.every(text)
const isObject = (value: unknown): value is Record<string, unknown> => typeof value === 'object' && value !== null
const maybe =
  (check: Check): Check =>
  (value) =>
    value === undefined || check(value)
const allOf =
  (check: Check): Check =>
  (value) =>
    isObject(value) && Object.values(value).every(check)
function shape(fields: Record<string, Check>): Check {
  const checks = Object.entries(fields)
  return (value) => isObject(value) && checks.every(([name, check]) => check(value[name]))
}

const error: Check = shape({
  name: text,
  message: text,
  kind: maybe(text),
  stack: maybe(text),
  fields: maybe(isObject),
  cause: maybe((cause) => error(cause)),
  errors: maybe((errors) => Array.isArray(errors) && errors.every(error)),
})
const identity = shape({ host: text, space: text, pid: Number.isSafeInteger, started: text })
const owner = shape({ id: text, store: text, process: identity })
const workspace = maybe(shape({ placement: text, root: text, identity: text, gitignore: any }))
const memory = shape({ keep: count, add: Array.isArray })
const inTurn = { turnId: text }
const inStep = { turnId: text, stepId: count }

/**
 * An event is stored as [code, milliseconds since the event before, ...fields], where the code is its place here.
 * Stored journals depend on both orders: add types and fields at the end, and never remove one.
 */
export const LAYOUT: { [T in EventType]: Record<keyof EventFields[T], Check> } = {
  'workspace.checkpointed': {
    ref,
    cause: text,
    turnId: maybe(text),
    stepId: maybe(count),
    torn: maybe(flag),
    capture: maybe(ref),
    tornFiles: maybe(texts),
    overlapped: maybe(flag),
  },
  'workspace.restoring': { ref, cause: text, to: maybe(count), capture: maybe(ref) },
  'session.created': {
    incarnation: (value) => count(value) && (value as number) < 2 ** 32,
    loop: text,
    labels: allOf(text),
    entered: allOf(number),
    owner: maybe(owner),
    workspace,
    parent: maybe(text),
    forkOf: maybe(shape({ id: text, seq: count })),
    formerRoots: maybe(texts),
  },
  'session.claimed': { owner, workspace },
  'session.entered': { state: text, error: maybe(error), files: maybe(text), wakeAt: maybe(number) },
  'session.parked': { error },
  'memory.changed': { memory },
  'turn.submitted': { ...inTurn, input: any, key: maybe(text) },
  'turn.started': { ...inTurn, version: (value) => text(value) || number(value) },
  'turn.emitted': { ...inTurn, name: text, data: any, stepId: maybe(count), attempt: maybe(count) },
  'turn.told': { ...inTurn, name: any, value: any, key: maybe(text) },
  'turn.paused': { ...inTurn, paused: flag },
  'turn.interrupted': inTurn,
  'turn.completed': { ...inTurn, output: any, memory: maybe(memory) },
  'turn.failed': { ...inTurn, error, memory: maybe(memory) },
  'step.started': { ...inStep, name: text, attempt: count, input: any },
  'step.spawned': { ...inStep, leader: identity },
  'step.completed': { ...inStep, name: text, value: any, keeps: maybe(ref), capture: maybe(ref) },
  'step.failed': { ...inStep, name: text, error, retryAt: maybe(number) },
  'sleep.started': { ...inStep, until: number },
  'sleep.ended': { ...inStep, error: maybe(error) },
  'ask.opened': { ...inStep, askId: text, name: text, data: any, until: maybe(number), fresh: maybe(flag) },
  'ask.answered': { ...inStep, askId: text, value: any, by: maybe(text) },
  'ask.closed': { ...inStep, askId: text, error },
  'service.started': { name: text, leader: identity },
  'service.emitted': { name: text, stream: text, data: any },
  'service.ended': { name: text, exitCode: maybe(count) },
}

/** The lowest format that has all of these events. Format 2 added services. */
export const formatOf = (events: readonly { type: EventType }[]): number =>
  events.some(({ type }) => type.startsWith('service.')) ? 2 : 1
