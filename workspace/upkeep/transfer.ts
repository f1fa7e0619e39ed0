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

function readTable(bytes: Uint8Array) {
  try {
    return decodeTable(bytes, 'A piece of the archive')
  } catch (cause) {
    throw hasKind(cause, 'damaged') ? invalid('a piece of content is malformed', { cause }) : cause
  }
}

/**
 * Imports untrusted pieces. Before `commit`, `close` leaves no trace of them. Call one method at a time.
 * `maxBytes` limits what all pieces together unpack to.
 */
export async function importContent(store: Store, { maxBytes = MAX_IMPORT_BYTES } = {}) {
  const catalog = catalogOf(store)
  await catalog.refresh()
  const gcLease = new GcLease(store)
  const index = new PackIndex()
  const unpublished: UploadedPack[] = []
  let unpackedBytes = 0
  let hasDoubles = false
  const writer = new PackWriter(gcLease, {
    // Store every object, since an existing copy may be condemned or damaged. The next gc drops duplicates.
    has: () => false,
    uploaded: (upload) => {
      unpublished.push(upload)
      index.add(upload.pack, decodeTable(upload.record, 'A new pack'), false)
    },
  })
  catalog.staged.add(index)

  async function add({ name, bytes }: ContentPiece): Promise<void> {
    if (bytes.length > MAX_PIECE_BYTES) throw invalid('a piece of content is too large')
    if (idOf(bytes) !== name) throw invalid('a piece of content does not match its name')
    const { frames, length } = readTable(bytes)
    if (length !== bytes.length || frames.length !== 1) throw invalid('a piece of content is not one frame')
    const frame = frames[0] as (typeof frames)[number]
    if ((unpackedBytes += frame.size) > maxBytes) {
      throw new UsageError(
        'limit_exceeded',
        `The archive unpacks to more than ${maxBytes} bytes. If you trust it, raise --max-bytes (maxBytes).`,
      )
    }
    const raw = await paced(() => decompress(bytes.subarray(frame.offset), frame.size))
    let offset = 0
    await pacedEach(frame.objects, ({ id, size }) => {
      const object = objectIn(raw, { id, size, offset })
      if (!object) throw invalid('some content does not match its hash')
      hasDoubles ||= catalog.has(id)
      writer.add(id, object, isPage(object))
      offset += size
    })
    await writer.ready()
  }

  /** Rejects unless these snapshots are whole and well formed. Afterwards they can be read through the same `store`. */
  async function check(refs: readonly SnapshotRef[]): Promise<void> {
    refs.forEach(checkRef)
    await writer.finish()
    const isThere = ({ id, size, isPage }: Reached) => catalog.places(id).some((place) => isPage || place.size === size)
    const [fault] = await new Reachability(store, isThere).faultsIn(refs)
    if (fault)
      throw invalid(`the content of ${listPaths(fault.paths)} in snapshot ${fault.ref} is missing or malformed`)
  }

  /** Checks these snapshots, makes them part of the store, and keeps them from gc until `close`. */
  async function commit(refs: readonly SnapshotRef[]): Promise<void> {
    await check(refs)
    if (refs.length > 0) await captureKey(store)
    // Once a pack may be published, another writer may rely on it. So take it off the list that `close` removes.
    for (let upload; (upload = unpublished.shift()); ) await publish(store, upload)
    catalog.staged.delete(index)
    await protectStored(gcLease, refs)
    // gc keeps either one of two copies, so find any damaged ones now.
    if (hasDoubles) await verifyContent(store, refs)
  }

  async function close(): Promise<void> {
    await writer.settled()
    catalog.staged.delete(index)
    // What cannot be removed now is an orphan, which gc removes.
    const warn = warnOf(store, 'cleanup_failed', 'Part of an import stays until the next gc')
    await inLanes(unpublished.splice(0), 8, ({ pack }) => store.blobs.remove(PACKS + pack)).catch(warn)
    await gcLease.release()
  }

  return { add, check, commit, close }
}
