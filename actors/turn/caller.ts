import { AsyncLocalStorage } from 'node:async_hooks'
import { UsageError } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import type { SessionParts } from '../parts.js'
import type { StepHost } from './host.js'

/** What a step's function can do through its turn. */
interface CallingAttempt {
  readonly isOver: boolean
  emit(name: string, data: unknown): void
  fail(error: unknown): void
}

/** Whose code is running: a session's `start` or `stop`, or with `host` its turn, or with `attempt` too a step. */
export interface Calling {
  readonly session: SessionParts
  readonly host?: StepHost
  readonly attempt?: CallingAttempt
}

export const caller = new AsyncLocalStorage<Calling | undefined>()

/** Which part of a session's open turn is calling. A callback that has outlived its step is no part of it. */
export function callerIn(store: Store, id: string): 'turn' | 'step' | undefined {
  const { host, attempt } = caller.getStore() ?? {}
  if (!host || host.isAbandoned || attempt?.isOver) return undefined
  const { rig, journal } = host.session
  if (journal.state.id !== id || rig.store.id !== store.id) return undefined
  return attempt ? 'step' : 'turn'
}

export function checkOutsideTurn(store: Store, id: string, call: 'send' | 'idle'): void {
  if (!callerIn(store, id)) return
  const instead = call === 'send' ? 'Call submit in a step' : 'Call it from outside the loop'
  throw new UsageError('inside_step', `${call} would wait for ever for the turn that called it. ${instead}.`)
}
