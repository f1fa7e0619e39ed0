const READ_AHEAD = 16

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all: T[] = []
  for await (const item of items) all.push(item)
  return all
}

export async function* itemsOf<T>(pages: AsyncIterable<readonly T[]>): AsyncGenerator<T> {
  for await (const page of pages) for (const item of page) yield item
}

export function sumOf<T>(items: Iterable<T>, measure: (item: T) => number): number {
  let sum = 0
  for (const item of items) sum += measure(item)
  return sum
}

export function groupInto<Key, T>(groups: Map<Key, T[]>, key: Key, item: T): void {
  const group = groups.get(key)
  if (group) group.push(item)
  else groups.set(key, [item])
}

/** Works on a few items at a time. After a failure it starts no more, and settles only once all have stopped. */
export async function inLanes<T>(items: Iterable<T>, lanes: number, use: (item: T) => Promise<unknown>): Promise<void> {
  const iterator = items[Symbol.iterator]()
  const failures: unknown[] = []
  const lane = async () => {
    try {
      for (let next; failures.length === 0 && !(next = iterator.next()).done; ) await use(next.value)
    } catch (error) {
      failures.push(error)
    }
  }
  await Promise.all(Array.from({ length: lanes }, lane))
  if (failures.length > 0) throw failures[0]
}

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
