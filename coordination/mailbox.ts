import { packValue, unpackValue } from '../events/codec.js'
import type { SessionState } from '../events/state.js'
import type { Labels } from '../events/types.js'
import { blobOf, seal, unseal, valuesOf } from '../journal/envelope.js'
import { CAPTURE_KEY } from '../store-adapters/capture-key.js'
import type { StoredRecord } from '../store-adapters/port.js'
import { REPAIR, segmentOf } from '../store-adapters/records.js'
import type { Store } from '../store-adapters/store.js'

// Only its owner appends to a journal, so everyone else leaves a message. The owner journals it, then removes it.
// A message can therefore be read twice, and each kind says enough to be acted on once.

export type Message =
  | { type: 'spawn'; seed: string | undefined; capture?: string | undefined; labels: Labels }
  | { type: 'input'; turnId: string; key: string; input: unknown }
  | { type: 'answer'; askId: string; value: unknown; by: string }
  | { type: 'tell'; turnId: string; name: string; value: unknown; key: string }
  | { type: 'interrupt'; turnId: string }

export interface Posted {
  readonly message: Message
  readonly incarnation: number
  /** The last seq of that incarnation which the sender knew of. A reader who knows less has lost the session. */
  readonly seen: number
  /** When it was sent, by the sender's clock. */
  readonly at: number
  remove(): Promise<void>
}
/** In stored bytes, the message is called `letter`. */
type Stored = Omit<Posted, 'message' | 'remove'> & { readonly letter: Message }

export type Address = { readonly id: string; readonly loop: string }

export const MAILBOXES = 'mail/'
export const mailboxesOfLoop = (loop: string) => `${MAILBOXES}${segmentOf(loop)}/`
export const mailboxOf = ({ id, loop }: Address) => `${mailboxesOfLoop(loop)}${id}/`
/** The session that a record of mail, or of the work index, is about. */
export const addresseeOf = (name: string) => name.split('/')[2] ?? ''
/** Undefined for a record of the work index. */
export const typeOfMessage = (name: string) => name.split('/')[3]?.split('-')[0] as Message['type'] | undefined

function subjectOf(message: Message): string {
  switch (message.type) {
    case 'spawn':
      return ''
    case 'answer':
      return message.askId
    case 'tell':
      return message.key
    default:
      return message.turnId
  }
}

/** Undefined if the message has been removed since. */
export async function openMessage(store: Store, { name, value, revision }: StoredRecord) {
  try {
    const decode = (body: Buffer) => {
      const { letter: message, ...rest } = unpackValue(body) as Stored
      return { message, ...rest }
    }
    return await unseal(store, value, `The message ${name}`, decode, `To drop it, ${REPAIR}. Then send it again`)
  } catch (error) {
    // The large value of a message goes just after the message does.
    if ((await store.records.get(name))?.revision === revision) throw error
    return undefined
  }
}

/** Resolves to false if another message about the same thing was there first. */
export async function post(store: Store, to: SessionState, message: Message): Promise<boolean> {
  const name = `${mailboxOf(to)}${message.type}-${segmentOf(subjectOf(message))}`
  const { bytes, blob } = seal(
    packValue({ letter: message, incarnation: to.incarnation, seen: to.seq, at: Date.now() }),
    `${valuesOf(to.id)}mail`,
  )
  return store.retry(async () => {
    if (blob) await store.blobs.put(blob.name, blob.bytes)
    if (await store.records.put(name, bytes, 0)) return true
    // It may be this very message, from a try whose answer was lost. If it is gone, the journal tells whose it was.
    const there = await store.records.get(name)
    if (!there || Buffer.compare(there.value, bytes) === 0) return true
    if (blob) await store.blobs.remove(blob.name)
    return false
  })
}

/** A session's messages, oldest first. */
export async function* readMailbox(store: Store, to: Address): AsyncGenerator<Posted> {
  for await (const record of store.records.list(mailboxOf(to))) {
    const { name, value, revision } = record
    const posted = await openMessage(store, record)
    const remove = async () => {
      const blob = blobOf(value)
      if ((await store.records.remove(name, revision)) && blob) await store.blobs.remove(blob)
    }
    if (posted) yield { ...posted, remove }
  }
}

export async function findMessage<T extends Message['type']>(store: Store, to: Address, type: T) {
  for await (const { message } of readMailbox(store, to))
    if (message.type === type) return message as Message & { type: T }
  return undefined
}

export async function countMessages(store: Store, to: Address, type: Message['type']): Promise<number> {
  let count = 0
  for await (const { name } of store.records.list(mailboxOf(to))) count += Number(typeOfMessage(name) === type)
  return count
}

/** Removes a session's messages unread. Their large values go with the session. */
export async function clearMailbox(store: Store, to: Address): Promise<void> {
  for await (const { name } of store.records.list(mailboxOf(to))) await store.records.remove(name)
}

/** The stored messages of all sessions. */
export async function* allMessages(store: Store): AsyncGenerator<StoredRecord> {
  for await (const record of store.records.list(MAILBOXES)) if (record.name !== CAPTURE_KEY) yield record
}

/** The seeds of the sessions that have been asked for and not started yet, and their captures. */
export async function* requestedSeeds(store: Store): AsyncGenerator<string> {
  for await (const record of allMessages(store)) {
    const message = typeOfMessage(record.name) === 'spawn' ? (await openMessage(store, record))?.message : undefined
    if (message?.type === 'spawn') yield* [message.seed, message.capture].filter((id) => id !== undefined)
  }
}
