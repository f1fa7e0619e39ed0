import { StoreError } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import { decodeTable, encodePack, MAX_PACK_OBJECTS, type PackedFrame } from '../format/packs.js'
import type { SnapshotRef } from '../format/pages.js'
import { paced } from '../pacing.js'
import { catalogOf, PACKS } from './catalog.js'
import { Framer, MAX_FRAME_OBJECTS, type Sink } from './framer.js'
import type { GcLease } from './gc-lease.js'
import { readObjects } from './objects.js'

/** A pack is put together in one turn of the event loop, which a larger one would hold up. */
const PACK_BYTES = 4 * 1024 * 1024
/** A pack up to this size goes whole into its record, which makes a small checkpoint one write. */
const INLINE_BYTES = 32 * 1024

export interface UploadedPack {
  readonly pack: string
  readonly record: Buffer
}

/** Makes a pack known. From here on, other writers may rely on it. */
export async function publish(store: Store, { pack, record }: UploadedPack): Promise<void> {
  if (!(await store.records.put(PACKS + pack, record, 0))) {
    throw new StoreError(
      'store_unavailable',
      'This process stood still for so long that gc removed its upload. Try again.',
    )
  }
  const table = await paced(() => decodeTable(record, `The pack ${pack}`))
  await paced(() => catalogOf(store).add(pack, table, table.length === record.length))
}

interface Choices {
  /** Whether an object needs no new copy. */
  readonly has?: (id: string) => boolean
  /** Takes the place of `publish`. */
  readonly uploaded?: (pack: UploadedPack) => void
}

/** Stores the objects that the store lacks, in packs that a gc lease protects. */
export class PackWriter implements Sink {
  readonly #gcLease: GcLease
  readonly #choices: Choices
  readonly #has: (id: string) => boolean
  readonly #framer = new Framer((frame) => this.#collect(frame))
  readonly #added = new Set<string>()
  #frames: PackedFrame[] = []
  #bytes = 0
  #objects = 0
  /** The length of all packs stored so far. */
  written = 0

  constructor(gcLease: GcLease, choices: Choices = {}) {
    const catalog = catalogOf(gcLease.store)
    this.#gcLease = gcLease
    this.#choices = choices
    this.#has = choices.has ?? ((id) => catalog.has(id))
  }

  add(id: string, bytes: Uint8Array, isPage: boolean): void {
    if (this.#added.has(id) || this.#has(id)) return
    this.#added.add(id)
    this.#framer.add(id, bytes, isPage)
  }

  ready = () => this.#framer.ready()
  settled = () => this.#framer.settled()

  /** Stores objects again from their present copies. Resolves to those that could not be read. */
  copy<T extends { id: string; isPage: boolean }>(objects: readonly T[]): Promise<T[]> {
    return readObjects(this.#gcLease.store, objects, ({ id, isPage }, bytes) => {
      this.add(id, bytes, isPage)
      return this.ready()
    })
  }

  /** Resolves once everything is durable. The last pack, if there is one, also pins `refs`. */
  async finish(...refs: SnapshotRef[]): Promise<void> {
    await this.#framer.flush()
    if (this.#frames.length === 0) return
    await this.#upload(refs)
    for (const ref of refs) this.#gcLease.pinned.add(ref)
  }

  async #collect(frame: PackedFrame): Promise<void> {
    this.#frames.push(frame)
    this.#bytes += frame.stored.length
    this.#objects += frame.objects.length
    if (this.#bytes >= PACK_BYTES || this.#objects + MAX_FRAME_OBJECTS > MAX_PACK_OBJECTS) await this.#upload([])
  }

  async #upload(pins: SnapshotRef[]): Promise<void> {
    const { store } = this.#gcLease
    const { table, bytes } = encodePack(this.#frames, pins)
    this.#frames = []
    this.#bytes = this.#objects = 0
    const pack = await this.#gcLease.namePack()
    const { uploaded } = this.#choices
    const inline = bytes.length <= INLINE_BYTES && !uploaded
    this.written += bytes.length + (inline ? 0 : table.length)
    if (!inline) await store.blobs.put(PACKS + pack, bytes)
    if (uploaded) uploaded({ pack, record: Buffer.from(table) })
    else await publish(store, { pack, record: inline ? bytes : table })
  }
}
