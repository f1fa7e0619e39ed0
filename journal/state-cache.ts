import { inLanes } from '../async/iterables.js'
import { hasKind, messageOf } from '../errors.js'
import { packValue, unpackValue } from '../events/codec.js'
import { fold } from '../events/fold.js'
import { blankState, type SessionState } from '../events/state.js'
import type { SessionEvent } from '../events/types.js'
import type { Batch } from '../store-adapters/port.js'
import { readRebuildable, segmentOf, writeRecord } from '../store-adapters/records.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { openRuns } from './batches.js'
import { blobOf, seal, unseal, valuesOf } from './envelope.js'
import { checkSessionId, sessionNotFound } from './ids.js'

// The folded state is saved periodically, so a resume reads only the newer events. The seq of each key is saved first.
// All of it can be rebuilt from the journal, as long as the saved state is removed before the keys.

const EVENTS_BETWEEN_SAVES = 500
const BYTES_BETWEEN_SAVES = 4 * 1024 * 1024
const USUAL_EVENT_BYTES = 64
/** Raised whenever the fold's result changes shape, so that older caches are rebuilt. */
const SHAPE = 3

export const cacheOf = (id: string) => `cache/${id}/`
export const foldRecordOf = (id: string) => `${cacheOf(id)}fold`
const keyRecordOf = (id: string, key: string) => `${cacheOf(id)}keys/${segmentOf(key)}`

const isSeq = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) > 0

/** `mark` ties the fold to the batch that it ends with, and so to one journal of all that ever had this id. */
type CachedFold = { shape: number; state: SessionState; mark: number }
const markOf = ({ bytes }: Batch) => Buffer.from(bytes.subarray(0, 4)).readUInt32LE()

/** A session's durable state, and where to find what was done under each key. */
export class StateCache {
  /** Keys that may not be in the stored index yet. */
  private readonly keys = new Map<string, number>()
  private saved = { seq: 0, size: 0, blob: undefined as string | undefined }
  private weight = 0
  private mark = 0
  private saving: Promise<void> | undefined

  constructor(
    private readonly store: Store,
    public state: SessionState,
  ) {}

  /** Reads the cached fold, if there is a usable one, and the journal from there. */
  static async load(store: Store, id: string): Promise<StateCache> {
    checkStore(store)
    checkSessionId(id)
    const cached = new StateCache(store, blankState(id))
    if ((await cached.readCache()) && (await cached.catchUp())) return cached
    const cache = new StateCache(store, blankState(id))
    await cache.catchUp()
    if (cache.state.seq === 0) throw sessionNotFound(id)
    return cache
  }

  /** Resolves to false if the journal does not go through the batch that the state so far ends with. */
  private async catchUp(): Promise<boolean> {
    const { store, state } = this
    let isSame = state.seq === 0
    const isMarked = (batch: Batch) => batch.last === state.seq && markOf(batch) === this.mark
    async function* later() {
      for await (const page of store.logs.read(state.id, Math.max(state.seq - 1, 0))) {
        isSame ||= page.some(isMarked)
        if (!isSame) return
        yield page.filter(({ last }) => last > state.seq)
      }
    }
    for await (const events of openRuns(store, state.id, later(), state.seq)) {
      this.advance(events, fold(this.state, events))
    }
    return isSame
  }

  private async readCache(): Promise<boolean> {
    const record = await this.store.records.get(foldRecordOf(this.state.id))
    if (!record) return false
    try {
      await unseal(this.store, record.value, record.name, (body) => {
        const { shape, state, mark } = unpackValue(body) as CachedFold
        if (shape !== SHAPE) return
        this.state = state
        this.mark = mark
        this.saved = { seq: state.seq, size: body.length, blob: blobOf(record.value) }
      })
    } catch (error) {
      if (!hasKind(error, 'damaged', 'newer_format')) throw error
    }
    return this.state.seq > 0
  }

  private advance(events: readonly SessionEvent[], after: SessionState) {
    for (const event of events) {
      if (event.type === 'turn.submitted' && event.key !== undefined) this.keys.set(event.turnId, 0)
      if (event.type === 'turn.told' && event.key !== undefined) this.keys.set(event.key, event.seq)
      if (event.type !== 'turn.completed' && event.type !== 'turn.failed') continue
      if (this.keys.has(event.turnId) || hasKey(this.state, event.turnId)) this.keys.set(event.turnId, event.seq)
    }
    this.state = after
  }

  /** For the owner: takes in a batch that has just become durable, and saves when that is worth its cost. */
  committed(batch: Batch & { weight: number }, events: readonly SessionEvent[], after: SessionState): void {
    this.advance(events, after)
    this.mark = markOf(batch)
    this.weight += batch.weight
    const unsaved = after.seq - this.saved.seq
    const isLong = unsaved >= EVENTS_BETWEEN_SAVES || this.weight >= BYTES_BETWEEN_SAVES
    // Waiting for as many new bytes as the fold has keeps the cost per event flat, however large the memory grows.
    if (this.saving || !isLong || Math.max(this.weight, unsaved * USUAL_EVENT_BYTES) < this.saved.size) return
    this.weight = 0
    this.saving = this.save()
      .catch((cause: unknown) => {
        const message = `The cached state of session ${after.id} could not be saved, so it will resume more slowly`
        this.store.warn('cache_failed', `${message}: ${messageOf(cause)}`, { cause, sessionId: after.id })
      })
      .finally(() => (this.saving = undefined))
  }

  private async save() {
    const { store, state, mark, saved } = this
    const keys = [...this.keys].filter(([, seq]) => seq > 0)
    const body = packValue({ shape: SHAPE, state, mark } satisfies CachedFold)
    const { bytes, blob } = seal(body, `${valuesOf(state.id)}fold`)
    await inLanes(keys, Math.min(keys.length, 256), ([key, seq]) => writeRecord(store, keyRecordOf(state.id, key), seq))
    if (blob) await store.blobs.put(blob.name, blob.bytes)
    await store.records.put(foldRecordOf(state.id), bytes)
    this.saved = { seq: state.seq, size: body.length, blob: blob?.name }
    for (const [key] of keys) this.keys.delete(key)
    if (saved.blob) await store.blobs.remove(saved.blob)
  }

  /** Resolves once no save is under way. */
  async settled(): Promise<void> {
    await this.saving
  }

  /** The seq at which a keyed turn, named by its id, ended, or at which something was told under a key. */
  async seqOf(key: string): Promise<number | undefined> {
    const known = this.keys.get(key)
    if (known !== undefined || this.saved.seq === 0) return known || undefined
    const found = await readRebuildable(this.store, keyRecordOf(this.state.id, key), isSeq)
    return found && (found.value ?? this.rebuildKey(key))
  }

  private async rebuildKey(key: string): Promise<number | undefined> {
    const whole = new StateCache(this.store, blankState(this.state.id))
    await whole.catchUp()
    const seq = whole.keys.get(key) || undefined
    if (seq) await writeRecord(this.store, keyRecordOf(this.state.id, key), seq)
    return seq
  }
}

const hasKey = ({ turn, queue }: SessionState, turnId: string) =>
  (turn?.turnId === turnId ? turn : queue.find((queued) => queued.turnId === turnId))?.key !== undefined

/** The latest state of a session, at the cost of its cached fold and the events since. */
export const loadState = async (store: Store, id: string): Promise<SessionState> =>
  (await StateCache.load(store, id)).state

export const findState = (store: Store, id: string): Promise<SessionState | undefined> =>
  loadState(store, id).catch((error: unknown) => {
    if (hasKind(error, 'session_not_found')) return undefined
    throw error
  })
