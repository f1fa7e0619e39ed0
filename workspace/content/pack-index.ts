import { sumOf } from '../../async/iterables.js'
import { type ByteReader, ByteWriter, ID_BYTES } from '../format/bytes.js'
import type { FrameExtent, PackTable } from '../format/packs.js'
import type { Part } from '../format/pages.js'

export interface Frame extends FrameExtent {
  /** Names it in caches. */
  readonly key: string
  readonly pack: string
  /** Whether the pack is all in its record, with no blob. */
  readonly inline: boolean
}

/** One stored copy of an object. */
export interface Place extends Part {
  readonly frame: Frame
  readonly offset: number
}

/** A row is an id, then the number of its frame, its offset there and its size. */
const ID_WORDS = ID_BYTES / 4
const ROW_WORDS = ID_WORDS + 3

/** The id that is being added or looked up, as words. Reused, so that a lookup allocates no buffer. */
const wanted = new Uint32Array(ID_WORDS)
const wantedBytes = Buffer.from(wanted.buffer)

/** A list of 32-bit words that grows. */
class Words {
  items: Uint32Array
  length: number

  constructor(items = new Uint32Array(0)) {
    this.items = items
    this.length = items.length
  }

  at(index: number): number {
    return this.items[index] as number
  }

  push(words: ArrayLike<number>): void {
    if (this.length + words.length > this.items.length) {
      const larger = new Uint32Array(Math.ceil(this.length * 1.5) + 1024)
      larger.set(this.items)
      this.items = larger
    }
    this.items.set(words, this.length)
    this.length += words.length
  }
}

/**
 * Where each object is. A hash table in flat arrays: it costs about 60 bytes an object, gives the
 * garbage collector nothing to trace, and loads from a file without being parsed.
 */
export class PackIndex {
  #packs: string[] = []
  #known: Set<string> | undefined
  #frames = new Words()
  readonly #decodedFrames = new Map<number, Frame>()
  #rows = new Words()
  /** Open addressing. A slot holds a row's position plus one. */
  #slots: Uint32Array = new Uint32Array(256)

  get size(): number {
    return this.#rows.length / ROW_WORDS
  }

  add(pack: string, table: PackTable, inline: boolean): void {
    this.#known ??= new Set(this.#packs)
    if (this.#known.has(pack) || table.frames.length === 0) return
    this.#known.add(pack)
    const number = this.#packs.push(pack) - 1
    for (const { offset, length, size, objects } of table.frames) {
      const frame = this.#frames.length
      this.#frames.push([number, offset, length, size, inline ? 1 : 0])
      let start = 0
      for (const object of objects) {
        wantedBytes.write(object.id, 'hex')
        this.#rows.push(wanted)
        this.#rows.push([frame, start, object.size])
        start += object.size
        this.#link(this.#rows.length - ROW_WORDS)
      }
    }
  }

  find(id: string): Place[] {
    wantedBytes.write(id, 'hex')
    const places: Place[] = []
    const rows = this.#rows
    const mask = this.#slots.length - 1
    for (let slot = (wanted[0] as number) & mask; this.#slots[slot]; slot = (slot + 1) & mask) {
      const row = (this.#slots[slot] as number) - 1
      let same = 0
      while (same < ID_WORDS && rows.at(row + same) === wanted[same]) same++
      if (same < ID_WORDS) continue
      const at = row + ID_WORDS
      places.push({ id, frame: this.#frame(rows.at(at)), offset: rows.at(at + 1), size: rows.at(at + 2) })
    }
    return places
  }

  #frame(at: number): Frame {
    let frame = this.#decodedFrames.get(at)
    if (frame) return frame
    const [number = 0, offset = 0, length = 0, size = 0, inline] = this.#frames.items.subarray(at, at + 5)
    const pack = this.#packs[number] as string
    frame = { key: `${pack}@${offset}`, pack, offset, length, size, inline: !!inline }
    this.#decodedFrames.set(at, frame)
    return frame
  }

  #link(row: number): void {
    if (row / ROW_WORDS > this.#slots.length / 2) {
      this.#slots = new Uint32Array(this.#slots.length * 2)
      for (let earlier = 0; earlier < row; earlier += ROW_WORDS) this.#link(earlier)
    }
    const mask = this.#slots.length - 1
    let slot = this.#rows.at(row) & mask
    while (this.#slots[slot]) slot = (slot + 1) & mask
    this.#slots[slot] = row + 1
  }

  encode(): Buffer {
    const lists = [this.#frames, this.#rows, new Words(this.#slots as Uint32Array<ArrayBuffer>)]
    const sections = lists.map(({ items, length }) => Buffer.from(items.buffer, items.byteOffset, length * 4))
    sections.push(Buffer.from(this.#packs.join(' ')))
    const writer = new ByteWriter(sumOf(sections, (section) => 4 + section.length))
    for (const section of sections) writer.uint(section.length, 4).put(section)
    return writer.written
  }

  /** The reader's position must be a multiple of four bytes, because the arrays are views and not copies. */
  static decode(reader: ByteReader): PackIndex {
    const section = () => reader.take(reader.uint(4))
    const words = ({ buffer, byteOffset, length } = section()) =>
      new Uint32Array(buffer as ArrayBuffer, byteOffset, length / 4)
    const index = new PackIndex()
    index.#frames = new Words(words())
    index.#rows = new Words(words())
    index.#slots = words()
    index.#packs = section().toString().split(' ')
    return index
  }
}
