import type { Stats } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'

/**
 * A 53-bit digest of an entry's size, times, inode and mode. While it stays the same, so does the content. It is
 * negative if it was taken too soon after a change to prove that, which git calls "racily clean". 0 means none.
 */
export type Stamp = number

const TICK_MS = 20
const BYTES_READ_IN_A_TICK = 10_000_000

const fields = new Float64Array(5)
const words = new Int32Array(fields.buffer)

function digest({ size, mtimeMs, ino, mode }: Stats, ctimeMs: number): Stamp {
  fields[0] = size
  fields[1] = mtimeMs
  fields[2] = ctimeMs
  fields[3] = ino
  fields[4] = mode
  let high = 0x243f6a88
  let low = 0x13198a2e
  // Two rounds more than there are words, so that the last word is mixed as well as the first.
  for (let i = 0; i < words.length + 2; i++) {
    low = Math.imul(low ^ (words[i % words.length] as number), 0x9e3779b1)
    high = Math.imul(high ^ (low ^= low >>> 15), 0x85ebca6b)
    low = (low + (high ^= high >>> 13)) | 0
  }
  return (high >>> 11) * 2 ** 32 + (low >>> 0) || 1
}

export const stampOf = (stats: Stats): Stamp => digest(stats, stats.ctimeMs)

/** Without the ctime, which also moves when another hard link to the same file is removed. */
export const looseStampOf = (stats: Stats): Stamp => digest(stats, 0)

/**
 * When the file system's clock has surely moved on from this entry's last change. Until then a second change could
 * get the same times. Kernels tick every 10 ms or sooner; a time in whole seconds tells of a coarser file system.
 */
export const settlesAt = ({ ctimeMs }: Pick<Stats, 'ctimeMs'>): number =>
  ctimeMs + TICK_MS + (ctimeMs % 1000 === 0 ? 2000 : 0)

/** The stamp, negated if it has not settled by `now`. Read `now` before the stats. */
export const judgedStamp = (stats: Stats, now: number): Stamp => (settlesAt(stats) < now ? 1 : -1) * stampOf(stats)

export const waitOneTick = () => sleep(TICK_MS + 2)

/** Waits for the stamps of so many fresh bytes to settle, if that is quicker than reading them again next time. */
export async function letSettle(bytes: number): Promise<void> {
  if (bytes > BYTES_READ_IN_A_TICK) await waitOneTick()
}
