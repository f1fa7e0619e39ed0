import { createHash } from 'node:crypto'
import { mkdir, readdir, rm, stat, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { OWNER_ONLY, withFile } from '../disk.js'

export const CACHE_LIMITS = {
  bytes: 1024 ** 3,
  /** A copy is trusted no longer than this, so that it cannot hide for long that the server has lost the original. */
  ageMs: 60 * 60 * 1000,
}

const checksum = (bytes: Uint8Array) => createHash('sha1').update(bytes).digest()
const CHECKSUM_BYTES = 20

/** Copies of frames on the local disk, shared by processes. It never fails: whatever goes wrong is a miss. */
export class FrameCache {
  readonly #folder: string
  readonly #limits: typeof CACHE_LIMITS
  #untilTrim = 0

  constructor(folder: string, limits = CACHE_LIMITS) {
    this.#folder = folder
    this.#limits = limits
  }

  get(key: string): Promise<Buffer | undefined> {
    return withFile(join(this.#folder, key), 'r', async (file) => {
      const { size, mtimeMs } = await file.stat()
      if (this.#isStale(mtimeMs)) return undefined
      const { buffer } = await file.read(Buffer.allocUnsafe(size), 0, size, 0)
      const frame = buffer.subarray(CHECKSUM_BYTES)
      // Copies are neither synced nor renamed into place. The checksum finds one that is torn or damaged.
      return checksum(frame).equals(buffer.subarray(0, CHECKSUM_BYTES)) ? frame : undefined
    }).catch(() => undefined)
  }

  async put(key: string, frame: Uint8Array): Promise<void> {
    try {
      await mkdir(this.#folder, { recursive: true, mode: OWNER_ONLY.folder })
      await writeFile(join(this.#folder, key), Buffer.concat([checksum(frame), frame]), { mode: OWNER_ONLY.file })
      this.#untilTrim -= frame.length
      if (this.#untilTrim < 0) await this.#trim()
    } catch {}
  }

  async clear(): Promise<void> {
    await rm(this.#folder, { recursive: true, force: true }).catch(() => {})
  }

  /** Removes the oldest copies, leaving room for what this process may add before it looks again. */
  async #trim() {
    this.#untilTrim = this.#limits.bytes / 8
    let room = this.#limits.bytes - this.#untilTrim
    const paths = (await readdir(this.#folder)).map((name) => join(this.#folder, name))
    const look = async (path: string) => {
      const { size, mtimeMs } = await stat(path).catch(() => ({ size: 0, mtimeMs: 0 }))
      return { path, size, mtimeMs }
    }
    const copies = await Promise.all(paths.map(look))
    for (const { path, size, mtimeMs } of copies.sort((a, b) => b.mtimeMs - a.mtimeMs)) {
      room -= size
      if (room < 0 || this.#isStale(mtimeMs)) await rm(path, { force: true })
    }
  }

  #isStale(mtimeMs: number) {
    return Math.abs(Date.now() - mtimeMs) > this.#limits.ageMs
  }
}
