import type { SessionEvent } from '../events/types.js'
import { type Damage, salvage } from '../journal/salvage.js'
import type { Store } from '../store-adapters/store.js'

const READ_AHEAD = 16

/** Maps with many calls under way at once, and keeps the order. */
export async function* mapAhead<T, U>(items: AsyncIterable<T> | Iterable<T>, map: (item: T) => Promise<U>) {
  const ahead: Promise<U>[] = []
  for await (const item of items) {
    const mapped = map(item)
    // Its failure surfaces in its turn, or never if the reader stops first.
    mapped.catch(() => {})
    if (ahead.push(mapped) >= READ_AHEAD) yield await (ahead.shift() as Promise<U>)
  }
  for (const mapped of ahead) yield await mapped
}

/** The snapshots that a journal names, each with the first seq that does. */
export class Refs extends Map<string, number> {
  readonly note = (event: SessionEvent): void => {
    if ('ref' in event && !this.has(event.ref)) this.set(event.ref, event.seq)
  }
}

export interface Counted {
  readonly id: string
  readonly refs: Refs
  readonly damage: readonly Damage[]
}

async function count(store: Store, id: string): Promise<Counted> {
  const refs = new Refs()
  const damage = await salvage(store, id, refs.note)
  // A session that is removed while it is read looks damaged.
  return damage.length > 0 && (await store.logs.last(id)) === 0
    ? { id, refs: new Refs(), damage: [] }
    : { id, refs, damage }
}

/** Reads these journals, or every one, from end to end. */
export const census = (store: Store, ids?: readonly string[]) =>
  mapAhead<{ id: string }, Counted>(ids?.map((id) => ({ id })) ?? store.logs.list(), ({ id }) => count(store, id))
