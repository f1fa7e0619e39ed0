import { existsSync } from 'node:fs'
import { mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { currentBoot } from '../../processes.js'
import { OWNER_ONLY } from '../../store-adapters/disk.js'
import { randomSegment } from '../../store-adapters/records.js'
import type { Store } from '../../store-adapters/store.js'
import { warnOf } from '../../store-adapters/warnings.js'
import { ByteReader, headerOf, idOf } from '../format/bytes.js'

// Cache files on this machine. They are never fsynced, so they are invalid after a reboot. A miss is no error.

const MAGIC = 'BLYC'
const ALIGNMENT = 8

type Heading<Label> = [boot: string, storeId: string, checksum: string, label: Label]

const folderOf = (store: Store) => store.folders.cache && join(store.folders.cache, 'workspace')

/** A cache file is a JSON label, then a body that starts at a multiple of eight bytes. */
export async function readCached<Label>(
  store: Store,
  name: string,
): Promise<{ label: Label; body: ByteReader } | undefined> {
  const folder = folderOf(store)
  if (!folder) return undefined
  try {
    const body = new ByteReader(await readFile(join(folder, name)), name)
    body.header(MAGIC)
    const [boot, storeId, checksum, label] = JSON.parse(body.take(body.uint(3)).toString()) as Heading<Label>
    const isValid = boot === currentBoot() && storeId === store.id && checksum === idOf(body.bytes.subarray(body.at))
    return isValid ? { label, body } : undefined
  } catch {
    return undefined
  }
}

export async function writeCached(store: Store, name: string, label: unknown, body: Uint8Array): Promise<void> {
  const folder = folderOf(store)
  if (!folder) return
  const json = Buffer.from(JSON.stringify([currentBoot(), store.id, idOf(body), label]))
  const padded = Buffer.alloc(Math.ceil(json.length / ALIGNMENT) * ALIGNMENT, ' ')
  json.copy(padded)
  const length = Buffer.alloc(3)
  length.writeUIntLE(padded.length, 0, 3)
  const temporary = join(folder, `${name}.${randomSegment()}`)
  try {
    await mkdir(folder, { recursive: true, mode: OWNER_ONLY.folder })
    await writeFile(temporary, [headerOf(MAGIC), length, padded, body], { mode: OWNER_ONLY.file })
    await rename(temporary, join(folder, name))
  } catch (error) {
    warnOf(store, 'cache_failed', `A cache in ${folder} could not be saved, so later work will be slower`)(error)
    await rm(temporary, { force: true }).catch(() => {})
  }
}

export async function removeCached(store: Store, name: string): Promise<void> {
  const folder = folderOf(store)
  const warn = warnOf(store, 'cleanup_failed', 'A cache could not be removed')
  if (folder && existsSync(folder)) await rm(join(folder, name), { force: true }).catch(warn)
}

/** Removes the files that a reboot or a crash has made invalid, and those whose label fails `isUseful`. */
export async function pruneCached<Label>(store: Store, isUseful: (label: Label) => boolean): Promise<void> {
  const folder = folderOf(store)
  for (const name of folder ? await readdir(folder).catch(() => []) : []) {
    const found = name.includes('.') ? undefined : await readCached<Label>(store, name)
    if (!found || !isUseful(found.label)) await removeCached(store, name)
  }
}
