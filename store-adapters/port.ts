/**
 * What Belay needs from a store. These comments are the contract, and `belay/conformance` checks it.
 *
 * - A write resolves only once it would survive a power cut, and every read that starts later sees it, in any process.
 * - Trouble is a `StoreError`. After `store_unavailable` or `store_full`, a write may or may not have been stored.
 *   Adapters do not retry writes: only the caller knows how to tell.
 * - A full store can still be opened and read, and removals work, since that is how room is made.
 * - A name is one or more segments of `A-Z a-z 0-9 _ -`, joined by `/`, up to 400 characters. Case matters.
 *   A log's id is one segment. A `prefix` of names is whole segments, and ends with `/`.
 * - Live iterables carry on through outages. They end quietly when their signal aborts or the store closes.
 */
export interface StoreAdapter {
  readonly logs: Logs
  readonly records: Records
  readonly blobs: Blobs
  /** Where the store is, without credentials, for messages. */
  readonly location: string
  /** Local folders that belong to this store: `data` if it is embedded, `cache` for what can be rebuilt. */
  readonly folders: { readonly data?: string; readonly cache?: string }
  /** Gives back to the disk the space of what was removed. */
  compact(): Promise<void>
  /**
   * While `work` runs, this adapter's writes may use room that it holds back from all others. Removing a session and
   * gc run in it, because they write a little before they free anything. Without it they need the room of one record.
   */
  withReserve?<T>(work: () => Promise<T>): Promise<T>
  /** Afterwards nothing keeps the process alive, and calls fail with `store_closed`. Idempotent. */
  close(): Promise<void>
}

/** The most that a batch or a record holds. Blobs have no such limit. */
export const MAX_ENTRY_BYTES = 512 * 1024

/** The entries `first` to `last` of a log, stored and read as one. */
export interface Batch {
  readonly first: number
  readonly last: number
  /** A whole number under 2³², the same for all of a log. It tells the log from one that had its id before. */
  readonly incarnation: number
  readonly bytes: Uint8Array
}

export interface Logs {
  /** Stores the batch if `last(id, incarnation)` is `first - 1`, and no other log has the id. Otherwise gives false. */
  append(id: string, batch: Batch): Promise<boolean>
  /** Where the log ends, or 0 if it is absent, or is not the incarnation that is asked about. */
  last(id: string, incarnation?: number): Promise<number>
  /**
   * The stored batches whose `last` is past `after`, in order, at the reader's pace. Skipped batches cost nothing.
   * They come in pages, none empty, because waiting for each of many small batches costs more than reading it.
   */
  read(id: string, after: number): AsyncIterable<readonly Batch[]>
  /** The same batches one by one, then live, once each. It waits for an absent log, and keeps the process alive while it waits. */
  follow(id: string, after: number, signal?: AbortSignal): AsyncIterable<Batch>
  /** Follows all logs, each in its own order, from the start or from just after the batch that gave `cursor`. */
  followAll(cursor: string | undefined, signal?: AbortSignal): AsyncIterable<Batch & { id: string; cursor: string }>
  /** The cursor from which `followAll` yields only what is appended from now on. */
  cursor(): Promise<string>
  /** Logs, newest first, from just after the one that gave `cursor`. A page costs the same in a store of any size. */
  list(cursor?: string): AsyncIterable<{ id: string; cursor: string }>
  /** Up to `limit` ids that start with these characters. */
  find(start: string, limit: number): Promise<string[]>
  remove(id: string): Promise<void>
}

export interface StoredRecord {
  readonly name: string
  readonly value: Uint8Array
  /** Positive, and higher than that of every earlier write to any record of the store. */
  readonly revision: number
}

export interface Records {
  get(name: string): Promise<StoredRecord | undefined>
  /** Resolves to the new revision, or to undefined if `expected` is given and is not the current one (0: absent). */
  put(name: string, value: Uint8Array, expected?: number): Promise<number | undefined>
  /** Resolves to false, removing nothing, if `expected` is given and is not the current revision. */
  remove(name: string, expected?: number): Promise<boolean>
  /** The records under a prefix whose revision is past `since`, by rising revision. Other records cost nothing. */
  list(prefix: string, since?: number): AsyncIterable<StoredRecord>
  /**
   * The same from the start, then live. Of several quick writes to one name, only the last is sure to show.
   * Removals do not show. Waiting does not, by itself, keep the process alive.
   */
  watch(prefix: string, signal: AbortSignal): AsyncIterable<StoredRecord>
}

export interface Blobs {
  /** A name is only ever given the same bytes, so a put can be repeated. Nobody sees part of a blob. */
  put(name: string, bytes: Uint8Array): Promise<void>
  /** The blob, or as much of a range of it as exists. Undefined if it is absent. */
  get(name: string, range?: { offset: number; length: number }): Promise<Uint8Array | undefined>
  list(prefix: string): AsyncIterable<{ name: string; size: number }>
  remove(name: string): Promise<void>
}
