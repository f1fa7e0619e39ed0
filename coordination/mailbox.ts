import { packValue, unpackValue } from '../events/codec.js'
import type { SessionState } from '../events/state.js'
import type { Labels } from '../events/types.js'
import { blobOf, seal, unseal, valuesOf } from '../journal/envelope.js'
import { patiently } from '../journal/patience.js'
import { CAPTURE_KEY } from '../store-adapters/capture-key.js'
import type { StoredRecord } from '../store-adapters/port.js'
import { REPAIR, segmentOf } from '../store-adapters/records.js'
import type { Store } from '../store-adapters/store.js'

// Only its owner appends to a journal, so everyone else leaves a letter. The owner journals it, then removes it.
// A letter can therefore be read twice, and each kind says enough to be acted on once.

export type Letter =
  | { type: 'spawn'; seed: string | undefined; capture?: string | undefined; labels: Labels }
  | { type: 'input'; turnId: string; key: string; input: unknown }
  | { type: 'answer'; askId: string; value: unknown; by: string }
  | { type: 'tell'; turnId: string; name: string; value: unknown; key: string }
  | { type: 'interrupt'; turnId: string }

export interface Posted {
  readonly letter: Letter
  readonly incarnation: number
  /** The last seq of that incarnation which the sender knew of. A reader who knows less has lost the session. */
  readonly seen: number
  /** When it was sent, by the sender's clock. */
  readonly at: number
  remove(): Promise<void>
}
export type Address = { readonly id: string; readonly loop: string }

export const MAIL = 'mail/'
export const mailOfLoop = (loop: string) => `${MAIL}${segmentOf(loop)}/`
export const mailOf = ({ id, loop }: Address) => `${mailOfLoop(loop)}${id}/`
/** The session that a record of mail, or of the agenda, is about. */
export const addresseeOf = (name: string) => name.split('/')[2] ?? ''
/** Undefined for a record of the agenda. */
export const typeOfLetter = (name: string) => name.split('/')[3]?.split('-')[0] as Letter['type'] | undefined

function subjectOf(letter: Letter): string {
  switch (letter.type) {
    case 'spawn':
      return ''
    case 'answer':
      return letter.askId
    case 'tell':
      return letter.key
    default:
      return letter.turnId
  }
}

/** Undefined if the letter has been removed since. */
export async function openLetter(store: Store, { name, value, revision }: StoredRecord) {
  try {
    const decode = (body: Buffer) => unpackValue(body) as Omit<Posted, 'remove'>
    return await unseal(store, value, `The letter ${name}`, decode, `To drop it, ${REPAIR}. Then send it again`)
  } catch (error) {
    // The large value of a letter goes just after the letter does.
    if ((await store.records.get(name))?.revision === revision) throw error
    return undefined
  }
}

/** Resolves to false if another letter about the same thing was there first. */
export async function post(store: Store, to: SessionState, letter: Letter): Promise<boolean> {
  const name = `${mailOf(to)}${letter.type}-${segmentOf(subjectOf(letter))}`
  const { bytes, blob } = seal(
    packValue({ letter, incarnation: to.incarnation, seen: to.seq, at: Date.now() }),
    `${valuesOf(to.id)}mail`,
  )
  return patiently(store, async () => {
    if (blob) await store.blobs.put(blob.name, blob.bytes)
    if (await store.records.put(name, bytes, 0)) return true
    // It may be this very letter, from a try whose answer was lost. If it is gone, the journal tells whose it was.
    const there = await store.records.get(name)
    if (!there || Buffer.compare(there.value, bytes) === 0) return true
    if (blob) await store.blobs.remove(blob.name)
    return false
  })
}

/** A session's letters, oldest first. */
export async function* readMail(store: Store, to: Address): AsyncGenerator<Posted> {
  for await (const record of store.records.list(mailOf(to))) {
    const { name, value, revision } = record
    const posted = await openLetter(store, record)
    const remove = async () => {
      const blob = blobOf(value)
      if ((await store.records.remove(name, revision)) && blob) await store.blobs.remove(blob)
    }
    if (posted) yield { ...posted, remove }
  }
}

export async function findLetter<T extends Letter['type']>(store: Store, to: Address, type: T) {
  for await (const { letter } of readMail(store, to)) if (letter.type === type) return letter as Letter & { type: T }
  return undefined
}

export async function countMail(store: Store, to: Address, type: Letter['type']): Promise<number> {
  const start = `${mailOf(to)}${type}-`
  let count = 0
  for await (const { name } of store.records.list(mailOf(to))) count += Number(name.startsWith(start))
  return count
}

/** Removes a session's letters unread. Their large values go with the session. */
export async function removeMail(store: Store, to: Address): Promise<void> {
  for await (const { name } of store.records.list(mailOf(to))) await store.records.remove(name)
}

/** The stored letters of all sessions. */
export async function* allMail(store: Store): AsyncGenerator<StoredRecord> {
  for await (const record of store.records.list(MAIL)) if (record.name !== CAPTURE_KEY) yield record
}

/** The seeds of the sessions that have been asked for and not started yet, and their captures. */
export async function* requestedSeeds(store: Store): AsyncGenerator<string> {
  for await (const record of allMail(store)) {
    const letter = record.name.split('/')[3]?.startsWith('spawn-')
      ? (await openLetter(store, record))?.letter
      : undefined
    if (letter?.type === 'spawn') yield* [letter.seed, letter.capture].filter((id) => id !== undefined)
  }
}
