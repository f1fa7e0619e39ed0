import { AsyncLocalStorage } from 'node:async_hooks'
import { appendFileSync, closeSync, openSync, statfsSync, statSync, truncateSync } from 'node:fs'
import { dirname } from 'node:path'
import { hasCode } from '../../errors.js'
import { OWNER_ONLY } from '../disk.js'
import { allocate } from '../file-lock.js'

/** Room for one pack that gc copies, and for the WAL of what it writes besides. */
const MOST_BYTES = 6 * 1024 * 1024
const MOST_OF_DISK = 1 / 8
/** Given up a little at a time, since whatever has filled the disk will take what is left over. */
const STEP_BYTES = 128 * 1024

function sizeFor(folder: string): number {
  const { blocks, bsize } = statfsSync(folder)
  // A file system without a limit says that it has no blocks.
  return Math.min(MOST_BYTES, Math.floor(blocks * bsize * MOST_OF_DISK) || MOST_BYTES)
}

/**
 * A file that holds room back, because SQLite needs some even to open a database or to delete from it.
 * Only those, and what runs in `allow`, may draw on it. Any other write first makes it whole again.
 */
export class Reserve {
  readonly #path: string
  readonly #allowed = new AsyncLocalStorage<true>()
  #allowing = 0
  #whole: number | undefined
  /** Whether this process has drawn on it. */
  isOwed = false

  constructor(path: string) {
    this.#path = path
  }

  get isAllowed(): boolean {
    return this.#allowed.getStore() ?? false
  }

  readonly allow = async <T>(work: () => Promise<T>): Promise<T> => {
    this.#allowing++
    try {
      return await this.#allowed.run(true, work)
    } finally {
      if (--this.#allowing === 0) this.#allowed.disable()
    }
  }

  get #size(): number {
    return statSync(this.#path, { throwIfNoEntry: false })?.size ?? 0
  }

  /** Throws if the disk has no room for all of it. */
  refill(): void {
    const whole = (this.#whole ??= sizeFor(dirname(this.#path)))
    if (this.#size >= whole) return
    const file = openSync(this.#path, 'a', OWNER_ONLY.file)
    try {
      if (!allocate(file, whole)) appendFileSync(file, Buffer.alloc(Math.max(whole - this.#size, 0)))
    } catch (error) {
      // A limit on the size of each file says nothing about room.
      if (!hasCode(error, 'EFBIG')) throw error
    } finally {
      closeSync(file)
    }
  }

  /** Returns false if none is left. */
  draw(bytes = STEP_BYTES): boolean {
    const size = this.#size
    if (size === 0) return false
    truncateSync(this.#path, Math.max(size - bytes, 0))
    return (this.isOwed = true)
  }
}
