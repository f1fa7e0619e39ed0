import { existsSync } from 'node:fs'
import { rename, rm, writeFile } from 'node:fs/promises'
import { dirname } from 'node:path'
import { BelayError, HistoryError, messageOf, SnapshotError, UsageError } from '../errors.js'
import { agentOf } from '../events/agents.js'
import { encodeEvents } from '../events/codec.js'
import { MAX_PARTS, tooManyParts } from '../journal/bundles.js'
import { foldJournal, readRuns } from '../journal/read.js'
import { checkOptions, is } from '../options.js'
import { syncFolder, withFile } from '../store-adapters/disk.js'
import { randomSegment } from '../store-adapters/records.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { warnOf } from '../store-adapters/warnings.js'
import { exportContent, listPaths } from '../workspace/index.js'
import { encodeArchive, MAX_BYTES, type Section } from './archive.js'
import { Refs } from './scan-journals.js'
import { findSecretFiles } from './secret-files.js'
import { looksSecret } from './secret-texts.js'

export interface ExportOptions {
  /** Carries files that look like secrets: all of them, or those at these paths and, in a conversation, at these `ID@SEQ`. */
  allowSecrets?: boolean | readonly string[] | undefined
  /** Replaces a file that is there already. */
  overwrite?: boolean | undefined
  signal?: AbortSignal | undefined
}

/** What an archive holds, and its size. */
export interface Archived {
  readonly id: string
  readonly seq: number
  readonly snapshots: number
  readonly bytes: number
}

async function refuseSecrets(store: Store, id: string, refs: Refs, moments: string[], allowed: readonly string[]) {
  const paths = [...(await findSecretFiles(store, [...refs.snapshots])), ...moments].filter(
    (path) => !allowed.includes(path),
  )
  if (paths.length === 0) return
  const message =
    `The history of session ${id} holds files${moments.length > 0 ? ' or conversation' : ''} that look like secrets: ${listPaths(paths)}. ` +
    'If whoever gets the archive may have them, pass --allow-secrets (allowSecrets).'
  throw Object.assign(new HistoryError('secrets_found', message), { paths })
}

async function* entriesOf(store: Store, id: string, to: number, refs: Refs): AsyncGenerator<[Section, Uint8Array]> {
  let parts = 0
  for await (const events of readRuns(store, id, { to })) {
    const bytes = encodeEvents('', events)
    // Refuse now what an import would refuse, while the user still has the session.
    if (++parts === MAX_PARTS) throw tooManyParts()
    if (bytes.length > MAX_BYTES.journal)
      throw new UsageError('limit_exceeded', `Session ${id} stored over 1 GiB at once. Export a fork of it.`)
    yield ['journal', bytes]
  }
  for await (const { bytes } of exportContent(store, refs.keys())) yield ['content', bytes]
}

/** The file has its name only once it is whole and durable. Like a store, only its owner can read it. */
async function writeAtomically(
  store: Store,
  file: string,
  bytes: AsyncIterable<Uint8Array>,
  signal?: AbortSignal,
): Promise<number> {
  const draft = `${file}.${randomSegment(4)}.partial`
  try {
    const { size } = await withFile(draft, 'wx', async (handle) => {
      await writeFile(handle, bytes, { signal })
      await handle.sync()
      return handle.stat()
    })
    await rename(draft, file)
    await syncFolder(dirname(file))
    return size
  } catch (cause) {
    if (existsSync(draft)) await rm(draft).catch(warnOf(store, 'cleanup_failed', 'Part of an archive is left'))
    signal?.throwIfAborted()
    if (cause instanceof BelayError) throw cause
    throw new SnapshotError('write_failed', `Could not write ${file}: ${messageOf(cause)}. Choose another place.`, {
      cause,
    })
  }
}

/** Writes a session's journal and all its snapshots into one file. A live session is taken as it is at the call. */
export async function exportSession(
  store: Store,
  id: string,
  file: string,
  options: ExportOptions = {},
): Promise<Archived> {
  const { overwrite, signal } = checkOptions('exportSession', options, {
    allowSecrets: is.either(is.boolean, is.strings),
    overwrite: is.boolean,
    signal: is.signal,
  })
  if (typeof file !== 'string' || !file)
    throw new UsageError('invalid_argument', 'exportSession needs the path of a file.')
  if (!overwrite && existsSync(file))
    throw new UsageError('invalid_argument', `${file} exists. Choose another name, or pass --force (overwrite).`)
  checkStore(store)
  return store.retryEach(() => writeArchive(store, id, file, options), { signal })
}

async function writeArchive(store: Store, id: string, file: string, options: ExportOptions): Promise<Archived> {
  const { allowSecrets, signal } = options
  const refs = new Refs()
  const moments: string[] = []
  let isConversation = false
  const { seq } = await foldJournal(store, id, undefined, (event) => {
    refs.note(event)
    if (event.type === 'session.created') isConversation = !!agentOf(event.loop)
    if (isConversation && looksSecret(event)) moments.push(`${id}@${event.seq}`)
  })
  if (allowSecrets !== true) await refuseSecrets(store, id, refs, moments, allowSecrets || [])
  const bytes = await writeAtomically(store, file, encodeArchive({ id, seq }, entriesOf(store, id, seq, refs)), signal)
  return { id, seq, snapshots: refs.snapshots.size, bytes }
}
