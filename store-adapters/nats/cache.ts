import { mkdir, readdir, rm, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { crc32 } from 'node:zlib'
import { inLanes } from '../../async/iterables.js'
import { OWNER_ONLY, withFile } from '../disk.js'

const LIMITS = {
  bytes: 1024 ** 3,
  /** A copy is trusted no longer than this, so that it cannot hide for long that the server has lost the original. */
  ageMs: 60 * 60 * 1000,
}
const CHECKSUM_BYTES = 4

/**
 * Copies of frames on the local disk, shared by processes. It never fails: whatever goes wrong is a miss.
 * Only age removes a copy. Otherwise a read larger than the cache would push out each one before its next use.
 */
export class FrameCache {
  readonly #folder: string
  readonly #limits: typeof LIMITS
  #hasRoom = Promise.resolve(false)
  #untilLook = 0

  constructor(folder: string, limits = LIMITS) {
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
      return crc32(frame) === buffer.readUInt32LE() ? frame : undefined
    }).catch(() => undefined)
  }

  async put(key: string, frame: Uint8Array): Promise<void> {
    if ((this.#untilLook -= frame.length) < 0) {
      // What this process may add before it looks again at what all have added.
      const share = this.#limits.bytes / 8
      this.#untilLook = share - frame.length
      this.#hasRoom = this.#removeStale().then((used) => used + share <= this.#limits.bytes)
    }
    try {
      if (!(await this.#hasRoom)) return
      const checksum = Buffer.alloc(CHECKSUM_BYTES)
      checksum.writeUInt32LE(crc32(frame))
      await withFile(join(this.#folder, key), 'w', (file) => file.writev([checksum, frame]))
    } catch {
      // The folder may have been removed.
      this.#untilLook = 0
    }
  }

  async clear(): Promise<void> {
    this.#untilLook = 0
    await rm(this.#folder, { recursive: true, force: true }).catch(() => {})
  }

  /** Resolves to the bytes that are left. */
  async #removeStale(): Promise<number> {
    await mkdir(this.#folder, { recursive: true, mode: OWNER_ONLY.folder })
    let used = 0
    await inLanes(await readdir(this.#folder), 16, async (name) => {
      const path = join(this.#folder, name)
      const { size, mtimeMs } = await stat(path).catch(() => ({ size: 0, mtimeMs: 0 }))
      if (this.#isStale(mtimeMs)) await rm(path, { force: true })
      else used += size
    })
    return used
  }

  #isStale(mtimeMs: number) {
    return Math.abs(Date.now() - mtimeMs) > this.#limits.ageMs
  }
}
