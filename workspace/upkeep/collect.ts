import { inLanes, sumOf } from '../../async/iterables.js'
import { hasKind, ignoreFull, StoreError } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import { pruneExclusions } from '../boundary.js'
import type { StatCacheLabel } from '../capture/stat-cache.js'
import { treesOf } from '../capture/stored.js'
import { catalogOf, type IndexLabel, MAX_CONDEMNED, PACKS } from '../content/catalog.js'
import { GcLease } from '../content/gc-lease.js'
import { pruneCached } from '../content/local-cache.js'
import { PackWriter } from '../content/pack-writer.js'
import { Reachability } from '../content/reachability.js'
import { findFolder } from '../disk/folders.js'
import { listPaths } from '../format/names.js'
import { type SnapshotRef, totalSize } from '../format/pages.js'
import { listSnapshots } from '../kept.js'
import { listLedgers, treesIn } from '../merge/ledger.js'
import { paced, pacedEach } from '../pacing.js'
import { type InventoriedPack, objectsOf, type PackInventory, takeInventory, totalBytes } from './inventory.js'

type FindRoots = () => AsyncIterable<SnapshotRef> | Iterable<SnapshotRef>

interface Collected {
  /** In a dry run, an estimate. */
  readonly freedBytes: number
  readonly removedPacks: number
}

/** More small packs than this are merged, although nothing in them is garbage. */
const MAX_SMALL_PACKS = 64
const LANES = 16

/** The mark phase of gc: the objects that a root or a pin still needs. */
class LiveObjects {
  readonly #store: Store
  readonly #findRoots: FindRoots
  readonly #wholeFolders = new Set<string>()
  /** By id: whether the object is a page. */
  readonly objects = new Map<string, boolean>()
  /** Whether anything that a root needs is not to be found. */
  hasGaps = false

  constructor(store: Store, findRoots: FindRoots) {
    this.#store = store
    this.#findRoots = findRoots
  }

  /** The pins must have been read already: a writer gives up a pin only once a root has taken its place. */
  async mark(pins: Iterable<SnapshotRef>, failedBefore: ReadonlySet<SnapshotRef> = new Set()): Promise<void> {
    const catalog = catalogOf(this.#store)
    const roots = new Set((await listSnapshots(this.#store)).flatMap(treesOf))
    for (const { value } of await listLedgers(this.#store)) for (const ref of treesIn(value)) roots.add(ref)
    for await (const ref of this.#findRoots()) roots.add(ref)
    await catalog.refresh()
    const isThere = ({ id, isPage }: { id: string; isPage: boolean }) => {
      this.objects.set(id, isPage)
      return isPage || catalog.places(id).length > 0
    }
    const reach = new Reachability(this.#store, isThere, this.#wholeFolders)
    // A pin may be stored before its content, so a fault there is no damage.
    await reach.faultsIn(pins)
    const faults = await reach.faultsIn(roots)
    for (const id of reach.wholeFolders()) this.#wholeFolders.add(id)
    this.hasGaps = faults.length > 0

    const withLostPages = faults.filter(({ hidesMore }) => hidesMore)
    const damaged = withLostPages.find(({ ref }) => failedBefore.has(ref))
    if (damaged) {
      throw new StoreError(
        'damaged',
        `gc cannot tell what snapshot ${damaged.ref} needs: ` +
          `the stored list of ${listPaths(damaged.paths)} is missing or damaged. ` +
          'Capture the same content again, or remove what points at that snapshot.',
      )
    }
    // Another gc may just have collected a snapshot that was removed. It is damage only if it is still a root.
    if (withLostPages.length > 0) await this.mark(pins, new Set(withLostPages.map(({ ref }) => ref)))
  }
}

/** Sorts packs into those that stay as they are, and those that go once their live objects have been copied. */
async function choose(store: Store, inventory: PackInventory, live: LiveObjects) {
  const catalog = catalogOf(store)
  const kept = new Set<string>()
  const going = new Set<InventoriedPack>()
  const mergesSmall = inventory.packs.filter(({ inline, isLeased }) => inline && !isLeased).length > MAX_SMALL_PACKS
  const isSound = ({ pack, table }: InventoriedPack) => !!table && catalog.isSound(pack)

  for (const pack of inventory.packs.toSorted((a, b) => +b.isLeased - +a.isLeased || b.bytes - a.bytes)) {
    await paced(() => {
      const ids = Array.from(objectsOf(pack), ({ id }) => id)
      const isNeeded =
        ids.length > 0 && !(pack.inline && mergesSmall) && ids.every((id) => live.objects.has(id) && !kept.has(id))
      if (isSound(pack) && (pack.isLeased || isNeeded)) for (const id of ids) kept.add(id)
      // A pack with no readable table stays while any live object is missing, since it might hold that object.
      else if (!pack.isLeased && (pack.table || !live.hasGaps)) going.add(pack)
    })
  }
  return { kept, going: inventory.packs.filter((pack) => going.has(pack)) }
}

async function removeOrphan(store: Store, name: string): Promise<void> {
  // Take the name with an empty record first. A writer that was only frozen then cannot publish the removed pack.
  const isTaken =
    (await store.records.put(name, new Uint8Array(0), 0)) || !(await store.records.get(name))?.value.length
  if (isTaken) await store.blobs.remove(name)
}

/** The packs that can go: `unused` ones as they are, and `mixed` ones once the `moving` objects are copied. */
async function plan(store: Store, findRoots: FindRoots, dryRun: boolean) {
  const inventory = await takeInventory(store, { dryRun })
  const live = new LiveObjects(store, findRoots)
  await live.mark(inventory.pins)
  const { kept, going } = await choose(store, inventory, live)
  const moving = new Map<string, number>()
  const mixed = new Set<InventoriedPack>()
  for (const pack of going) {
    await pacedEach(objectsOf(pack), ({ id, bytes }) => {
      if (!live.objects.has(id) || kept.has(id)) return
      moving.set(id, bytes)
      mixed.add(pack)
    })
  }
  return { inventory, live, moving, mixed: [...mixed], unused: going.filter((pack) => !mixed.has(pack)) }
}
type Plan = Awaited<ReturnType<typeof plan>>

/** What one run of gc has done so far: the bytes of each pack that it removed, and the bytes that it wrote. */
type Totals = { readonly removed: Map<string, number>; written: number }

async function carryOut(store: Store, { inventory, live, moving, mixed, unused }: Plan, totals: Totals): Promise<void> {
  const catalog = catalogOf(store)
  const gcLease = new GcLease(store)

  /** Copies objects into new packs. Resolves to the packs that must stay, because a copy in them could not be read. */
  async function copyObjects(ids: Iterable<string>): Promise<Set<string>> {
    const writer = new PackWriter(gcLease, { has: () => false })
    const objects = Array.from(ids, (id) => ({ id, isPage: !!live.objects.get(id) }))
    const lost = await writer.copy(objects).finally(writer.settled)
    await writer.finish()
    totals.written += writer.written
    return new Set(lost.flatMap(({ id }) => catalog.places(id)).map(({ frame }) => frame.pack))
  }

  /** Condemns packs, looks again at what is needed, and removes them, with any that an earlier gc left condemned. */
  async function sweep(packs: readonly string[]): Promise<void> {
    await catalog.announce(({ condemned }) => ({
      condemned: [...new Set([...condemned, ...packs])].slice(0, MAX_CONDEMNED),
    }))
    const condemned = [...catalog.condemned]

    const latest = await takeInventory(store, { dryRun: false })
    await live.mark(latest.pins)
    const atRisk: string[] = []
    await pacedEach(live.objects.keys(), (id) => {
      if (!catalog.has(id) && catalog.places(id).some(({ frame }) => catalog.condemned.has(frame.pack))) atRisk.push(id)
    })
    const mustStay = await copyObjects(atRisk)

    const removed = new Set(condemned.filter((pack) => !mustStay.has(pack)))
    await inLanes(removed, LANES, async (pack) => {
      await store.blobs.remove(PACKS + pack)
      await store.records.remove(PACKS + pack)
    })
    for (const { pack, bytes } of latest.packs) if (removed.has(pack)) totals.removed.set(pack, bytes)
    await catalog.announce(({ condemned, damaged, generation }) => ({
      condemned: condemned.filter((pack) => !removed.has(pack)),
      damaged: damaged.filter((pack) => !removed.has(pack)),
      generation: generation + 1,
    }))
  }

  /** Sweeps as many packs at a time as the notices hold. If the store is too full for that, the largest goes alone. */
  async function sweepAll(packs: readonly InventoriedPack[]): Promise<void> {
    const names = packs.toSorted((a, b) => b.bytes - a.bytes).map(({ pack }) => pack)
    while (names.length > 0) {
      try {
        await sweep(names.slice(0, MAX_CONDEMNED))
        names.splice(0, MAX_CONDEMNED)
      } catch (error) {
        ignoreFull(error)
        await sweep(names.splice(0, 1))
      }
    }
  }

  try {
    // What needs no copying goes first, which makes room for the copies.
    await sweepAll(unused)
    await inLanes(inventory.orphans, LANES, async ({ name, size }) => {
      await removeOrphan(store, name)
      totals.removed.set(name, size)
    })
    // Copying comes before condemning, so that writers never find live content condemned and copy it themselves.
    const mustStay = await copyObjects(moving.keys())
    const copied = mixed.filter(({ pack }) => !mustStay.has(pack))
    await sweepAll(copied)
    if (unused.length + copied.length === 0 && catalog.condemned.size > 0) await sweep([])
  } finally {
    await gcLease.release()
  }
}

/**
 * Frees the content that no kept snapshot, pin or root needs. It is safe beside writers, readers and another gc, and
 * safe to kill. `findRoots` may be called several times, and must yield every ref that is on record when it is called.
 */
export async function collectContent(store: Store, findRoots: FindRoots, { dryRun = false } = {}): Promise<Collected> {
  let next = await plan(store, findRoots, dryRun)
  if (dryRun) {
    const { inventory, moving, mixed, unused } = next
    const freed =
      totalBytes([...unused, ...mixed]) + totalSize(inventory.orphans) - sumOf(moving.values(), (each) => each)
    return outcome(freed, unused.length + mixed.length + inventory.orphans.length)
  }

  const totals: Totals = { removed: new Map(), written: 0 }
  for (;;) {
    try {
      await carryOut(store, next, totals)
      break
    } catch (error) {
      if (!hasKind(error, 'store_full')) throw error
      // The copies that did fit have left some packs unused, and removing those makes room for more.
      await store.compact()
      const before = next.inventory.bytes
      next = await plan(store, findRoots, false)
      if (next.inventory.bytes !== before) continue
      if (totals.removed.size === 0) throw error
      const message = 'gc had too little room to free all that it could. Remove more sessions, and run it again.'
      store.warn('cleanup_failed', message, { cause: error })
      break
    }
  }
  await pruneExclusions(store)
  await store.compact()
  await pruneCached<StatCacheLabel | IndexLabel>(store, (label) =>
    'root' in label
      ? treesOf(label).every((id) => next.live.objects.has(id)) && !!findFolder(label.root)
      : label.generation === catalogOf(store).generation,
  )
  return outcome(sumOf(totals.removed.values(), (bytes) => bytes) - totals.written, totals.removed.size)
}

const outcome = (freed: number, removedPacks: number) => ({ freedBytes: Math.max(Math.round(freed), 0), removedPacks })
