import { constants, open } from 'node:fs/promises'
import { judgeOwner } from '../coordination/liveness.js'
import { findMessage } from '../coordination/mailbox.js'
import { messageOf, SessionError, SnapshotError, UsageError } from '../errors.js'
import { decodeEvents, encodeEvents } from '../events/codec.js'
import { fold } from '../events/fold.js'
import { formatOf } from '../events/layout.js'
import { blankState, isAtRest, type SessionState } from '../events/state.js'
import type { SessionEvent } from '../events/types.js'
import { appendBatch } from '../journal/batches.js'
import { BundleWriter } from '../journal/bundles.js'
import { checkOptions, is } from '../options.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { importContent, MAX_IMPORT_BYTES } from '../workspace/index.js'
import { invalidArchive, openArchive } from './archive.js'
import type { Archived } from './export.js'
import { Refs } from './scan-journals.js'

export interface ImportOptions {
  /** The most that the archive may be, and that its files may unpack to. Default 64 GiB. */
  maxBytes?: number | undefined
  signal?: AbortSignal | undefined
}

type Archive = Awaited<ReturnType<typeof openArchive>>

const exists = (id: string) =>
  new SessionError('session_exists', `Session ${id} is in this store already. Remove it, or import into another store.`)

async function stageJournal(
  file: string,
  { manifest, entriesOf }: Archive,
  bundle: BundleWriter,
  signal?: AbortSignal,
) {
  const refs = new Refs()
  let state = blankState(manifest.id)
  for await (const { bytes } of entriesOf('journal')) {
    signal?.throwIfAborted()
    let events: SessionEvent[]
    try {
      events = decodeEvents(manifest.id, bytes)
      if (events[0]?.seq !== state.seq + 1) throw new Error('events are out of place')
      events.forEach(refs.note)
      state = fold(state, events)
    } catch (cause) {
      throw invalidArchive(file, `its journal is malformed after seq ${state.seq} (${messageOf(cause)})`, { cause })
    }
    await bundle.add(bytes, state.seq, formatOf(events))
  }
  if (state.seq !== manifest.seq || !state.loop) throw invalidArchive(file, 'its journal is incomplete')
  return { state, refs }
}

/** A session that was exported while live names its owner. In the same store that owner would seem to run the copy. */
async function disown(store: Store, state: SessionState, bundle: BundleWriter) {
  if (isAtRest(state) || state.owner?.store !== store.id || (await judgeOwner(store, state.owner)) === 'dead') return
  const seq = state.seq + 1
  const stop = { sessionId: state.id, seq, at: Date.now(), type: 'session.entered', state: 'stopped' } as const
  await bundle.add(encodeEvents('', [stop]), seq)
}

async function importArchive(store: Store, file: string, archive: Archive, options: ImportOptions): Promise<Archived> {
  const { maxBytes = MAX_IMPORT_BYTES, signal } = options
  const { id, seq } = archive.manifest
  if (!(archive.length <= maxBytes))
    throw new UsageError(
      'limit_exceeded',
      `${file} has more than ${maxBytes} bytes. If you trust it, raise --max-bytes (maxBytes).`,
    )
  if ((await store.logs.last(id)) > 0) throw exists(id)

  const bundle = new BundleWriter(store, id)
  const content = await importContent(store, { maxBytes })
  let mayBeInJournal = false
  try {
    const { state, refs } = await stageJournal(file, archive, bundle, signal)
    // The id has been requested. The supervisor that takes that request would run the imported session instead.
    if (await findMessage(store, state, 'spawn')) throw exists(id)
    await disown(store, state, bundle)
    for await (const piece of archive.entriesOf('content')) {
      signal?.throwIfAborted()
      await content.add(piece)
    }
    await content.commit([...refs.keys()])
    // An append that throws may still have been stored.
    mayBeInJournal = true
    mayBeInJournal = await appendBatch(store, id, bundle.batch(state.incarnation))
    if (!mayBeInJournal) throw exists(id)
    return { id, seq, snapshots: refs.snapshots.size, bytes: archive.length }
  } finally {
    await bundle.close({ discard: !mayBeInJournal })
    await content.close()
  }
}

/**
 * Adds an exported session to a store, whole or not at all. It is not put in the work index, so no supervisor
 * runs it until someone sends to it.
 */
export async function importSession(store: Store, file: string, options: ImportOptions = {}): Promise<Archived> {
  checkStore(store)
  checkOptions('importSession', options, { maxBytes: is.atLeast(0), signal: is.signal })
  const unreadable = (why: string, cause?: unknown) =>
    new SnapshotError('file_not_found', `Could not read ${file}: ${why}. Give the path of an archive.`, { cause })
  // Opening a pipe would otherwise wait for its writer.
  const handle = await open(file, constants.O_RDONLY | constants.O_NONBLOCK).catch((cause: unknown) => {
    throw unreadable(messageOf(cause), cause)
  })
  try {
    if (!(await handle.stat()).isFile()) throw unreadable('it is not a file')
    const archive = await openArchive(file, handle)
    return await store.retryEach(() => importArchive(store, file, archive, options), { signal: options.signal })
  } finally {
    await handle.close()
  }
}
