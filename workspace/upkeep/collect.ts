import { StoreError } from '../../errors.js'
import { inLanes, sumOf } from '../../iterables.js'
import type { Store } from '../../store-adapters/store.js'
import { findFolder, pruneExclusions } from '../boundary.js'
import type { StatCacheLabel } from '../capture/stat-cache.js'
import { treesOf } from '../capture/stored.js'
import { catalogOf, type IndexLabel, MAX_CONDEMNED, PACKS } from '../content/catalog.js'
import { Hold } from '../content/hold.js'
import { pruneCached } from '../content/local-cache.js'
import { PackWriter } from '../content/pack-writer.js'
import { Reach } from '../content/reach.js'
import { listPaths } from '../format/names.js'
import { type SnapshotRef, totalSize } from '../format/pages.js'
import { paced, pacedEach } from '../pacing.js'
import { listSnapshots } from '../snapshots.js'
import { objectsOf, type Stock, type StockedPack, takeStock, totalBytes } from './stock.js'

export type FindRoots = () => AsyncIterable<SnapshotRef> | Iterable<SnapshotRef>

export interface Collected {
  /** In a dry run, an estimate. */
  readonly freedBytes: number
  readonly removedPacks: number
}

/** More small packs than this are merged, although nothing in them is garbage. */
const MAX_SMALL_PACKS = 64
const LANES = 16

/** The objects that something still points at. */
class Marks {
  readonly #store: Store
  readonly #findRoots: FindRoots
  readonly #wholeFolders = new Set<string>()
  /** Whether each is a page. */
  readonly live = new Map<string, boolean>()
  /** Whether anything that a root needs is not to be found. */
  hasGaps = false

  constructor(store: Store, findRoots: FindRoots) {
    this.#store = store
    this.#findRoots = findRoots
  }

  /** The pins must have been read already: a writer gives up a pin only once a root has taken its place. */
  async extend(pins: Iterable<SnapshotRef>, suspects: ReadonlySet<SnapshotRef> = new Set()): Promise<void> {
    const catalog = catalogOf(this.#store)
    const roots = new Set((await listSnapshots(this.#store)).flatMap(treesOf))
    for await (const ref of this.#findRoots()) roots.add(ref)
    await catalog.refresh()
    const isThere = ({ id, isPage }: { id: string; isPage: boolean }) => {
      this.live.set(id, isPage)
      return isPage || catalog.places(id).length > 0
    }
    const reach = new Reach(this.#store, isThere, this.#wholeFolders)
    // A pin may be ahead of its content. Its writer checks that for itself.
    await reach.faultsIn(pins)
    const faults = await reach.faultsIn(roots)
    for (const id of reach.wholeFolders()) this.#wholeFolders.add(id)
    this.hasGaps = faults.length > 0

    const blind = faults.filter(({ hidesMore }) => hidesMore)
    const damaged = blind.find(({ ref }) => suspects.has(ref))
    if (damaged) {
      throw new StoreError(
        'damaged',
        `gc cannot tell what snapshot ${damaged.ref} needs: ` +
          `the stored list of ${listPaths(damaged.paths)} is missing or damaged. ` +
          'Capture the same content again, or remove what points at that snapshot.',
      )
    }
    // It may just have been removed, and collected by another gc. Then it is a root no more.
    if (blind.length > 0) await this.extend(pins, new Set(blind.map(({ ref }) => ref)))
  }
}

/** Sorts packs into those that stay as they are, and those that go once their live objects have been copied. */
async function choose(store: Store, stock: Stock, { live, hasGaps }: Marks) {
  const catalog = catalogOf(store)
  const kept = new Set<string>()
  const doomed: StockedPack[] = []
  const mergesSmall = stock.packs.filter(({ inline, held }) => inline && !held).length > MAX_SMALL_PACKS
  const isSound = ({ pack, table }: StockedPack) => !!table && catalog.isSound(pack)

  for (const pack of stock.packs.toSorted((a, b) => +b.held - +a.held || b.bytes - a.bytes)) {
    await paced(() => {
      const ids = Array.from(objectsOf(pack), ({ id }) => id)
      const isNeeded =
        ids.length > 0 && !(pack.inline && mergesSmall) && ids.every((id) => live.has(id) && !kept.has(id))
      if (isSound(pack) && (pack.held || isNeeded)) for (const id of ids) kept.add(id)
      // A pack with no readable table stays for as long as it could hold something that is missed.
      else if (!pack.held && (pack.table || !hasGaps)) doomed.push(pack)
    })
  }
  const chosen = new Set(doomed)
  return { kept, doomed: stock.packs.filter((pack) => chosen.has(pack)) }
}

/** Copies objects into new packs. Resolves to the packs that must stay, because a copy in them could not be read. */
async function rescue(writer: PackWriter, ids: Iterable<string>, { live }: Marks, store: Store): Promise<Set<string>> {
  const lost = await writer.copy(Array.from(ids, (id) => ({ id, isPage: !!live.get(id) }))).finally(writer.settled)
  await writer.finish()
  const places = lost.flatMap(({ id }) => catalogOf(store).places(id))
  return new Set(places.map(({ frame }) => frame.pack))
}

/** Condemns packs, looks again at what is needed, and removes them, with any that an earlier gc left condemned. */
async function sweep(
  hold: Hold,
  marks: Marks,
  packs: readonly string[],
): Promise<{ removed: string[]; written: number }> {
  const { store } = hold
  const catalog = catalogOf(store)
  await catalog.announce(({ condemned }) => ({
    condemned: [...new Set([...condemned, ...packs])].slice(0, MAX_CONDEMNED),
  }))
  const condemned = [...catalog.condemned]

  await marks.extend((await takeStock(store, { dryRun: false })).pins)
  const exposed: string[] = []
  await pacedEach(marks.live.keys(), (id) => {
    if (!catalog.has(id) && catalog.places(id).some(({ frame }) => catalog.condemned.has(frame.pack))) exposed.push(id)
  })
  const writer = new PackWriter(hold)
  const spared = await rescue(writer, exposed, marks, store)

  const removed = new Set(condemned.filter((pack) => !spared.has(pack)))
  await inLanes(removed, LANES, async (pack) => {
    await store.blobs.remove(PACKS + pack)
    await store.records.remove(PACKS + pack)
  })
  await catalog.announce(({ condemned, damaged, generation }) => ({
    condemned: condemned.filter((pack) => !removed.has(pack)),
    damaged: damaged.filter((pack) => !removed.has(pack)),
    generation: generation + 1,
  }))
  return { removed: [...removed], written: writer.written }
}

async function removeOrphan(store: Store, name: string): Promise<void> {
  // An empty record takes the name, in case the writer was only frozen and would list a pack that has gone.
  const isTaken =
    (await store.records.put(name, new Uint8Array(0), 0)) || !(await store.records.get(name))?.value.length
  if (isTaken) await store.blobs.remove(name)
}

/**
 * Frees the content that no kept snapshot, pin or root needs. It is safe beside writers, readers and another gc, and
 * safe to kill. `findRoots` may be called several times, and must yield every ref that is on record when it is called.
 */
export async function collectContent(store: Store, findRoots: FindRoots, { dryRun = false } = {}): Promise<Collected> {
  const stock = await takeStock(store, { dryRun })
  const marks = new Marks(store, findRoots)
  await marks.extend(stock.pins)
  const { kept, doomed } = await choose(store, stock, marks)
  const moving = new Map<string, number>()
  for (const pack of doomed) {
    await pacedEach(objectsOf(pack), ({ id, bytes }) => {
      if (marks.live.has(id) && !kept.has(id)) moving.set(id, bytes)
    })
  }
  const orphaned = totalSize(stock.orphans)
  const outcome = (removed: readonly StockedPack[], written: number) => ({
    freedBytes: Math.max(Math.round(totalBytes(removed) + orphaned - written), 0),
    removedPacks: removed.length + stock.orphans.length,
  })
  const movingBytes = sumOf(moving.values(), (bytes) => bytes)
  if (dryRun) return outcome(doomed, movingBytes)

  const hold = new Hold(store)
  try {
    // Copying comes before condemning, so that writers never find live content condemned and copy it themselves.
    const writer = new PackWriter(hold, { has: () => false })
    const spared = await rescue(writer, moving.keys(), marks, store)
    let { written } = writer
    const removed = new Set<string>()
    const names = doomed.map(({ pack }) => pack).filter((pack) => !spared.has(pack))
    const rounds = Math.max(Math.ceil(names.length / MAX_CONDEMNED), Math.min(catalogOf(store).condemned.size, 1))
    for (let round = 0; round < rounds; round++) {
      const swept = await sweep(hold, marks, names.slice(round * MAX_CONDEMNED, (round + 1) * MAX_CONDEMNED))
      for (const pack of swept.removed) removed.add(pack)
      written += swept.written
    }
    await inLanes(stock.orphans, LANES, ({ name }) => removeOrphan(store, name))
    await pruneExclusions(store)
    await store.compact()
    await pruneCached<StatCacheLabel | IndexLabel>(store, (label) =>
      'root' in label
        ? treesOf(label).every((id) => marks.live.has(id)) && !!findFolder(label.root)
        : label.generation === catalogOf(store).generation,
    )
    const gone = stock.packs.filter(({ pack }) => removed.has(pack))
    return outcome(gone, written)
  } finally {
    await hold.release()
  }
}
