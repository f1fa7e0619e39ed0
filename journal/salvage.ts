import { type BelayError, hasKind } from '../errors.js'
import type { SessionEvent } from '../events/types.js'
import type { Batch } from '../store-adapters/port.js'
import type { Store } from '../store-adapters/store.js'
import { openBatch, readBatches } from './batches.js'
import { unbundle } from './bundles.js'

/** What could not be read of a journal, from `seq` on. */
export type Damage = { readonly seq: number; readonly error: BelayError }

/** For upkeep, which must go on where other readers stop: visits every event that can be read, and returns the rest. */
export async function salvage(store: Store, id: string, visit: (event: SessionEvent) => void): Promise<Damage[]> {
  const damage: Damage[] = []
  let next = 1
  const note = (error: unknown) => {
    if (!hasKind(error, 'damaged', 'newer_format')) throw error
    damage.push({ seq: next, error })
  }
  const open = async (batch: Batch, from: number) => (await openBatch(store, id, batch, from)).events
  try {
    for await (const batch of unbundle(readBatches(store, id))) {
      let events = await open(batch, next).catch(note)
      // The batch after a gap may be whole.
      if (!events && batch.first > next) events = await open(batch, (next = batch.first)).catch(note)
      events?.forEach(visit)
      next = batch.last + 1
    }
  } catch (error) {
    note(error)
  }
  return damage
}
