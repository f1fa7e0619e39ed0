import { collect, mapAhead, sumOf } from '../async/iterables.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { contentUsage, type KeptSnapshot, listSnapshots, totalSize, treesOf } from '../workspace/index.js'
import { listValues } from './gc.js'
import { scanJournals } from './scan-journals.js'

export interface SessionUsage {
  readonly id: string
  /** Its events, with their large values. */
  readonly journalBytes: number
  /** The content that nothing else needs. */
  readonly ownBytes: number
}

/** Bytes as stored, without the store's own overhead. Content is compressed together, so shares of it are estimates. */
export interface Usage {
  readonly totalBytes: number
  /** Largest first, like `snapshots`. */
  readonly sessions: readonly SessionUsage[]
  readonly snapshots: readonly (KeptSnapshot & { readonly ownBytes: number })[]
  /** Content that several sessions or snapshots need. */
  readonly sharedBytes: number
  /** What nothing needs. */
  readonly unusedBytes: number
}

/** What takes up the space in a store, and so what removing each thing would let `gc` free. */
export async function usage(store: Store): Promise<Usage> {
  checkStore(store)
  return store.retryEach(() => measureAll(store))
}

async function measureAll(store: Store): Promise<Usage> {
  const kept = await listSnapshots(store)
  const ids: string[] = []
  async function* owners() {
    // The colon keeps a snapshot's name apart from any session's id.
    for (const each of kept) yield { name: `:${each.ref}`, refs: treesOf(each) }
    for await (const { id, refs } of scanJournals(store)) {
      ids.push(id)
      yield { name: id, refs: refs.keys() }
    }
  }
  const content = await contentUsage(store, owners())
  const values = await listValues(store)
  async function measure(id: string): Promise<SessionUsage> {
    let journalBytes = totalSize(values.get(id) ?? [])
    values.delete(id)
    for await (const page of store.logs.read(id, 0)) journalBytes += sumOf(page, ({ bytes }) => bytes.length)
    return { id, journalBytes, ownBytes: content.ownBytes.get(id) ?? 0 }
  }
  const sessions = await collect(mapAhead(ids, measure))

  const strayBytes = totalSize([...values.values()].flat())
  return {
    totalBytes: content.totalBytes + strayBytes + sumOf(sessions, ({ journalBytes }) => journalBytes),
    sessions: sessions.sort((a, b) => b.journalBytes + b.ownBytes - a.journalBytes - a.ownBytes),
    snapshots: kept
      .map((snapshot) => ({ ...snapshot, ownBytes: content.ownBytes.get(`:${snapshot.ref}`) ?? 0 }))
      .sort((a, b) => b.ownBytes - a.ownBytes),
    sharedBytes: content.sharedBytes,
    unusedBytes: content.unusedBytes + strayBytes,
  }
}
