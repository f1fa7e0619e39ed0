import { hasKind } from '../../errors.js'
import { MAX_ENTRY_BYTES, type StoredRecord } from '../../store-adapters/port.js'
import { hasFields, readRecord, updateRecord } from '../../store-adapters/records.js'
import { perStore, type Store } from '../../store-adapters/store.js'
import { decodeTable, type PackTable } from '../format/packs.js'
import { EMPTY_REF } from '../format/pages.js'
import { coalesced, paced } from '../pacing.js'
import { readCached, writeCached } from './local-cache.js'
import { PackIndex, type Place } from './pack-index.js'

/** The prefix of both a pack's record and its blob. */
export const PACKS = 'packs/'
const NOTICES = 'content/notices'

/**
 * The record in which gc and readers list the packs that writers must not rely on. Its revision is the epoch: a
 * snapshot that was whole stays whole for as long as the epoch is the same.
 */
export interface Notices {
  /** Packs that gc will remove, whatever happens. A writer that needs their content must copy it. */
  readonly condemned: readonly string[]
  /** Packs in which a read found damage. Their other frames may be damaged too. */
  readonly damaged: readonly string[]
  /** Rises when packs are removed. Listing records does not show removals, so each process then rebuilds its index. */
  readonly generation: number
}
export const areNotices = (value: unknown): value is Notices =>
  hasFields(value, { condemned: 'object', damaged: 'object', generation: 'number' })
const NO_NOTICES: Notices = { condemned: [], damaged: [], generation: 0 }
/** Together, these keep the notices within one record. */
export const MAX_CONDEMNED = 12_000
const MAX_DAMAGED = 4000

const MAX_WHOLE = 200_000

/** The index is saved to the local cache once so many objects are new. A pack counts as `PACK_COST` objects. */
const SAVE_AFTER_COST = 8192
const PACK_COST = 32
const INDEX_FILE = 'index'
type Position = { name: string; revision: number }
export type IndexLabel = { generation: number; last: Position }

export interface ListedPack {
  readonly pack: string
  readonly inline: boolean
  /** Absent if it cannot be read. */
  readonly table: PackTable | undefined
}

/** A pack's record holds its table, and all of a small pack. An empty record only keeps a name from being used. */
export async function readPackRecord(store: Store, { name, value }: StoredRecord): Promise<ListedPack> {
  const pack = name.slice(PACKS.length)
  const decode = (bytes: Uint8Array | undefined) => {
    try {
      return bytes && decodeTable(bytes, `The pack ${pack}`)
    } catch (error) {
      if (hasKind(error, 'damaged')) return undefined
      throw error
    }
  }
  const table = await paced(() => decode(value))
  if (table || value.length === 0) return { pack, table, inline: table?.length === value.length }
  return { pack, inline: false, table: decode(await store.blobs.get(name, { offset: 0, length: MAX_ENTRY_BYTES })) }
}

/** One process's view of the objects in a store. It may lag: `refresh` brings it up to date. */
class Catalog {
  readonly #store: Store
  #index = new PackIndex()
  #last: Position = { name: '', revision: 0 }
  generation: number | undefined
  #unsaved = 0
  #damaged = new Set<string>()
  condemned: ReadonlySet<string> = new Set()
  /** Undefined until the first refresh. */
  epoch: number | undefined
  /** Pages below which everything was found whole in this epoch. */
  whole = new Set<string>()
  /** Packs of imports under way, which can be read but which nobody else may rely on yet. */
  readonly staged = new Set<PackIndex>()

  constructor(store: Store) {
    this.#store = store
  }

  /** Whether the store has a sound copy of an object, so that a writer need not store another. */
  has(id: string): boolean {
    return id === EMPTY_REF || this.#index.find(id).some((place) => this.isSound(place.frame.pack))
  }

  /** Whether a pack is neither condemned nor damaged. */
  isSound(pack: string): boolean {
    return !this.condemned.has(pack) && !this.#damaged.has(pack)
  }

  /** Every copy of an object, the sound ones first. */
  places(id: string): Place[] {
    const places = this.#index.find(id)
    for (const index of this.staged) places.push(...index.find(id))
    return places.sort((a, b) => Number(this.isSound(b.frame.pack)) - Number(this.isSound(a.frame.pack)))
  }

  add(pack: string, table: PackTable, inline: boolean): void {
    this.#index.add(pack, table, inline)
  }

  /** Notes that these folders were whole in an epoch, so that later checks in the same one can skip them. */
  rememberWhole(epoch: number, folders: Iterable<string>): void {
    if (this.epoch !== epoch) return
    if (this.whole.size > MAX_WHOLE) this.whole = new Set()
    for (const id of folders) this.whole.add(id)
  }

  async storedEpoch(): Promise<number> {
    return (await this.#store.records.get(NOTICES))?.revision ?? 0
  }

  /** Refreshes if what this process remembers may have been collected since. */
  readonly catchUp = coalesced(async () => {
    if (this.epoch !== (await this.storedEpoch())) await this.refresh()
  })

  /** Changes the notices, which begins a new epoch. */
  async announce(change: (before: Notices) => Partial<Notices>): Promise<void> {
    await updateRecord<Notices>(this.#store, NOTICES, (before = NO_NOTICES) => ({ ...before, ...change(before) }))
    await this.refresh()
  }

  /** From now on nobody relies on these packs, so the next capture of their content stores it again. */
  async reportDamage(packs: readonly string[]): Promise<void> {
    const news = packs.filter((pack) => !this.#damaged.has(pack))
    if (news.length === 0) return
    await this.announce(({ damaged }) => ({ damaged: [...new Set([...damaged, ...news])].slice(-MAX_DAMAGED) }))
  }

  readonly refresh = coalesced(async () => {
    // The notices come first: a pack that goes after they were read changes the epoch.
    const found = await readRecord(this.#store, NOTICES, areNotices)
    const { condemned, damaged, generation } = found?.value ?? NO_NOTICES
    const start =
      generation === this.generation ? { index: this.#index, last: this.#last } : await this.#restart(generation)
    let { last } = start
    for await (const record of this.#store.records.list(PACKS, last.revision)) {
      const { pack, table, inline } = await readPackRecord(this.#store, record)
      if (table) await paced(() => start.index.add(pack, table, inline))
      this.#unsaved += table?.frames.reduce((sum, frame) => sum + frame.objects.length, PACK_COST) ?? 0
      last = { name: record.name, revision: record.revision }
    }
    this.#index = start.index
    this.#last = last
    this.generation = generation
    if (this.epoch !== (found?.revision ?? 0)) {
      this.epoch = found?.revision ?? 0
      this.condemned = new Set(condemned)
      this.#damaged = new Set(damaged)
      this.whole = new Set()
    }
    await this.#save(generation)
  })

  async #restart(generation: number): Promise<{ index: PackIndex; last: Position }> {
    const cached = await readCached<IndexLabel>(this.#store, INDEX_FILE)
    if (cached?.label.generation === generation) {
      const { last } = cached.label
      // The cached index is invalid if its last record is missing, as in a store that was restored from a backup.
      const stillThere = (await this.#store.records.get(last.name))?.revision === last.revision
      const index = stillThere && PackIndex.decode(cached.body)
      if (index) return { index, last }
    }
    return { index: new PackIndex(), last: { name: '', revision: 0 } }
  }

  async #save(generation: number): Promise<void> {
    if (this.#unsaved < Math.max(SAVE_AFTER_COST, this.#index.size / 50) || !this.#store.folders.cache) return
    this.#unsaved = 0
    await writeCached(
      this.#store,
      INDEX_FILE,
      { generation, last: this.#last } satisfies IndexLabel,
      this.#index.encode(),
    )
  }
}

export const catalogOf = perStore((store) => new Catalog(store))
