import { randomBytes } from 'node:crypto'
import { crc32 } from 'node:zlib'
import { perStore, type Store } from './store.js'

// Belay 0.1.0 can share a store with this version, but it does not know captures, so its gc would free them. That gc
// reads every request for a session, and stops at one in a later format. So this record passes for such a request.

export const CAPTURE_KEY = 'mail/format/_2/spawn-'
const FORMAT_AND_FORM = Uint8Array.of(2, 0)

const keys = perStore((): { key?: Uint8Array } => ({}))

/** A secret that never leaves the store, made on first use. Ask for it before storing a capture. */
export async function captureKey(store: Store): Promise<Uint8Array> {
  const known = keys(store)
  while (!(known.key ??= (await store.records.get(CAPTURE_KEY))?.value)) {
    const bytes = Buffer.concat([Buffer.alloc(4), FORMAT_AND_FORM, randomBytes(16)])
    bytes.writeUInt32LE(crc32(bytes.subarray(4)))
    await store.records.put(CAPTURE_KEY, bytes, 0)
  }
  return known.key
}
