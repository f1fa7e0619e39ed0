import { groupInto } from '../async/iterables.js'
import { sweepOwners } from '../coordination/liveness.js'
import { requestedSeeds } from '../coordination/mailbox.js'
import { StoreError } from '../errors.js'
import { readBatches, stillExists } from '../journal/batches.js'
import { IMPORTS, isImportNote, unbundle } from '../journal/bundles.js'
import { blobOf, VALUES } from '../journal/envelope.js'
import { foldRecordOf } from '../journal/state-cache.js'
import { checkOptions, is } from '../options.js'
import { sweepStarts } from '../placement/index.js'
import { listRecords } from '../store-adapters/records.js'
import { checkStore, makingRoom, type Store } from '../store-adapters/store.js'
import { collectContent, listLedgers, totalSize } from '../workspace/index.js'
import { scanJournals } from './scan-journals.js'

export interface GcOptions {
  /** Only estimate what would be freed. */
  dryRun?: boolean | undefined
}

export interface GcResult {
  /** Of snapshots and large values. The space of removed journals is given back too, but not counted. */
  readonly freedBytes: number
}

type Blob = { name: string; size: number }

async function* findRoots(store: Store): AsyncGenerator<string> {
  // Read requests before journals. A request is removed only once its journal exists, so no seed is missed.
  yield* requestedSeeds(store)
  for await (const { id, refs, damage } of scanJournals(store)) {
    const error = damage[0]?.error
    if (error) {
      const why = `gc frees nothing while it cannot tell what session ${id} needs. ${error.message}`
      const force = error.kind === 'newer_format' ? ' --force' : ''
      throw new StoreError(error.kind as 'damaged', `${why} Or remove it with "belay rm ${id}${force}".`, {
        cause: error,
      })
    }
    yield* refs.keys()
  }
}

/** The blobs of large values, by session. */
export async function listValues(store: Store): Promise<Map<string, Blob[]>> {
  const values = new Map<string, Blob[]>()
  for await (const blob of store.blobs.list(VALUES)) groupInto(values, blob.name.split('/')[1] as string, blob)
  return values
}

/** A blob is stored before the event that points at it. So an unused one is garbage only if no such event can come. */
async function deadValues(store: Store, id: string, blobs: readonly Blob[], importing: readonly string[]) {
  const used = new Set<string | undefined>()
  let last = 0
  for await (const batch of unbundle(readBatches(store, id))) {
    used.add(blobOf(batch.bytes))
    last = batch.last
  }
  const cached = await store.records.get(foldRecordOf(id))
  if (cached && last > 0) used.add(blobOf(cached.value))

  return blobs.filter(({ name }) => {
    const [purpose] = (name.split('/')[2] as string).split('-')
    // A message can be posted at any time, so its value goes only with its session.
    if (used.has(name) || purpose === 'mail') return false
    if (purpose === 'import') return !importing.some((prefix) => name.startsWith(prefix))
    // A cached fold that loses its blob is rebuilt.
    if (purpose === 'fold') return true
    // Any other blob is named for the first seq of its batch. That batch can no longer be appended if another has
    // taken its place, or if its journal is gone.
    return Number(purpose) <= last || (last === 0 && Number(purpose) > 1)
  })
}

/** Frees what no session, request or kept snapshot needs. It is safe beside running sessions, and safe to kill. */
export async function gc(store: Store, options: GcOptions = {}): Promise<GcResult> {
  checkStore(store)
  const { dryRun = false } = checkOptions('gc', options, { dryRun: is.boolean })
  return makingRoom(store, () => collect(store, dryRun))
}

async function collect(store: Store, dryRun: boolean): Promise<GcResult> {
  // Clean up after crashed starts first: undoing one needs its seed, which this gc may free.
  if (!dryRun) await sweepStarts(store)
  for (const { name, value, revision } of dryRun ? [] : await listLedgers(store))
    if (!(await stillExists(store, value))) await store.records.remove(name, revision)
  // Read blobs, then import notes, then journals. An import drops its note only once its journal points at its
  // blobs, so in this order none of them looks unused.
  const values = await listValues(store)
  const notes = await listRecords(store, IMPORTS, isImportNote)
  const abandoned = notes.filter(({ value }) => store.processes.isProvablyDead(value.process))
  const importing = notes.filter((note) => !abandoned.includes(note)).map(({ value }) => value.parts)
  const dead: Blob[] = []
  for (const [id, blobs] of values) for (const blob of await deadValues(store, id, blobs, importing)) dead.push(blob)

  // Collect content before removing values: it throws if a journal is unreadable, whose values would look unused.
  const { freedBytes } = await collectContent(store, () => findRoots(store), { dryRun })
  if (!dryRun) {
    for (const { name } of dead) await store.blobs.remove(name)
    for (const { name } of abandoned) await store.records.remove(name)
    await sweepOwners(store)
    if (dead.length > 0) await store.compact()
  }
  return { freedBytes: freedBytes + totalSize(dead) }
}
