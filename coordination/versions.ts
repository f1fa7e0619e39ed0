import type { SessionState } from '../events/state.js'
import type { Version } from '../events/types.js'
import { readRebuildable, segmentOf, updateRebuildable } from '../store-adapters/records.js'
import { perStore, type Store } from '../store-adapters/store.js'
import { readMailbox } from './mailbox.js'

// Code can branch on the versions that came before it, but knows nothing of later ones, and would skip their steps.

export type Versioned = { readonly name: string; readonly version?: Version | undefined }

/** As in `2`, `v2` or `1.10.3`. */
const NUMBERED = /^v?\d+(\.\d+)*$/
/** Enough for the oldest open turn, and well within one record. */
const MAX_REMEMBERED = 1000

const recordOf = (loop: string) => `versions/${segmentOf(loop)}`
const areStrings = (value: unknown): value is string[] =>
  Array.isArray(value) && value.every((each) => typeof each === 'string')
const registeredIn = perStore(() => new Set<string>())

/** Whether `version` came after `other`. Those without a numbering, such as commit ids, count in their `firstRun` order. */
export function isLater(version: Version, other: Version, firstRun: readonly string[]): boolean {
  const [a, b] = [String(version), String(other)]
  if (typeof version === 'number' && typeof other === 'number') return version > other
  if (!NUMBERED.test(a) || !NUMBERED.test(b)) return firstRun.indexOf(segmentOf(a)) > firstRun.indexOf(segmentOf(b))
  return a.replace('v', '').localeCompare(b.replace('v', ''), 'en', { numeric: true }) > 0
}

/** Gives a version its place in the order of first runs. It must have one before it begins or judges a turn. */
export async function registerVersion(store: Store, { name, version }: Versioned): Promise<void> {
  const key = JSON.stringify([name, version])
  if (version === undefined || registeredIn(store).has(key)) return
  const entry = segmentOf(String(version))
  await updateRebuildable(store, recordOf(name), areStrings, (known = []) =>
    known.includes(entry) ? known : [...known, entry].slice(-MAX_REMEMBERED),
  )
  registeredIn(store).add(key)
}

/** Whether a version of a loop came after this one. */
export async function isLaterThan(store: Store, other: Version, loop: Versioned): Promise<boolean> {
  const { name, version = 1 } = loop
  if (other === version) return false
  await registerVersion(store, loop)
  return isLater(other, version, (await readRebuildable(store, recordOf(name), areStrings))?.value ?? [])
}

/** Whether a session's open turn was begun by a later version of this loop. */
export const isTurnOfLater = async (store: Store, { turn }: SessionState, loop: Versioned): Promise<boolean> =>
  !!turn && isLaterThan(store, turn.version, loop)

/** Whether this loop must leave a session alone. Any version may end a turn that is interrupted, since no step runs. */
export async function needsLaterVersion(store: Store, state: SessionState, loop: Versioned): Promise<boolean> {
  if (state.turn?.interrupted || !(await isTurnOfLater(store, state, loop))) return false
  for await (const { message } of readMailbox(store, state))
    if (message.type === 'interrupt' && message.turnId === state.turn?.turnId) return false
  return true
}
