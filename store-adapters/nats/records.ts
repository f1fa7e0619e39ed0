import { hasKind } from '../../errors.js'
import { type Notifier, readItems } from '../live.js'
import type { Records, StoredRecord } from '../port.js'
import type { Reserve } from './reserve.js'
import { type Message, nameIn, type Stream, settle, tokensOf } from './stream.js'

/** One subject for each record, in a stream that keeps only the last message of each. Its sequence is the revision. */
export function natsRecords(stream: Stream, notifier: Notifier, reserve: Reserve): Records {
  const subjectOf = (name: string) => `${stream.root}.${tokensOf(name)}`
  const filterOf = (prefix: string) => `${subjectOf(prefix)}>`
  const under = (prefix: string, mostlyEmpty = false) =>
    stream.pages(filterOf(prefix), { removable: true, mostlyEmpty })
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

  /**
   * A cluster does not order a delete against a conditional put, but it does order two publishes.
   * So a tombstone settles the race, and is then deleted. Compacting finds any that a crash left.
   */
  async function removeByTombstone(name: string, expected: number | undefined) {
    const seq = await write(name, new Uint8Array(), expected, true)
    if (seq !== undefined) await stream.delete(seq).catch(() => {})
    return seq !== undefined
  }

  /** A full store has no room for a tombstone. This deletes the message, then looks whether a put got in as well. */
  async function removeInPlace(name: string, expected: number | undefined): Promise<boolean> {
    const current = await get(name)
    if (!current) return expected === undefined
    if (expected !== undefined && current.revision !== expected) return false
    const wasThere = await stream.delete(current.revision)
    if (stream.clustered) await stream.confirmLeader()
    if (wasThere && !(stream.clustered && (await get(name)))) return true
    if ((await get(name))?.revision === current.revision) throw stream.link.unavailable('a record was not deleted')
    return expected === undefined && removeInPlace(name, expected)
  }

  return {
    get,
    async put(name, value, expected) {
      const revision = await write(name, value, expected, false)
      await reserve.grow(value.length)
      return revision
    },
    async remove(name, expected) {
      if (expected === 0) return !(await get(name))
      // Not tried again while the store is full: in a cluster, each refusal costs the stream its leader.
      if (stream.isFull) return removeInPlace(name, expected)
      return removeByTombstone(name, expected).catch((error: unknown) => {
        if (!hasKind(error, 'store_full')) throw error
        return removeInPlace(name, expected)
      })
    },
    // Most lists are a look for mail or for new packs.
    list: (prefix, since = 0) => recordsIn(readItems(under(prefix, true), since)),
    watch: (prefix, signal) => recordsIn(notifier.follow(filterOf(prefix), under(prefix), 0, { signal, holds: false })),
  }
}

export async function sweepTombstones(stream: Stream): Promise<void> {
  for await (const { tombstone, seq } of readItems(stream.pages(`${stream.root}.>`), 0)) {
    if (tombstone) await stream.delete(seq)
  }
}
