import type { RecordKind } from '../../store-adapters/records.js'
import type { Store } from '../../store-adapters/store.js'
import { EXCLUDED, isExcluded } from '../boundary.js'
import { areNotices, MAX_CONDEMNED, type Notices } from '../content/catalog.js'
import { GC_LEASES, isLeaseRecord } from '../content/gc-lease.js'
import { isKept, KEPT, type KeptSnapshot } from '../kept.js'
import { isLedger, LEDGERS } from '../merge/ledger.js'
import { takeInventory } from './inventory.js'

/** An interrupted gc may have removed a pack's blob but not its record. Such packs must be condemned again. */
async function rebuildNotices(store: Store): Promise<Notices> {
  const { packs } = await takeInventory(store, { dryRun: true })
  const halfGone = packs.filter(({ table, bytes }) => table && bytes < table.length).map(({ pack }) => pack)
  // A generation that was never used, so that every process rebuilds its index.
  return { condemned: halfGone.slice(0, MAX_CONDEMNED), damaged: [], generation: Date.now() }
}

/** The record's name has the ref, so the files stay kept. Only their times are lost. */
const rebuildKept = (_: Store, name: string): KeptSnapshot => ({
  ref: name.slice(KEPT.length),
  at: Date.now(),
  source: '',
})

/** Leases come first, because rebuilding the notices reads them. A writer whose lease has gone takes a new one. */
export const CONTENT_RECORDS: readonly RecordKind[] = [
  { prefix: GC_LEASES, isValid: isLeaseRecord },
  { prefix: EXCLUDED, isValid: isExcluded },
  { prefix: KEPT, isValid: isKept, rebuild: rebuildKept },
  { prefix: LEDGERS, isValid: isLedger },
  { prefix: 'content/', isValid: areNotices, rebuild: rebuildNotices },
]
