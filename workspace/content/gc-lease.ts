import { inLanes } from '../../async/iterables.js'
import type { ProcessIdentity } from '../../processes.js'
import { hasFields, listRecords, randomSegment, writeRecord } from '../../store-adapters/records.js'
import { perStore, type Store } from '../../store-adapters/store.js'
import { warnOf } from '../../store-adapters/warnings.js'
import { encodePack } from '../format/packs.js'
import { EMPTY_REF, type SnapshotRef } from '../format/pages.js'
import { PACKS } from './catalog.js'

export const GC_LEASES = 'holds/'
const PINS_PER_RECORD = 4000
const RENEW_MS = 60 * 60 * 1000
const EXPIRY_MS = 24 * RENEW_MS

interface LeaseRecord {
  readonly process: ProcessIdentity
  readonly at: number
  readonly pins: readonly SnapshotRef[]
}

export const isLeaseRecord = (value: unknown): value is LeaseRecord =>
  hasFields(value, { process: 'object', at: 'number', pins: 'object' })

type Lease = { readonly id: string; readonly pins: readonly SnapshotRef[]; at: number }

export const leaseOf = (pack: string) => pack.slice(0, pack.indexOf('-'))

/** One timer renews all the leases on a store. */
const openLeases = perStore((store) => {
  const leases = new Set<GcLease>()
  const warn = warnOf(
    store,
    'heartbeat_failed',
    'A hold on snapshots could not be renewed, and ends a day after it last was',
  )
  const renewAll = () => inLanes([...leases], 32, (gcLease) => gcLease.confirm().catch(warn))
  const timer = setInterval(() => void renewAll(), RENEW_MS).unref()
  store.signal.addEventListener('abort', () => clearInterval(timer))
  return leases
})

/**
 * Keeps from gc the packs that a writer is storing, whose names begin with the lease's id, and the snapshots that it
 * pins. The first pins are stored in the lease's record and later ones in packs, so a pin seldom costs a write of its
 * own. Stored names and messages call a lease a "hold".
 */
export class GcLease {
  readonly store: Store
  readonly pinned = new Set<SnapshotRef>()
  /** Settles once the lease's record is written. */
  #lease: Promise<Lease> | undefined
  #packs = 0

  constructor(store: Store) {
    this.store = store
  }

  async namePack(): Promise<string> {
    const { id } = await (this.#lease ?? this.#take([]))
    return `${id}-${(this.#packs++).toString(36)}`
  }

  async pin(refs: readonly SnapshotRef[]): Promise<void> {
    const fresh = [...new Set(refs)].filter((ref) => ref !== EMPTY_REF && !this.pinned.has(ref))
    for (let at = 0; at < fresh.length; at += PINS_PER_RECORD) {
      const pins = fresh.slice(at, at + PINS_PER_RECORD)
      if (this.#lease) await this.store.records.put(PACKS + (await this.namePack()), encodePack([], pins).bytes)
      else await this.#take(pins)
      for (const ref of pins) this.pinned.add(ref)
    }
  }

  /** Renews the lease if that is due. If gc has dropped it, takes a new one and resolves to false. */
  async confirm(): Promise<boolean> {
    const taken = this.#lease
    const lease = await taken
    if (!lease) return true
    const found = await this.store.records.get(GC_LEASES + lease.id)
    if (found && Date.now() - lease.at < RENEW_MS) return true
    if (found) {
      const at = Date.now()
      if (!(await this.#write({ ...lease, at }, found.revision))) return this.confirm()
      lease.at = at
      return true
    }
    if (this.#lease !== taken) return false
    // The lease gets a new id, because the packs under the old id, and the pins in them, may be condemned by now.
    const refs = [...this.pinned]
    this.#forget()
    await this.pin(refs)
    return false
  }

  /** Never fails: what it cannot remove, gc drops once this process has ended. */
  async release(): Promise<void> {
    const lease = this.#lease
    this.#forget()
    const warn = warnOf(this.store, 'cleanup_failed', 'A hold on snapshots stays until this process has ended')
    // If the lease could not be taken, that error has been reported already.
    await lease?.then(({ id }) => this.store.records.remove(GC_LEASES + id).catch(warn)).catch(() => {})
  }

  #take(pins: SnapshotRef[]): Promise<Lease> {
    const lease = { id: randomSegment(), at: Date.now(), pins }
    openLeases(this.store).add(this)
    return (this.#lease = this.#write(lease, 0).then(
      () => lease,
      (error: unknown) => {
        this.#forget()
        throw error
      },
    ))
  }

  #write({ id, at, pins }: Lease, expected: number) {
    return writeRecord(
      this.store,
      GC_LEASES + id,
      { process: this.store.processes.self, at, pins } satisfies LeaseRecord,
      expected,
    )
  }

  #forget(): void {
    if (this.#lease) openLeases(this.store).delete(this)
    this.#lease = undefined
    this.pinned.clear()
  }
}

/** The leases that are still valid, with their first pins. The others are removed, unless this is a dry run. */
export async function liveLeases(store: Store, dryRun: boolean): Promise<Map<string, readonly SnapshotRef[]>> {
  const { processes } = store
  const live = new Map<string, readonly SnapshotRef[]>()
  const verdicts = new Map<string, boolean>()
  for (const { name, value, revision } of await listRecords(store, GC_LEASES, isLeaseRecord)) {
    const key = JSON.stringify(value.process)
    if (!verdicts.has(key)) verdicts.set(key, processes.isProvablyDead(value.process))
    const expired = value.process.space !== processes.self.space && Date.now() - value.at > EXPIRY_MS
    const dropped = (verdicts.get(key) || expired) && (dryRun || (await store.records.remove(name, revision)))
    if (!dropped) live.set(name.slice(GC_LEASES.length), value.pins)
  }
  return live
}
