import { groupInto, inLanes } from '../../async/iterables.js'
import { HistoryError, hasKind, UsageError } from '../../errors.js'
import { captureKey } from '../../store-adapters/capture-key.js'
import type { Store } from '../../store-adapters/store.js'
import { warnOf } from '../../store-adapters/warnings.js'
import { catalogOf, PACKS } from '../content/catalog.js'
import { Framer } from '../content/framer.js'
import { GcLease } from '../content/gc-lease.js'
import { readObjects } from '../content/objects.js'
import { PackIndex } from '../content/pack-index.js'
import { PackWriter, publish, type UploadedPack } from '../content/pack-writer.js'
import { errorFor, holdSnapshot, protectStored } from '../content/protect.js'
import { type Fault, Reachability, type Reached } from '../content/reachability.js'
import { checkRef } from '../content/trees.js'
import { batchesOf } from '../disk/pool.js'
import { idOf } from '../format/bytes.js'
import { listPaths } from '../format/names.js'
import { decodeTable, decompress, encodePack, objectIn } from '../format/packs.js'
import { isPage, type SnapshotRef, totalSize } from '../format/pages.js'
import { paced, pacedEach } from '../pacing.js'
import { verifyContent } from './verify.js'

/** A pack of one frame. Its name is the SHA-256 of its bytes, in hex. */
interface ContentPiece {
  readonly name: string
  readonly bytes: Uint8Array
}

/** No piece is larger. Refuse a larger one before reading it into memory. */
export const MAX_PIECE_BYTES = 4 * 1024 * 1024
export const MAX_IMPORT_BYTES = 64 * 1024 ** 3
const READ_AHEAD_BYTES = 8 * 1024 * 1024

/** All the objects that these snapshots need, once each, in bounded memory. They are safe from gc meanwhile. */
export async function* exportContent(store: Store, snapshots: Iterable<SnapshotRef>): AsyncGenerator<ContentPiece> {
  const refs = [...snapshots]
  const catalog = catalogOf(store)
  const gcLease = await holdSnapshot(store, refs)
  const pieces: ContentPiece[] = []
  const framer = new Framer((frame) => {
    const { bytes } = encodePack([frame])
    pieces.push({ name: idOf(bytes), bytes })
  })
  const refuseAny = async ([fault]: Fault[]) => {
    if (fault) throw await errorFor(store, fault)
  }
  try {
    const objects = new Map<string, Reached>()
    await refuseAny(await Reachability.visiting(store, (object) => objects.set(object.id, object)).faultsIn(refs))
    // In the order in which they are stored, so that each frame is decompressed once.
    const frames = new Map<string | undefined, Reached[]>()
    await pacedEach(objects.values(), (object) => {
      const [place] = catalog.places(object.id)
      groupInto(frames, place?.frame.key, { ...object, size: place?.size ?? 0 })
    })
    for (const batch of batchesOf([...frames.values()], totalSize, READ_AHEAD_BYTES)) {
      const lost = await readObjects(store, batch.flat(), ({ id, isPage }, bytes) => {
        framer.add(id, bytes, isPage)
        return framer.ready()
      })
      const ids = new Set(lost.map(({ id }) => id))
      if (ids.size > 0) await refuseAny(await new Reachability(store, ({ id }) => !ids.has(id)).faultsIn(refs))
      yield* pieces.splice(0)
    }
    await framer.flush()
    yield* pieces
  } finally {
    await gcLease.release()
  }
}

const invalid = (fault: string, options?: ErrorOptions) =>
  new HistoryError('invalid_archive', `The archive is damaged or has been altered: ${fault}. Export it again.`, options)

/** Imports untrusted pieces. Before `commit`, `close` leaves no trace of them. Call one method at a time. */
class ContentImport {
  readonly #store: Store
  readonly #gcLease: GcLease
  readonly #writer: PackWriter
  readonly #index = new PackIndex()
  readonly #unpublished: UploadedPack[] = []
  readonly #maxBytes: number
  #bytes = 0
  #hasDoubles = false

  constructor(store: Store, maxBytes: number) {
    this.#store = store
    this.#maxBytes = maxBytes
    this.#gcLease = new GcLease(store)
    this.#writer = new PackWriter(this.#gcLease, {
      // Store every object, since an existing copy may be condemned or damaged. The next gc drops duplicates.
      has: () => false,
      uploaded: (upload) => {
        this.#unpublished.push(upload)
        this.#index.add(upload.pack, decodeTable(upload.record, 'A new pack'), false)
      },
    })
    catalogOf(store).staged.add(this.#index)
  }

  async add({ name, bytes }: ContentPiece): Promise<void> {
    if (bytes.length > MAX_PIECE_BYTES) throw invalid('a piece of content is too large')
    if (idOf(bytes) !== name) throw invalid('a piece of content does not match its name')
    const { frames, length } = readTable(bytes)
    if (length !== bytes.length || frames.length !== 1) throw invalid('a piece of content is not one frame')
    const frame = frames[0] as (typeof frames)[number]
    if ((this.#bytes += frame.size) > this.#maxBytes) {
      throw new UsageError(
        'limit_exceeded',
        `The archive unpacks to more than ${this.#maxBytes} bytes. If you trust it, raise --max-bytes (maxBytes).`,
      )
    }
    const raw = await paced(() => decompress(bytes.subarray(frame.offset), frame.size))
    let offset = 0
    await pacedEach(frame.objects, ({ id, size }) => {
      const object = objectIn(raw, { id, size, offset })
      if (!object) throw invalid('some content does not match its hash')
      this.#hasDoubles ||= catalogOf(this.#store).has(id)
      this.#writer.add(id, object, isPage(object))
      offset += size
    })
    await this.#writer.ready()
  }

  /** Rejects unless these snapshots are whole and well formed. Afterwards they can be read through the same `store`. */
  async check(refs: readonly SnapshotRef[]): Promise<void> {
    refs.forEach(checkRef)
    await this.#writer.finish()
    const catalog = catalogOf(this.#store)
    const isThere = ({ id, size, isPage }: Reached) => catalog.places(id).some((place) => isPage || place.size === size)
    const [fault] = await new Reachability(this.#store, isThere).faultsIn(refs)
    if (fault)
      throw invalid(`the content of ${listPaths(fault.paths)} in snapshot ${fault.ref} is missing or malformed`)
  }

  /** Checks these snapshots, makes them part of the store, and keeps them from gc until `close`. */
  async commit(refs: readonly SnapshotRef[]): Promise<void> {
    await this.check(refs)
    if (refs.length > 0) await captureKey(this.#store)
    // Once a pack may be published, another writer may rely on it. So take it off the list that `close` removes.
    for (let upload; (upload = this.#unpublished.shift()); ) await publish(this.#store, upload)
    catalogOf(this.#store).staged.delete(this.#index)
    await protectStored(this.#gcLease, refs)
    // gc keeps either one of two copies, so find any damaged ones now.
    if (this.#hasDoubles) await verifyContent(this.#store, refs)
  }

  async close(): Promise<void> {
    await this.#writer.settled()
    catalogOf(this.#store).staged.delete(this.#index)
    // What cannot be removed now is an orphan, which gc removes.
    const warn = warnOf(this.#store, 'cleanup_failed', 'Part of an import stays until the next gc')
    await inLanes(this.#unpublished.splice(0), 8, ({ pack }) => this.#store.blobs.remove(PACKS + pack)).catch(warn)
    await this.#gcLease.release()
  }
}

function readTable(bytes: Uint8Array) {
  try {
    return decodeTable(bytes, 'A piece of the archive')
  } catch (cause) {
    throw hasKind(cause, 'damaged') ? invalid('a piece of content is malformed', { cause }) : cause
  }
}

/** `maxBytes` limits what all pieces together unpack to. Default 64 GiB. */
export async function importContent(
  store: Store,
  { maxBytes = MAX_IMPORT_BYTES }: { maxBytes?: number | undefined } = {},
): Promise<ContentImport> {
  await catalogOf(store).refresh()
  return new ContentImport(store, maxBytes)
}
