import { hasKind, isOutage } from '../../errors.js'
import { groupInto, inLanes } from '../../iterables.js'
import { perStore, type Store } from '../../store-adapters/store.js'
import { decompress, objectIn } from '../format/packs.js'
import { EMPTY_PAGE } from '../format/pages.js'
import { paced, pacedEach } from '../pacing.js'
import { catalogOf, PACKS } from './catalog.js'
import { type Frame, type Place } from './pack-index.js'
import { Recent } from './recent.js'

/** A frame as stored, or no bytes if its pack has gone. */
export async function fetchFrame(store: Store, { pack, inline, offset, length }: Frame): Promise<Uint8Array> {
  const bytes = inline
    ? (await store.records.get(PACKS + pack))?.value.subarray(offset, offset + length)
    : await store.blobs.get(PACKS + pack, { offset, length })
  return bytes ?? new Uint8Array(0)
}

/**
 * Gives each lane a stretch of its own. Neighbouring frames fill the same folders, whose locks would be fought
 * over.
 */
function* spread<T>(items: readonly T[], lanes: number): Generator<T> {
  const stretch = Math.ceil(items.length / lanes)
  for (let start = 0; start < stretch; start++)
    for (let at = start; at < items.length; at += stretch) yield items[at] as T
}

export type Placed<T> = { readonly item: T; readonly place: Place }

/**
 * Calls `use` once for each frame that holds some of the items' objects. It answers with those that it could not read,
 * and they are tried again from other copies, for gc may have moved them. Resolves to the items with no good copy.
 */
export async function byFrame<T extends { readonly id: string }>(
  store: Store,
  items: readonly T[],
  lanes: number,
  use: (frame: Frame, placed: Placed<T>[]) => Promise<readonly Placed<T>[]>,
): Promise<T[]> {
  const catalog = catalogOf(store)
  const failed = new Map<string, Place[]>()
  const lost: T[] = []
  const isUntried = (place: Place) => !failed.get(place.id)?.some((tried) => tried.frame.key === place.frame.key)

  for (let pending = items, refreshed = false; pending.length > 0; refreshed = true) {
    const groups = new Map<string, Placed<T>[]>()
    const again: T[] = []
    await pacedEach(pending, (item) => {
      const place = catalog.places(item.id).find(isUntried)
      if (place) groupInto(groups, place.frame.key, { item, place })
      else if (refreshed) lost.push(item)
      else again.push(item)
    })
    const bad: Place[] = []
    await inLanes(spread([...groups.values()], lanes), lanes, async (placed) => {
      for (const { item, place } of await use((placed[0] as Placed<T>).place.frame, placed)) {
        failed.set(item.id, [
          ...(failed.get(item.id) ?? []).filter(({ frame }) => frame.key !== place.frame.key),
          place,
        ])
        bad.push(place)
        again.push(item)
      }
    })
    if (again.length > 0) await noteUnreadable(store, bad)
    pending = again
  }
  return lost
}

/** Brings the catalog up to date, and reports as damaged those of these places that gc does not account for. */
export async function noteUnreadable(store: Store, places: readonly Place[]): Promise<void> {
  const catalog = catalogOf(store)
  await catalog.refresh()
  const isListed = ({ id, frame }: Place) => catalog.places(id).some((place) => place.frame.pack === frame.pack)
  const frames = places.filter((place) => catalog.isSound(place.frame) && isListed(place)).map((place) => place.frame)
  await catalog.reportDamage(frames).catch(unlessUnwritable)
}

/** A reader that may not write, or finds the disk full, can still use another copy or name the damage. */
export function unlessUnwritable(error: unknown): void {
  if (!isOutage(error) && !hasKind(error, 'store_refused')) throw error
}

const openFrames = perStore(() => new Recent<Buffer>(16 * 1024 * 1024))

async function openFrame(store: Store, frame: Frame): Promise<Buffer | undefined> {
  const known = openFrames(store).get(frame.key)
  if (known) return known
  const stored = await fetchFrame(store, frame)
  const raw = await paced(() => decompress(stored, frame.size))
  if (raw) openFrames(store).set(frame.key, raw, Math.max(raw.length, 8192))
  return raw
}

/** Hands over each item's bytes, checked against its id, in the order in which they are stored. */
export function readObjects<T extends { readonly id: string }>(
  store: Store,
  items: readonly T[],
  use: (item: T, bytes: Buffer) => unknown,
): Promise<T[]> {
  return byFrame(store, items, 1, async (frame, placed) => {
    const raw = await openFrame(store, frame)
    const unread = []
    for (const each of placed) {
      const bytes = await paced(() => objectIn(raw, each.place))
      if (bytes) await use(each.item, bytes)
      else unread.push(each)
    }
    return unread
  })
}

/** The bytes are shared with a cache: copy them before they leave this room. */
export async function readObject(store: Store, id: string): Promise<Buffer | undefined> {
  if (id === EMPTY_PAGE.id) return EMPTY_PAGE.bytes
  const [place] = catalogOf(store).places(id)
  let found = place && objectIn(openFrames(store).get(place.frame.key), place)
  if (!found) await readObjects(store, [{ id }], (_, bytes) => (found = bytes))
  return found
}
