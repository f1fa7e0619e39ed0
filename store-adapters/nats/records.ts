import { readItems } from '../live.js'
import type { Records, StoredRecord } from '../port.js'
import type { Notices } from './notices.js'
import { type Message, nameIn, type Stream, settle, tokensOf } from './stream.js'

/** One subject for each record, in a stream that keeps only the last message of each. Its sequence is the revision. */
export function natsRecords(stream: Stream, notices: Notices): Records {
  const subjectOf = (name: string) => `${stream.root}.${tokensOf(name)}`
  const filterOf = (prefix: string) => `${subjectOf(prefix)}>`
  const under = (prefix: string) => stream.pages(filterOf(prefix), { removable: true })
  const recordOf = ({ subject, data, seq }: Message) => ({
    name: nameIn(subject, stream.root),
    value: data,
    revision: seq,
  })

  async function* recordsIn(messages: AsyncIterable<Message>): AsyncIterable<StoredRecord> {
    for await (const message of messages) if (!message.tombstone) yield recordOf(message)
  }

  async function get(name: string) {
    const message = await stream.last(subjectOf(name))
    return message && !message.tombstone ? recordOf(message) : undefined
  }

  const write = (name: string, value: Uint8Array, expected: number | undefined, tombstone: boolean) =>
    settle(stream, async (again) => {
      const current = again ? await stream.last(subjectOf(name)) : undefined
      if (again && (current && !current.tombstone ? current.seq : 0) !== expected) return { outcome: undefined }
      const seq = await stream.publish(subjectOf(name), value, { expected: current?.seq ?? expected, tombstone })
      return seq === undefined ? undefined : { outcome: seq }
    })

  return {
    get,
    put: (name, value, expected) => write(name, value, expected, false),
    async remove(name, expected) {
      if (expected === 0) return !(await get(name))
      // A cluster does not order a delete against a conditional put, but it does order two publishes.
      // So a tombstone settles the race, and is then deleted. Compacting finds any that a crash left.
      const seq = await write(name, new Uint8Array(), expected, true)
      if (seq !== undefined) await stream.delete(seq).catch(() => {})
      return seq !== undefined
    },
    list: (prefix, since = 0) => recordsIn(readItems(under(prefix), since)),
    watch: (prefix, signal) => recordsIn(notices.follow(filterOf(prefix), under(prefix), 0, { signal, holds: false })),
  }
}

export async function sweepTombstones(stream: Stream): Promise<void> {
  for await (const { tombstone, seq } of readItems(stream.pages(`${stream.root}.>`), 0)) {
    if (tombstone) await stream.delete(seq)
  }
}
