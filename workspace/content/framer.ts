import { LANES } from '../disk/pool.js'
import { compress, MAX_FRAME_BYTES, MAX_PACK_OBJECTS, type PackedFrame } from '../format/packs.js'
import type { EncodedPage, Part } from '../format/pages.js'

/** Takes the objects of a tree as they are found. */
export interface Sink {
  /** The bytes are copied at once. */
  add(id: string, bytes: Uint8Array, isPage: boolean): void
  /** Resolves when there is room for more. */
  ready(): Promise<void>
}

/** Adds the pages of one folder or file, which end with the top one, and returns that. */
export function addPages(sink: Sink, pages: Iterable<EncodedPage>): Part {
  let top: Part | undefined
  for (const { id, size, bytes } of pages) {
    sink.add(id, bytes, true)
    top = { id, size }
  }
  return top as Part
}

/** Pages get small frames of their own, so that a diff decompresses little. */
const PAGE_FRAME_BYTES = 64 * 1024
const CHUNK_FRAME_BYTES = 1024 * 1024
export const MAX_FRAME_OBJECTS = MAX_PACK_OBJECTS / 6

class OpenFrame {
  objects: Part[] = []
  raw: Buffer = Buffer.alloc(0)
  size = 0

  append(id: string, bytes: Uint8Array): void {
    const size = this.size + bytes.length
    if (size > this.raw.length) {
      const larger = Buffer.allocUnsafe(Math.min(size * 8, MAX_FRAME_BYTES))
      this.raw.copy(larger, 0, 0, this.size)
      this.raw = larger
    }
    this.raw.set(bytes, this.size)
    this.objects.push({ id, size: bytes.length })
    this.size = size
  }
}

/** Gathers objects into frames, and compresses those in the background. */
export class Framer implements Sink {
  readonly #emit: (frame: PackedFrame) => Promise<void> | void
  readonly #open = { pages: new OpenFrame(), chunks: new OpenFrame() }
  readonly #spare: Buffer[] = []
  readonly #busy = new Set<Promise<unknown>>()
  readonly #failures: unknown[] = []

  constructor(emit: (frame: PackedFrame) => Promise<void> | void) {
    this.#emit = emit
  }

  add(id: string, bytes: Uint8Array, isPage: boolean): void {
    const frame = isPage ? this.#open.pages : this.#open.chunks
    if (frame.size + bytes.length > MAX_FRAME_BYTES) this.#seal(frame)
    frame.append(id, bytes)
    const full = frame.size >= (isPage ? PAGE_FRAME_BYTES : CHUNK_FRAME_BYTES)
    if (full || frame.objects.length === MAX_FRAME_OBJECTS) this.#seal(frame)
  }

  async ready(): Promise<void> {
    while (this.#busy.size > LANES) await Promise.race(this.#busy)
    if (this.#failures.length > 0) throw this.#failures[0]
  }

  /** Resolves once all that was added has been emitted. */
  async flush(): Promise<void> {
    for (const frame of Object.values(this.#open)) this.#seal(frame)
    await this.settled()
    await this.ready()
  }

  /** Resolves once nothing is under way, however it ended. */
  async settled(): Promise<void> {
    await Promise.all(this.#busy)
  }

  #seal(frame: OpenFrame): void {
    const { objects, raw, size } = frame
    if (objects.length === 0) return
    Object.assign(frame, new OpenFrame(), this.#spare.length > 0 && { raw: this.#spare.pop() })
    const job = compress(raw.subarray(0, size))
      .then((stored) => {
        this.#spare.push(raw)
        return this.#emit({ objects, stored })
      })
      .catch((error: unknown) => this.#failures.push(error))
      .finally(() => this.#busy.delete(job))
    this.#busy.add(job)
  }
}
