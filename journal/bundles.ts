import { UsageError } from '../errors.js'
import type { ProcessIdentity } from '../processes.js'
import type { Batch } from '../store-adapters/port.js'
import { hasFields, randomSegment, writeRecord } from '../store-adapters/records.js'
import type { Store } from '../store-adapters/store.js'
import { warnOf } from '../store-adapters/warnings.js'
import { bundleIn, pointerTo, seal, sealBundle, valuesOf } from './envelope.js'

// An imported journal is one batch, so that it comes into being whole or not at all. That batch only lists parts,
// each in a blob, so that neither writing nor reading it needs more memory than one part.

export const IMPORTS = 'imports/'
/** As many as one batch can list. */
export const MAX_PARTS = 50_000

/** Stands from before an import's first part is stored until its batch is, and keeps the parts from gc. */
export type ImportNote = { readonly parts: string; readonly process: ProcessIdentity }

export const isImportNote = (value: unknown): value is ImportNote =>
  hasFields(value, { parts: 'string', process: 'object' })

/** The batches that a stored one stands for: a bundle's parts that end past `after`, or else itself. */
export function partsOf(batch: Batch, after = 0): Batch[] {
  const bundle = bundleIn(batch.bytes)
  if (bundle?.lasts.at(-1) !== batch.last) return [batch]
  const { prefix, lasts } = bundle
  return lasts
    .map((last, index) => ({
      first: (lasts[index - 1] ?? batch.first - 1) + 1,
      last,
      incarnation: batch.incarnation,
      bytes: pointerTo(prefix + index),
    }))
    .filter(({ last }) => last > after)
}

/** Stored batches, with each bundle as its parts. */
export async function* unbundle(batches: AsyncIterable<Batch>, after = 0): AsyncGenerator<Batch> {
  for await (const batch of batches) yield* partsOf(batch, after)
}

/** Stores a journal part by part. Nobody sees it until its batch is appended. */
export class BundleWriter {
  private readonly token = randomSegment()
  private readonly prefix: string
  private readonly lasts: number[] = []

  constructor(
    private readonly store: Store,
    id: string,
  ) {
    this.prefix = `${valuesOf(id)}import-${this.token}-`
  }

  /** `body` is encoded events, which end with the seq `last`. */
  async add(body: Uint8Array, last: number, format?: number): Promise<void> {
    const { store, prefix, lasts } = this
    if (lasts.length === MAX_PARTS) throw tooManyParts()
    if (lasts.length === 0)
      await writeRecord(store, IMPORTS + this.token, {
        parts: prefix,
        process: store.processes.self,
      } satisfies ImportNote)
    const sealed = seal(body, prefix, format)
    await store.blobs.put(prefix + (lasts.push(last) - 1), (sealed.blob ?? sealed).bytes)
  }

  batch(incarnation: number): Batch {
    const { prefix, lasts } = this
    return { first: 1, last: lasts.at(-1) ?? 0, incarnation, bytes: sealBundle({ prefix, lasts }) }
  }

  /** Never fails: what it cannot remove, gc does once this process has ended. */
  async close({ discard }: { discard: boolean }): Promise<void> {
    const { store, prefix, lasts } = this
    try {
      if (discard) for (const index of lasts.keys()) await store.blobs.remove(prefix + index)
      if (lasts.length > 0) await store.records.remove(IMPORTS + this.token)
    } catch (error) {
      warnOf(store, 'cleanup_failed', 'Part of an import stays until gc runs after this process has ended')(error)
    }
  }
}

export const tooManyParts = () =>
  new UsageError(
    'limit_exceeded',
    `An archive holds a journal of up to ${MAX_PARTS} parts. Export a fork of the session.`,
  )
