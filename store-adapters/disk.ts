import { type FileHandle, open } from 'node:fs/promises'
import { hasCode } from '../errors.js'

/** Stores hold source code and the output of commands, so their files are for their owner alone. */
export const OWNER_ONLY = { file: 0o600, folder: 0o700 }

export async function withFile<T>(path: string, flags: string, use: (file: FileHandle) => Promise<T>): Promise<T> {
  const file = await open(path, flags, OWNER_ONLY.file)
  try {
    return await use(file)
  } finally {
    await file.close()
  }
}

export const syncFolder = (path: string) => withFile(path, 'r', (folder) => folder.sync())

/** As much of a range of a file as exists, or undefined if the file does not. */
export async function readRange(path: string, offset: number, length: number): Promise<Buffer | undefined> {
  try {
    return await withFile(path, 'r', async (file) => {
      const bytes = Buffer.allocUnsafeSlow(length)
      let filled = 0
      while (filled < length) {
        const { bytesRead } = await file.read(bytes, filled, Math.min(length - filled, 2 ** 30), offset + filled)
        if (bytesRead === 0) break
        filled += bytesRead
      }
      return bytes.subarray(0, filled)
    })
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined
    throw error
  }
}

/** The part of a range that lies within `size` bytes. */
export function clamp(size: number, range = { offset: 0, length: size }) {
  const offset = Math.min(range.offset, size)
  return { offset, length: Math.min(range.length, size - offset) }
}
