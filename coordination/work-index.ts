import type { Owner } from '../events/types.js'
import { segmentOf, writeRecord } from '../store-adapters/records.js'
import type { Store } from '../store-adapters/store.js'
import { isOwner } from './heartbeat.js'
import type { Address } from './mailbox.js'

// The work index lists the sessions that may have work, so that supervisors never look at the many that have none.
// It is only a pointer: it may list too much, and the journal decides.

/** Either an owner is on it, and it needs a look if that owner goes; or it needs one at `wakeAt`. */
export type IndexEntry = { owner: Owner; wakeAt?: undefined } | { owner?: undefined; wakeAt: number }

export function isIndexEntry(value: unknown): value is IndexEntry {
  const { owner, wakeAt } = Object(value) as Record<string, unknown>
  return owner === undefined ? typeof wakeAt === 'number' : isOwner(owner)
}

export const WORK_INDEX = 'agenda/'
export const indexOfLoop = (loop: string) => `${WORK_INDEX}${segmentOf(loop)}/`
export const indexEntryOf = ({ id, loop }: Address) => indexOfLoop(loop) + id

/** Writes a session's entry, or without one removes it. Resolves to undefined if it was not at the `expected` revision. */
export async function setEntry(store: Store, session: Address, entry: IndexEntry | undefined, expected?: number) {
  const name = indexEntryOf(session)
  if (!entry) return (await store.records.remove(name, expected)) ? { revision: undefined } : undefined
  const revision = await writeRecord(store, name, entry, expected)
  return revision === undefined ? undefined : { revision }
}

export const entryToWakeAt = (wakeAt: number | undefined) => (wakeAt === undefined ? undefined : { wakeAt })
