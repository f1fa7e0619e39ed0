import { invalidCursor, lastOf } from '../guard.js'
import type { Logs } from '../port.js'
import type { Partition, Placed } from './partition.js'

/** Logs over several partitions. A cursor is one sequence of each, joined by dots. */
export function natsLogs(partitions: Partition[]): Logs {
  const home = (id: string) => partitions[hash(id) % partitions.length] as Partition
  const ends = () => Promise.all(partitions.map(({ stream }) => stream.lastSeq()))

  function seqsIn(cursor: string): number[] {
    const seqs = /^\d{1,15}(\.\d{1,15})*$/.test(cursor) ? cursor.split('.').map(Number) : []
    if (seqs.length !== partitions.length) throw invalidCursor(cursor)
    return seqs
  }

  return {
    append: (id, batch) => home(id).append(id, batch),
    last: async (id, incarnation) => lastOf(await home(id).tail(id, 1, incarnation), incarnation),
    read: (id, after) => home(id).read(id, after),
    follow: (id, after, signal) => home(id).follow(id, after, signal),
    cursor: async () => (await ends()).join('.'),
    remove: (id) => home(id).remove(id),
    find: async (start, limit) => (await Promise.all(partitions.map((each) => each.ids(start)))).flat().slice(0, limit),

    async *followAll(cursor, signal) {
      const seqs = cursor === undefined ? partitions.map(() => 0) : seqsIn(cursor)
      const sources = (stop: AbortSignal) => partitions.map((each, index) => each.followAll(seqs[index] ?? 0, stop))
      for await (const [index, { seq, ...batch }] of interleave<Placed>(sources, signal)) {
        seqs[index] = seq
        yield { ...batch, cursor: seqs.join('.') }
      }
    },

    async *list(cursor) {
      const seqs = cursor === undefined ? (await ends()).map((end) => end + 1) : seqsIn(cursor)
      const sources = partitions.map((each, index) => each.newestFirst(seqs[index] ?? 0)[Symbol.asyncIterator]())
      const advance = async (index: number) => {
        const next = await sources[index]?.next()
        return next && !next.done ? [{ ...next.value, index, time: sortable(next.value.time) }] : []
      }
      const heads = (await Promise.all(sources.map((_, index) => advance(index)))).flat()
      for (;;) {
        const newest = heads.sort((a, b) => (a.time < b.time ? -1 : 1)).pop()
        if (!newest) return
        seqs[newest.index] = newest.seq
        yield { id: newest.id, cursor: seqs.join('.') }
        heads.push(...(await advance(newest.index)))
      }
    },
  }
}

/** FNV-1a. Part of the stored format: it says which stream holds a log. */
function hash(id: string): number {
  let value = 0x811c9dc5
  for (let index = 0; index < id.length; index++) value = Math.imul(value ^ id.charCodeAt(index), 0x01000193)
  return (value ^ (value >>> 16)) >>> 0
}

/** The server leaves trailing zeros out of its nanoseconds. */
const sortable = (time: string) => time.slice(0, 19) + time.slice(20, -1).padEnd(9, '0')

/** Yields from whichever source is ready, with its index, and asks each for one item at a time. Ends when any does. */
async function* interleave<T>(open: (stop: AbortSignal) => AsyncIterable<T>[], signal?: AbortSignal) {
  const stop = new AbortController()
  const abort = () => stop.abort()
  const sources = open(stop.signal).map((source) => source[Symbol.asyncIterator]())
  const ready: [number, Promise<IteratorResult<T>>][] = []
  let wake = () => {}
  const ask = (index: number) => {
    const next = (sources[index] as AsyncIterator<T>).next()
    const arrive = () => {
      ready.push([index, next])
      wake()
    }
    next.then(arrive, arrive)
  }
  signal?.addEventListener('abort', abort)
  try {
    for (const index of sources.keys()) ask(index)
    while (!signal?.aborted) {
      if (ready.length === 0) await new Promise<void>((resolve) => (wake = resolve))
      const [index, next] = ready.shift() as (typeof ready)[number]
      const { done, value } = await next
      if (done) return
      yield [index, value] as const
      ask(index)
    }
  } finally {
    signal?.removeEventListener('abort', abort)
    abort()
    for (const source of sources) source.return?.().catch(() => {})
  }
}
