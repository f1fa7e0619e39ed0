import type { AnyActorLogic, AnyActorScope, AnyStateMachine, AnyStateNode } from 'xstate'
import { UsageError } from '../../index.js'

/** The events with which XState's promise logic settles. */
export const RESOLVE = 'xstate.promise.resolve'
export const REJECT = 'xstate.promise.reject'

type Kind = 'machine' | 'promise' | 'reducer' | 'fromCallback' | 'fromObservable' | 'custom'

const kinds = new WeakMap<object, Kind>()

function attempt<T>(fn: () => T): T | undefined {
  try {
    return fn()
  } catch {
    return undefined
  }
}

/** XState does not label its kinds of logic, so they are told apart by what they do. None is started here. */
function probe(logic: AnyActorLogic): Kind {
  if (isMachine(logic)) return 'machine'
  if (!logic.start) return 'reducer'
  if (typeof logic.config !== 'function') return 'custom'
  const scope = { self: {} } as AnyActorScope
  const initial = attempt(() => logic.getInitialSnapshot(scope, undefined) as object)
  if (!initial) return 'custom'
  if ('_subscription' in initial) return 'fromObservable'
  const settled = attempt(() => logic.transition(initial, { type: RESOLVE }, scope) as { status: string })
  return settled?.status === 'done' ? 'promise' : 'fromCallback'
}

export const isMachine = (logic: unknown): logic is AnyStateMachine => '__xstatenode' in Object(logic)

export function kindOf(logic: AnyActorLogic): Kind {
  if (!kinds.has(logic)) kinds.set(logic, probe(logic))
  return kinds.get(logic) as Kind
}

/** Why this logic cannot be replayed, if it cannot. */
export function refusalOf(logic: AnyActorLogic, name: string): UsageError | undefined {
  const kind = kindOf(logic)
  if (kind === 'machine' || kind === 'promise' || kind === 'reducer') return undefined
  const made = {
    fromCallback: 'is made with fromCallback',
    fromObservable: 'is made with fromObservable or fromEventObservable',
    custom: 'has a start function of its own',
  }[kind]
  return new UsageError(
    'not_durable',
    `Actor "${name}" ${made}, so what it sends would be missing from a replay. ` +
      'Use fromPromise for its work, and send its events to the session from outside.',
  )
}

const nodesOf = (node: AnyStateNode): AnyStateNode[] => [node, ...Object.values(node.states).flatMap(nodesOf)]

const listOf = <T>(value: T | readonly T[] | undefined) => [value ?? []].flat() as T[]

/** The logic that a machine names or holds. What its functions spawn shows only when they run. */
function* actorsOf({ implementations, root }: AnyStateMachine): Generator<[name: string, src: unknown]> {
  yield* Object.entries(implementations.actors)
  const actions: unknown[] = Object.values(implementations.actions)
  for (const node of nodesOf(root)) {
    for (const { id, src } of listOf<{ id?: string; src: unknown }>(node.config.invoke)) yield [id ?? node.id, src]
    const transitions = [...node.transitions.values(), node.always ?? []].flat()
    actions.push(...node.entry, ...node.exit, ...transitions.flatMap((transition) => transition.actions))
  }
  for (const { type, id, src } of actions as { type?: string; id?: unknown; src?: unknown }[]) {
    if (type === 'xstate.spawnChild') yield [typeof id === 'string' ? id : `spawned by ${root.id}`, src]
  }
}

export function checkMachine(machine: AnyStateMachine, seen = new Set<unknown>()): void {
  seen.add(machine)
  for (const [name, src] of actorsOf(machine)) {
    if (typeof src !== 'object' || src === null || seen.has(src)) continue
    const refusal = refusalOf(src as AnyActorLogic, name)
    if (refusal) throw refusal
    if (isMachine(src)) checkMachine(src, seen)
  }
}
