import { mapAhead } from '../async/iterables.js'
import type { SessionEvent } from '../events/types.js'
import { type Damage, salvage } from '../journal/salvage.js'
import type { Store } from '../store-adapters/store.js'

/** The snapshots and captures that a journal names, each with the first seq that does. */
export class Refs extends Map<string, number> {
  /** Without the captures. */
  readonly snapshots = new Set<string>()

  readonly note = (event: SessionEvent): void => {
    const ref = 'ref' in event ? event.ref : 'keeps' in event && event.keeps
    if (ref) this.snapshots.add(ref)
    for (const id of [ref, 'capture' in event && event.capture]) if (id && !this.has(id)) this.set(id, event.seq)
  }
}

interface ScannedJournal {
  readonly id: string
  readonly refs: Refs
  readonly damage: readonly Damage[]
}

async function scan(store: Store, id: string): Promise<ScannedJournal> {
  const refs = new Refs()
  const damage = await salvage(store, id, refs.note)
  // A session that is removed while it is read looks damaged.
  return damage.length > 0 && (await store.logs.last(id)) === 0
    ? { id, refs: new Refs(), damage: [] }
    : { id, refs, damage }
}

/** Reads these journals, or every one, from end to end. */
export const scanJournals = (store: Store, ids?: readonly string[]) =>
  mapAhead<{ id: string }, ScannedJournal>(ids?.map((id) => ({ id })) ?? store.logs.list(), ({ id }) => scan(store, id))
