import { itemsOf } from '../async/iterables.js'
import { decodeEvents, encodeEvents } from '../events/codec.js'
import { formatOf } from '../events/layout.js'
import type { SessionState } from '../events/state.js'
import type { SessionEvent } from '../events/types.js'
import type { Batch } from '../store-adapters/port.js'
import { randomSegment } from '../store-adapters/records.js'
import type { Store } from '../store-adapters/store.js'
import { partsOf } from './bundles.js'
import { type Sealed, seal, unseal, valuesOf } from './envelope.js'

export type Identity = Pick<SessionState, 'id' | 'incarnation'>
export type SealedBatch = Batch & Sealed & { readonly weight: number }

export function sealBatch({ id, incarnation }: Identity, events: readonly SessionEvent[]): SealedBatch {
  const first = events[0]?.seq ?? 0
  const body = encodeEvents(randomSegment(6), events)
  const { bytes, blob } = seal(body, `${valuesOf(id)}${first}`, formatOf(events))
  return { first, last: first + events.length - 1, incarnation, bytes, blob, weight: body.length }
}

export const readBatches = (store: Store, id: string, after = 0) => itemsOf(store.logs.read(id, after))

/** Resolves to whether this batch holds its place. Safe to repeat after a failure, with the same batch. */
export async function appendBatch(store: Store, id: string, batch: Batch & Sealed): Promise<boolean> {
  if (batch.blob) await store.blobs.put(batch.blob.name, batch.blob.bytes)
  return (await store.logs.append(id, batch)) || (await isStored(store, id, batch))
}

/** The place may be taken by an earlier try whose answer was lost. */
async function isStored(store: Store, id: string, batch: Batch): Promise<boolean> {
  for await (const stored of readBatches(store, id, batch.first - 1))
    return Buffer.compare(stored.bytes, batch.bytes) === 0
  return false
}

/** A stored batch's events and unpacked size. It must begin at or before `next`: a gap is damage like any other. */
export function openBatch(store: Store, id: string, batch: Batch, next = batch.first) {
  return unseal(store, batch.bytes, `Session ${id} at seq ${Math.min(next, batch.first)}`, (body) => {
    if (batch.first > next) throw new Error(`events up to ${batch.first - 1} are missing`)
    const events = decodeEvents(id, body)
    if (events[0]?.seq !== batch.first || events.at(-1)?.seq !== batch.last) throw new Error('events are out of place')
    return { events, weight: body.length }
  })
}

const EVENTS_PER_RUN = 4096
const BYTES_PER_RUN = 1024 * 1024

/** The events past `after` of a session's stored batches, in runs that are cheap to fold and bounded in size. */
export async function* openRuns(
  store: Store,
  id: string,
  pages: AsyncIterable<readonly Batch[]>,
  after: number,
  to = Infinity,
) {
  let run: SessionEvent[] = []
  let bytes = 0
  let next = after + 1
  try {
    reading: for await (const page of pages) {
      for (const batch of page.flatMap((stored) => partsOf(stored, after))) {
        const opened = openBatch(store, id, batch, next)
        const { events, weight } = opened instanceof Promise ? await opened : opened
        for (const event of events) if (event.seq > after && event.seq <= to) run.push(event)
        if (batch.last >= to) break reading
        next = batch.last + 1
        bytes += weight
        if (run.length < EVENTS_PER_RUN && bytes < BYTES_PER_RUN) continue
        yield run
        run = []
        bytes = 0
      }
    }
  } catch (error) {
    // What came before damage still reads.
    if (run.length > 0) yield run
    throw error
  }
  if (run.length > 0) yield run
}

/** Read from the batch and not from an event, which may be damaged. */
export async function incarnationAt(store: Store, id: string, seq: number): Promise<number> {
  if (seq > 0) for await (const { incarnation } of readBatches(store, id, seq - 1)) return incarnation
  return 0
}

/** Whether this very session is still in the store, and not just one that has taken its id since. */
export const stillExists = async (store: Store, { id, incarnation }: Identity) =>
  (await incarnationAt(store, id, await store.logs.last(id))) === incarnation
