import type { SessionState } from '../events/state.js'
import { Timeline, type TurnRecord } from '../events/timeline.js'
import { foldJournal } from '../journal/read.js'
import { checkOptions, is } from '../options.js'
import type { Store } from '../store-adapters/store.js'

export interface ReplayOptions {
  /** The seq to stop at. By default, the last. */
  to?: number
  /** Also give every turn up to there, with each step's input, outcome, attempts and files. */
  turns?: boolean
}

/** A session's state at one event, folded from its first. It runs none of the loop's code. */
export function replay(
  store: Store,
  id: string,
  options: ReplayOptions & { turns: true },
): Promise<SessionState & { turns: TurnRecord[] }>
export function replay(store: Store, id: string, options?: ReplayOptions): Promise<SessionState>
export async function replay(store: Store, id: string, options: ReplayOptions = {}) {
  const { to, turns } = checkOptions('replay', options, { to: is.whole(1), turns: is.boolean })
  if (!turns) return foldJournal(store, id, to)
  const timeline = new Timeline()
  const state = await foldJournal(store, id, to, (event) => timeline.add(event))
  return { ...state, turns: [...timeline.turns.values()] }
}
