// This entry leaves out the optional native addon, which is slower on many short strings.
import { Packr } from 'msgpackr/pack'
import { type Check, LAYOUT } from './layout.js'
import type { EventType, SessionEvent } from './types.js'
import { decodeValue, encodeValue } from './value.js'

const EVENT_TYPES = Object.keys(LAYOUT) as readonly EventType[]
const FIELDS: readonly string[][] = Object.values(LAYOUT).map(Object.keys)
const CHECKS: readonly Check[][] = Object.values(LAYOUT).map(Object.values)
const CODES = new Map(EVENT_TYPES.map((type, code) => [type, code]))

const packr = new Packr({ useRecords: false, variableMapSize: true, copyBuffers: true })

export const packValue = (value: unknown): Uint8Array => packr.pack(encodeValue(value))
export const unpackValue = (bytes: Uint8Array): unknown => decodeValue(packr.unpack(bytes))

type Row = [code: number, elapsed: number, ...fields: unknown[]]

/** Encodes consecutive events. `batchId` makes the bytes unlike any other writer's. */
export function encodeEvents(batchId: string, events: readonly SessionEvent[]): Uint8Array {
  const batch: unknown[] = [batchId, events[0]?.seq]
  let at = 0
  for (const event of events) {
    const code = CODES.get(event.type) as number
    const row: Row = [code, event.at - at]
    for (const field of FIELDS[code] as string[]) row.push(encodeValue((event as Record<string, unknown>)[field]))
    while (row.at(-1) === undefined) row.pop()
    batch.push(row)
    at = event.at
  }
  return packr.pack(batch)
}

/** Throws a plain error if the bytes are not events; the caller knows whose they are, and names them. */
export function decodeEvents(sessionId: string, bytes: Uint8Array): SessionEvent[] {
  const batch = packr.unpack(bytes) as [string, number, ...Row[]]
  const events: SessionEvent[] = []
  let at = 0
  for (let index = 2; index < batch.length; index++) {
    const row = batch[index] as Row
    const code = row[0]
    const fields = FIELDS[code]
    const checks = CHECKS[code] as Check[]
    at += row[1]
    if (!fields || typeof code !== 'number' || !Number.isFinite(at))
      throw new Error('an event has no known type or no time')
    const event: Record<string, unknown> = { sessionId, seq: batch[1] + index - 2, at, type: EVENT_TYPES[code] }
    for (let place = 0; place < fields.length; place++) {
      const value = place + 2 < row.length ? decodeValue(row[place + 2]) : undefined
      if (!(checks[place] as Check)(value)) throw new Error(`an event has a malformed ${fields[place]}`)
      if (value !== undefined) event[fields[place] as string] = value
    }
    events.push(event as SessionEvent)
  }
  return events
}
