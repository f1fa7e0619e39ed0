import { sumOf } from '../../async/iterables.js'
import type { Store } from '../../store-adapters/store.js'
import { type ListedPack, PACKS, readPackRecord } from '../content/catalog.js'
import { leaseOf, liveLeases } from '../content/gc-lease.js'
import { type SnapshotRef, totalSize } from '../format/pages.js'

export interface InventoriedPack extends ListedPack {
  /** Its record and its blob together. */
  readonly bytes: number
  /** Whether its writer's gc lease is still valid. */
  readonly isLeased: boolean
}

/** All that the store has of snapshots, read afresh. */
export interface PackInventory {
  /** Oldest first. */
  readonly packs: readonly InventoriedPack[]
  /** Blobs whose writer died before it wrote their record. */
  readonly orphans: readonly { name: string; size: number }[]
  readonly pins: ReadonlySet<SnapshotRef>
  readonly bytes: number
}

export async function takeInventory(store: Store, { dryRun }: { dryRun: boolean }): Promise<PackInventory> {
  // Read the leases last. A writer stores its lease before its packs, so no leased pack can look abandoned.
  const blobs = new Map<string, number>()
  for await (const { name, size } of store.blobs.list(PACKS)) blobs.set(name, size)
  const listed: (ListedPack & { bytes: number })[] = []
  for await (const record of store.records.list(PACKS)) {
    if (record.value.length === 0) continue
    listed.push({
      ...(await readPackRecord(store, record)),
      bytes: record.value.length + (blobs.get(record.name) ?? 0),
    })
    blobs.delete(record.name)
  }
  const leases = await liveLeases(store, dryRun)

  const packs = listed.map((pack) => ({ ...pack, isLeased: leases.has(leaseOf(pack.pack)) }))
  const unlisted = [...blobs].map(([name, size]) => ({ name, size }))
  return {
    packs,
    orphans: unlisted.filter(({ name }) => !leases.has(leaseOf(name.slice(PACKS.length)))),
    pins: new Set([...leases.values(), ...packs.map(({ isLeased, table }) => (isLeased && table?.pins) || [])].flat()),
    bytes: totalBytes(packs) + totalSize(unlisted),
  }
}

export const totalBytes = (packs: readonly { bytes: number }[]) => sumOf(packs, ({ bytes }) => bytes)

/** A pack's objects, each with its share of the pack's bytes. */
export function* objectsOf({ table, bytes }: InventoriedPack): Generator<{ id: string; bytes: number }> {
  const frames = table?.frames ?? []
  const stored = sumOf(frames, ({ length }) => length)
  const count = sumOf(frames, ({ objects }) => objects.length)
  const overhead = Math.max(bytes - stored, 0) / count
  for (const frame of frames) {
    for (const { id, size } of frame.objects)
      yield { id, bytes: overhead + (size && (size / frame.size) * frame.length) }
  }
}
