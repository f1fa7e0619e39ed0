import { hash } from 'node:crypto'

// These numbers decide refs. Changing one makes equal files unequal.

/** A file up to this size is one chunk. */
export const MAX_CHUNK = 256 * 1024
export const MIN_CHUNK = 48 * 1024
const BOUNDARY_SHIFT = 32 - 15
const GEAR = Int32Array.from({ length: 256 }, (_, byte) => hash('sha256', Uint8Array.of(byte), 'buffer').readInt32LE())

/**
 * Where the chunk that begins at `start` ends. A rolling hash of the last 32 bytes decides,
 * so after an insertion the same boundaries are found again.
 */
export function chunkEnd(bytes: Uint8Array, start: number): number {
  const limit = Math.min(start + MAX_CHUNK, bytes.length)
  let rolling = -1
  for (let at = start + MIN_CHUNK; at < limit; at++) {
    rolling = ((rolling << 1) + (GEAR[bytes[at] as number] as number)) | 0
    if (rolling >>> BOUNDARY_SHIFT === 0) return at + 1
  }
  return limit
}
