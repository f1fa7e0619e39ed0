import { groupInto, mapAhead } from '../../async/iterables.js'
import { Lru } from '../../async/lru.js'
import { hasKind, isOutage } from '../../errors.js'
import { perStore, type Store } from '../../store-adapters/store.js'
import { decompress, objectIn } from '../format/packs.js'
import { EMPTY_PAGE } from '../format/pages.js'
import { paced, pacedEach } from '../pacing.js'
import { catalogOf, PACKS } from './catalog.js'
import type { Frame, Place } from './pack-index.js'

/** A frame as stored, or no bytes if its pack has gone. */
export async function fetchFrame(store: Store, { pack, inline, offset, length }: Frame): Promise<Uint8Array> {
  const bytes = inline
    ? (await store.records.get(PACKS + pack))?.value.subarray(offset, offset + length)
    : await store.blobs.get(PACKS + pack, { offset, length })
  return bytes ?? new Uint8Array(0)
}

type Copy = Pick<Place, 'id' | 'frame'>

/** An item, and where its object lies in a frame. */
export type Placed<T> = { readonly item: T; readonly offset: number; readonly size: number }
export type Framed<T> = { readonly frame: Frame; readonly placed: Placed<T>[] }

/**
 * Groups items by the frames that hold their objects, and calls `read`. An item that it reports as `unread` is tried
 * again from another copy, since gc may have moved the object. Resolves to the items with no good copy.
 */
export async function byFrame<T>(
  store: Store,
  items: Iterable<T>,
  idOf: (item: T) => string,
  read: (frames: Framed<T>[], unread: (item: T, frame: Frame) => void) => Promise<void>,
): Promise<T[]> {
  const catalog = catalogOf(store)
  const failed = new Map<string, string[]>()
  const lost: T[] = []
  const isUntried = ({ id, frame }: Copy) => !failed.get(id)?.includes(frame.key)

  for (let pending = items, refreshed = false; ; refreshed = true) {
    const frames = new Map<string, Framed<T>>()
    const again: T[] = []
    await pacedEach(pending, (item) => {
      const place = catalog.places(idOf(item)).find(isUntried)
      if (!place) return void (refreshed ? lost : again).push(item)
      const { frame, offset, size } = place
      if (!frames.has(frame.key)) frames.set(frame.key, { frame, placed: [] })
      frames.get(frame.key)?.placed.push({ item, offset, size })
    })
    const bad: Copy[] = []
    await read([...frames.values()], (item, frame) => {
      const copy = { id: idOf(item), frame }
      if (isUntried(copy)) groupInto(failed, copy.id, frame.key)
      bad.push(copy)
      again.push(item)
    })
    if (again.length === 0) return lost
    await noteUnreadable(store, bad)
    pending = again
  }
}

/** Refreshes the catalog, and reports the packs of these copies as damaged, unless gc condemned or removed them. */
export async function noteUnreadable(store: Store, copies: readonly Copy[]): Promise<void> {
  const catalog = catalogOf(store)
  await catalog.refresh()
  const isListed = ({ id, frame }: Copy) => catalog.places(id).some((place) => place.frame.pack === frame.pack)
  const packs = copies
    .filter((copy) => catalog.isSound(copy.frame.pack) && isListed(copy))
    .map(({ frame }) => frame.pack)
  await catalog.reportDamage(packs).catch(unlessUnwritable)
}

/** A reader that may not write, or finds the disk full, can still use another copy or name the damage. */
export function unlessUnwritable(error: unknown): void {
  if (!isOutage(error) && !hasKind(error, 'store_refused')) throw error
}

/** Decompressed frames. It caches promises, so that concurrent readers of a frame share one fetch. */
const openFrames = perStore(() => new Lru<Promise<Buffer | undefined> | undefined>(16 * 1024 * 1024))

function openFrame(store: Store, frame: Frame): Promise<Buffer | undefined> {
  const cache = openFrames(store)
  const known = cache.get(frame.key)
  if (known) return known
  const opening = fetchFrame(store, frame).then((stored) => paced(() => decompress(stored, frame.size)))
  const forget = () => cache.set(frame.key, undefined)
  cache.set(frame.key, opening, Math.max(frame.size, 8192))
  opening.then((raw) => raw ?? forget(), forget)
  return opening
}

/** Hands over each item's bytes, checked against its id, in the order in which they are stored. */
export function readObjects<T extends { readonly id: string }>(
  store: Store,
  items: readonly T[],
  use: (item: T, bytes: Buffer) => unknown,
): Promise<T[]> {
  const open = async (framed: Framed<T>) => ({ ...framed, raw: await openFrame(store, framed.frame) })
  return byFrame(
    store,
    items,
    ({ id }) => id,
    async (frames, unread) => {
      for await (const { frame, placed, raw } of mapAhead(frames, open)) {
        for (const { item, offset, size } of placed) {
          const bytes = await paced(() => objectIn(raw, { id: item.id, offset, size }))
          if (bytes) await use(item, bytes)
          else unread(item, frame)
        }
      }
    },
  )
}

/** The bytes are shared with a cache, so copy them before handing them to a caller who might change them. */
export async function readObject(store: Store, id: string): Promise<Buffer | undefined> {
  if (id === EMPTY_PAGE.id) return EMPTY_PAGE.bytes
  const [place] = catalogOf(store).places(id)
  let found = place && objectIn(await openFrame(store, place.frame), place)
  if (!found) await readObjects(store, [{ id }], (_, bytes) => (found = bytes))
  return found
}
