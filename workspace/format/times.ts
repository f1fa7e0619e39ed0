import { groupInto } from '../../async/iterables.js'
import { ByteReader } from './bytes.js'
import { isAbsolutePath } from './names.js'

// A run stores the times and marks of consecutive entries, which a snapshot's pages leave out. It is a count, each
// entry's time, and then JSON that lists, for each mark, the positions of the entries that have it.

/** Something to know about a file's bytes: an absolute path that they name, or `TORN`. */
export type Mark = string
/** The file kept changing while it was read, so its stored bytes may be a mixture. */
export const TORN: Mark = 'torn'
export const NO_MARKS: readonly Mark[] = []

export interface Timed {
  readonly type: string
  /** When it was last modified, in whole microseconds since 1970: as fine as Node can set it. */
  time: number
  /** A folder has those of all the files below it, once its times are stored or loaded. */
  marks: readonly Mark[] | undefined
}

export function encodeRun(entries: readonly Timed[]): Buffer {
  const times = Buffer.allocUnsafe(4 + 8 * entries.length)
  times.writeUInt32LE(entries.length)
  let places: Map<Mark, number[]> | undefined
  for (let place = 0; place < entries.length; place++) {
    const { type, time, marks = NO_MARKS } = entries[place] as Timed
    times.writeDoubleLE(time, 4 + 8 * place)
    if (type === 'file') for (const mark of marks) groupInto((places ??= new Map()), mark, place)
  }
  return places ? Buffer.concat([times, Buffer.from(JSON.stringify([...places]))]) : times
}

/** Gives the entries from `start` on their times and marks, and returns where the next run starts. */
export function decodeRun(bytes: Uint8Array, entries: readonly Timed[], start: number): number {
  const reader = new ByteReader(bytes, 'The times of a capture')
  const count = reader.uint(4)
  const times = reader.take(8 * count)
  reader.check(start + count <= entries.length, 'they are for more entries than there are')
  for (let place = 0; place < count; place++) {
    const time = times.readDoubleLE(8 * place)
    reader.check(Number.isSafeInteger(time) && time >= 0, 'a time is malformed')
    ;(entries[start + place] as Timed).time = time
  }
  for (const [mark, places] of reader.done ? [] : reader.json(isMarkList)) {
    const alone = [mark]
    for (const place of places) {
      const entry = entries[start + place]
      reader.check(place >= 0 && place < count && entry?.type === 'file', 'a mark is out of place')
      if (entry) entry.marks = entry.marks?.length ? [...entry.marks, mark].sort() : alone
    }
  }
  return start + count
}

const isMarkList = (value: unknown): value is [Mark, number[]][] =>
  Array.isArray(value) &&
  value.every((item) => Array.isArray(item) && (item[0] === TORN || isAbsolutePath(item[0])) && Array.isArray(item[1]))
