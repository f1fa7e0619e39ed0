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

export const putInIndex = (store: Store, session: Address, entry: IndexEntry, expected?: number) =>
  writeRecord(store, indexEntryOf(session), entry, expected)

/** Replaces the entry at `revision` by a time to wake, or removes it. Resolves to false if it has changed since. */
export async function reschedule(store: Store, session: Address, revision: number, wakeAt: number | undefined) {
  if (wakeAt === undefined) return store.records.remove(indexEntryOf(session), revision)
  return (await putInIndex(store, session, { wakeAt }, revision)) !== undefined
}
