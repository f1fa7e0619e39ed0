import { existsSync, rmSync } from 'node:fs'
import { readdir, rm } from 'node:fs/promises'
import { join } from 'node:path'
import { clamp, readRange, syncFolder, withFile } from '../disk.js'
import { readItems } from '../live.js'
import type { Blobs } from '../port.js'
import { randomSegment } from '../records.js'
import { bytesOf, type Database, isBusy, isFull } from './database.js'

/** Up to here, a row that shares the tick's commit is cheaper than a file with two syncs of its own. */
const MAX_ROW_BYTES = 128 * 1024

export const isBlobFile = (name: string) => /^[0-9a-f]{32}$/.test(name)

/**
 * A large blob is written and synced under a random name, and exists once its row names that file.
 * So nobody sees part of one, no two puts share a file, and names that differ only in case cannot collide.
 */
export function sqliteBlobs(database: Database, folder: string): Blobs {
  const fileOf = (name: string) => database.get<[string | null]>('SELECT file FROM blobs WHERE name = ?', [name])?.[0]
  const discard = async (file: string | null | undefined) => file && rm(join(folder, file), { force: true })

  async function writeFile(bytes: Uint8Array): Promise<string> {
    const file = randomSegment(16)
    try {
      await withFile(join(folder, file), 'wx', async (handle) => {
        await handle.writeFile(bytes)
        await Promise.all([handle.sync(), syncFolder(folder)])
      })
      return file
    } catch (error) {
      await discard(file)
      const { reserve } = database
      if (isFull(error) && reserve.isAllowed && reserve.draw(bytes.length)) return writeFile(bytes)
      throw error
    }
  }

  const blobs: Blobs = {
    async put(name, bytes) {
      const file = bytes.length > MAX_ROW_BYTES ? await writeFile(bytes) : null
      const storing = database.write(() => {
        if (file && !existsSync(join(folder, file))) return undefined // A sweep took it for a leftover.
        const replaced = fileOf(name)
        database.run('REPLACE INTO blobs VALUES (?, ?, ?, ?)', [name, bytes.length, file, file ? null : bytes])
        return { replaced }
      })
      const stored = await storing.catch(async (error: Error) => {
        // After any other failure the row may have been stored. After these, each try would leave a file behind.
        if (isFull(error.cause ?? error) || isBusy(error.cause ?? error)) await discard(file)
        throw error
      })
      await (stored ? discard(stored.replaced) : blobs.put(name, bytes))
    },

    async get(name, range) {
      type Row = [size: number, file: string | null, bytes: Uint8Array]
      const row = await database.read(() =>
        database.get<Row>('SELECT size, file, bytes FROM blobs WHERE name = ?', [name]),
      )
      if (!row) return undefined
      const [size, file, bytes] = row
      const { offset, length } = clamp(size, range)
      if (!file) return bytesOf(bytes).subarray(offset, offset + length)
      const found = await readRange(join(folder, file), offset, length)
      const replaced = !found && (await database.read(() => fileOf(name))) !== file
      return replaced ? blobs.get(name, range) : found
    },

    list(prefix) {
      const query = 'SELECT name, size FROM blobs WHERE name < ? AND name > ? ORDER BY name'
      return readItems(
        database.pages(query, [`${prefix}~`], ([name, size]: [string, number]) => ({ name, size })),
        prefix,
      )
    },

    async remove(name) {
      const removed = await database.remove(() => {
        const file = fileOf(name)
        database.run('DELETE FROM blobs WHERE name = ?', [name])
        return file
      })
      await discard(removed)
    },
  }
  return blobs
}

/** Removes the files that no row names. It holds the write lock to do so, which is how a put in flight can tell. */
export async function sweepBlobFiles(database: Database, folder: string): Promise<void> {
  const isNamed = (file: string) => database.get('SELECT 1 FROM blobs WHERE file = ?', [file]) !== undefined
  const files = (await readdir(folder)).filter(isBlobFile)
  const unnamed: string[] = []
  for (const file of files) if (!(await database.read(() => isNamed(file)))) unnamed.push(file)
  // A damaged database can have lost the rows of files that its backup needs.
  if (unnamed.length > 0) await database.check()
  for (const file of unnamed) await database.remove(() => isNamed(file) || rmSync(join(folder, file), { force: true }))
}
