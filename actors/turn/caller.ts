import { AsyncLocalStorage } from 'node:async_hooks'
import { UsageError } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import type { SessionResources } from '../session/resources.js'
import type { Attempt } from './attempt.js'
import type { TurnRun } from './run.js'

/** Whose code is running: a session's `start` or `stop`, or with `run` its turn, or with `attempt` too a step. */
export interface Calling {
  readonly session: SessionResources
  readonly run?: TurnRun
  readonly attempt?: Attempt
}

export const caller = new AsyncLocalStorage<Calling | undefined>()

/** Which part of a session's open turn is calling. A callback that has outlived its step is no part of it. */
export function callerIn(store: Store, id: string): 'turn' | 'step' | undefined {
  const { run, attempt } = caller.getStore() ?? {}
  if (!run || run.isAbandoned || attempt?.isOver) return undefined
  const { rig, journal } = run.session
  if (journal.state.id !== id || rig.store.id !== store.id) return undefined
  return attempt ? 'step' : 'turn'
}

export function checkOutsideTurn(store: Store, id: string, call: 'send' | 'idle'): void {
  if (!callerIn(store, id)) return
  const instead = call === 'send' ? 'Call submit in a step' : 'Call it from outside the loop'
  throw new UsageError('inside_step', `${call} would wait for ever for the turn that called it. ${instead}.`)
}
