import { packValue, unpackValue } from '../events/codec.js'
import type { Labels } from '../events/types.js'
import { segmentOf } from '../store-adapters/records.js'
import type { Store } from '../store-adapters/store.js'
import { blobOf, seal, unseal, valuesOf } from './envelope.js'
import { patiently } from './patience.js'

// Only its owner appends to a journal, so everyone else leaves a letter. The owner journals it, then removes it.
// A letter can therefore be read twice, and each kind says enough to be acted on once.

export type Letter =
  | { type: 'spawn'; seed: string | undefined; labels: Labels }
  | { type: 'input'; turnId: string; key: string; input: unknown }
  | { type: 'answer'; askId: string; value: unknown; by: string }
  | { type: 'tell'; turnId: string; name: string; value: unknown; key: string }
  | { type: 'interrupt'; turnId: string }

/** `seen` is the last seq that the sender knew of. A reader who knows less no longer owns the session. */
export type Posted = { letter: Letter; seen: number; remove(): Promise<void> }
export type Address = { readonly id: string; readonly loop: string }

export const mailOfLoop = (loop: string) => `mail/${segmentOf(loop)}/`
export const mailOf = ({ id, loop }: Address) => `${mailOfLoop(loop)}${id}/`
/** The session that a record of mail, or of the agenda, is about. */
export const addresseeOf = (name: string) => name.split('/')[2] ?? ''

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

const open = async (store: Store, name: string, bytes: Uint8Array) =>
  unseal(store, bytes, `The letter ${name}`, (body) => unpackValue(body) as Omit<Posted, 'remove'>)

/** Resolves to false if another letter about the same thing was there first. */
export async function post(store: Store, to: Address, letter: Letter, seen: number): Promise<boolean> {
  const name = `${mailOf(to)}${letter.type}-${segmentOf(subjectOf(letter))}`
  const { bytes, blob } = seal(packValue({ letter, seen }), `${valuesOf(to.id)}mail`)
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
  for await (const { name, value, revision } of store.records.list(mailOf(to))) {
    const posted = await open(store, name, value).catch(async (error: unknown) => {
      // The large value of a letter goes just after the letter does.
      if ((await store.records.get(name))?.revision === revision) throw error
    })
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

/** Removes a session's letters unread. Their large values go with the session, or at the next gc. */
export async function removeMail(store: Store, to: Address): Promise<void> {
  for await (const { name } of store.records.list(mailOf(to))) await store.records.remove(name)
}
