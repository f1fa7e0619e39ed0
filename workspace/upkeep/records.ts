import type { RecordKind } from '../../store-adapters/records.js'
import type { Store } from '../../store-adapters/store.js'
import { EXCLUDED, isExcluded } from '../boundary.js'
import { areNotices, MAX_CONDEMNED, type Notices } from '../content/catalog.js'
import { GC_LEASES, isLeaseRecord } from '../content/gc-lease.js'
import { isKept, KEPT, type KeptSnapshot } from '../kept.js'
import { takeInventory } from './inventory.js'

/** A gc that was cut off may have removed a pack's blob and left its record, which only the notices told. */
async function rebuildNotices(store: Store): Promise<Notices> {
  const { packs } = await takeInventory(store, { dryRun: true })
  const halfGone = packs.filter(({ table, bytes }) => table && bytes < table.length).map(({ pack }) => pack)
  // No index was ever saved under this generation.
  return { condemned: halfGone.slice(0, MAX_CONDEMNED), damaged: [], generation: Date.now() }
}

/** Its name has the ref, so its files stay kept. Only their times are lost. */
const rebuildKept = (_: Store, name: string): KeptSnapshot => ({
  ref: name.slice(KEPT.length),
  at: Date.now(),
  source: '',
})

/** Holds come first, because rebuilding the notices reads them. A writer whose hold has gone takes it out again. */
export const CONTENT_RECORDS: readonly RecordKind[] = [
  { prefix: GC_LEASES, isValid: isLeaseRecord },
  { prefix: EXCLUDED, isValid: isExcluded },
  { prefix: KEPT, isValid: isKept, rebuild: rebuildKept },
  { prefix: 'content/', isValid: areNotices, rebuild: rebuildNotices },
]
