import { setTimeout as sleep } from 'node:timers/promises'
import { isOutage } from '../../errors.js'
import type { Stream } from './stream.js'

const PIECE_BYTES = 64 * 1024
const [FEWEST_PIECES, MOST_PIECES] = [4, 128]
/** The servers of a cluster tell each other what an account uses up to a second and a half late. */
const USAGE_LAG_MS = 2000

/** An eighth of the blobs, in steps so that it is seldom resized. A store with next to none has nothing for gc to free. */
export function piecesForBlobs(bytes: number): number {
  const least = FEWEST_PIECES * PIECE_BYTES
  return bytes < least ? 0 : Math.min(FEWEST_PIECES * Math.ceil(bytes / 8 / least), MOST_PIECES)
}

/**
 * Room held back for gc, which must write before it can free anything. JetStream has no write that is exempt from its
 * limits, so the room is held by messages of zeros. They go one at a time, as they are needed, so that writers who are
 * waiting for room get little of it.
 */
export class Reserve {
  readonly #stream: Stream
  readonly #root: string
  readonly #piecesFor: (bytes: number) => number
  /** The size of the stream, as far as this process knows, and the pieces that it has seen to for that size. */
  #bytes: number
  #pieces = 0
  #users = 0
  #releasedAt = -Infinity

  constructor(stream: Stream, bytes: number, piecesFor: (bytes: number) => number) {
    this.#stream = stream
    this.#piecesFor = piecesFor
    // No name in a store has this character.
    this.#root = `${stream.root}.~reserve`
    this.#bytes = bytes
  }

  /** Grows the reserve, if need be, after something was stored. */
  async grow(bytes: number): Promise<void> {
    this.#bytes += bytes
    if (this.#users === 0 && this.#piecesFor(this.#bytes) > this.#pieces) await this.#resize()
  }

  async use<T>(work: () => Promise<T>): Promise<T> {
    this.#users++
    try {
      return await work()
    } finally {
      if (--this.#users === 0) await this.#resize()
    }
  }

  /** Gives up one piece, if the reserve is in use. Resolves to whether a write that was refused may now fit. */
  async release(): Promise<boolean> {
    if (this.#users === 0) return false
    const [piece] = (await this.#look()).pieces
    if (piece) {
      await this.#stream.purge(piece)
      this.#releasedAt = performance.now()
    }
    if (!this.#stream.clustered) return piece !== undefined
    return performance.now() - this.#releasedAt < USAGE_LAG_MS && sleep(100, true)
  }

  async #look() {
    const { state } = await this.#stream.info({ subjects_filter: `${this.#root}.*` })
    const pieces = new Set(Object.keys(state.subjects ?? {}))
    return { pieces, otherBytes: state.bytes - pieces.size * PIECE_BYTES }
  }

  async #resize() {
    this.#pieces = this.#piecesFor(this.#bytes)
    try {
      const { pieces: present, otherBytes } = await this.#look()
      this.#bytes = otherBytes
      const wanted = (this.#pieces = this.#piecesFor(this.#bytes))
      for (let index = 0; index < wanted; index++) {
        const subject = `${this.#root}.${index}`
        if (!present.delete(subject)) await this.#stream.publish(subject, new Uint8Array(PIECE_BYTES))
      }
      for (const subject of present) await this.#stream.purge(subject)
    } catch (error) {
      if (!isOutage(error)) throw error
      // The next write that fits tries again.
      this.#pieces = 0
    }
  }
}
