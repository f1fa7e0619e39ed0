import type { StreamInfo } from 'nats'
import { throttle } from '../../async/waiting.js'
import { hasKind } from '../../errors.js'
import { clamp } from '../disk.js'
import { readItems } from '../live.js'
import type { Blobs } from '../port.js'
import { randomSegment } from '../records.js'
import type { FrameCache } from './cache.js'
import type { Reserve } from './reserve.js'
import { type Message, nameIn, type Stream, tokensOf } from './stream.js'

const FRAME_BYTES = 256 * 1024
/** A blob this small travels in its head: one publish, and one request to read it. */
const MAX_INLINE_BYTES = 16 * 1024
/** Frames in flight. More would only queue in front of the journal's appends. */
const FRAMES_AT_ONCE = 8
/** Frames with no head are those of a put that crashed once they are this old. A put gives up at half of it. */
const ORPHAN_MS = 24 * 60 * 60 * 1000

/** A head is a line of JSON, then the blob itself unless it has an `upload`. */
type Head = { size: number; upload?: string; inline: Buffer; seq: number }

function parseHead(stream: Stream, message: Message): Head {
  const { seq, data } = message
  try {
    const end = data.indexOf('\n')
    return { ...(JSON.parse(data.toString('utf8', 0, end)) as Head), inline: data.subarray(end + 1), seq }
  } catch (cause) {
    throw stream.foreign(message, 'a blob', { cause })
  }
}

/**
 * A put publishes frames under a random upload id, and then the head that makes them a blob.
 * The cache goes by that id and heads are never cached, so it cannot hide a remove, nor outlast a repair.
 */
export function natsBlobs(stream: Stream, cache: FrameCache, reserve: Reserve) {
  const heads = `${stream.root}.head`
  const frames = `${stream.root}.frame`
  const inTurn = throttle(FRAMES_AT_ONCE)
  const headsUnder = (prefix: string) =>
    readItems(stream.pages(`${heads}.${tokensOf(prefix)}>`, { removable: true }), 0)
  const discard = async (upload: string | undefined) => upload && stream.purge(`${frames}.${upload}.*`)

  async function headOf(name: string) {
    const message = await stream.last(`${heads}.${tokensOf(name)}`)
    return message && parseHead(stream, message)
  }

  /** Calls `use` for each frame that a range touches, a few at a time, and starts no more once one has failed. */
  async function eachFrame(offset: number, length: number, use: (index: number) => Promise<unknown>) {
    let failure: { error: unknown } | undefined
    const tasks = []
    for (let index = Math.floor(offset / FRAME_BYTES); index * FRAME_BYTES < offset + length; index++) {
      tasks.push(inTurn(async () => failure ?? use(index).catch((error: unknown) => (failure ??= { error }))))
    }
    await Promise.all(tasks)
    if (failure) throw failure.error
  }

  async function uploadFrames(bytes: Uint8Array): Promise<string> {
    const upload = randomSegment(12)
    try {
      await eachFrame(0, bytes.length, (index) =>
        stream.publish(`${frames}.${upload}.${index}`, bytes.subarray(index * FRAME_BYTES, (index + 1) * FRAME_BYTES)),
      )
      return upload
    } catch (error) {
      await discard(upload).catch(() => {})
      throw error
    }
  }

  async function readFrame(upload: string, index: number, cached: boolean) {
    const key = `${upload}.${index}`
    const copy = cached ? await cache.get(key) : undefined
    if (copy) return copy
    const frame = (await stream.only(`${frames}.${key}`))?.data
    if (frame && cached) await cache.put(key, frame)
    return frame
  }

  const blobs: Blobs = {
    async put(name, bytes) {
      const began = Date.now()
      const upload = bytes.length > MAX_INLINE_BYTES ? await uploadFrames(bytes) : undefined
      const replaced = upload && (await headOf(name))
      const line = Buffer.from(`${JSON.stringify({ size: bytes.length, upload })}\n`)
      try {
        await stream.publish(`${heads}.${tokensOf(name)}`, upload ? line : Buffer.concat([line, bytes]))
      } catch (error) {
        // After any other failure, the head may have been stored.
        if (hasKind(error, 'store_full')) await discard(upload).catch(() => {})
        throw error
      }
      if (Date.now() - began > ORPHAN_MS / 2) throw stream.link.unavailable('an upload took too long')
      if (replaced) await discard(replaced.upload)
      await reserve.grow(bytes.length)
    },

    async get(name, range) {
      const head = await headOf(name)
      if (!head) return undefined
      const { upload, size, inline } = head
      const { offset, length } = clamp(size, range)
      if (!upload || length === 0) return inline.subarray(offset, offset + length)

      const bytes = Buffer.allocUnsafeSlow(length)
      let filled = 0
      await eachFrame(offset, length, async (index) => {
        // Only ranges use the cache. Reading a blob whole shows what the server really has.
        const frame = await readFrame(upload, index, range !== undefined)
        const start = index * FRAME_BYTES - offset
        const part = frame?.subarray(Math.max(0, -start), FRAME_BYTES)
        filled += part?.copy(bytes, Math.max(0, start)) ?? 0
      })
      if (filled === length) return bytes
      return (await headOf(name))?.upload === upload ? undefined : blobs.get(name, range)
    },

    async *list(prefix) {
      for await (const head of headsUnder(prefix))
        yield { name: nameIn(head.subject, heads), size: parseHead(stream, head).size }
    },

    async remove(name) {
      const head = await headOf(name)
      if (!head) return
      await stream.delete(head.seq)
      await discard(head.upload)
    },
  }

  async function sweepOrphans() {
    // The server's own time, taken first: an upload that gets its head after this look began is still young.
    const { ts } = (await stream.info()) as StreamInfo & { ts: string }
    const orphans = new Set<string | undefined>()
    for await (const subject of stream.subjects(`${frames}.>`)) orphans.add(subject.split('.').at(-2))
    for await (const head of headsUnder('')) orphans.delete(parseHead(stream, head).upload)
    for (const upload of orphans) {
      const frame = await stream.next(`${frames}.${upload}.*`, 0)
      if (frame && Date.parse(ts) - Date.parse(frame.time) > ORPHAN_MS) await discard(upload)
    }
  }

  return { blobs, sweepOrphans }
}
