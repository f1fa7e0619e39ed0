import { mapAhead } from '../async/iterables.js'
import { HistoryError, hasKind, SnapshotError } from '../errors.js'
import { checkOptions, is } from '../options.js'
import type { Store } from '../store-adapters/store.js'
import { diff, type Entry, entryAt } from '../workspace/index.js'
import { type Checkpoint, type Revision, readRevisions } from './checkpoints.js'
import { MAX_LINES, MAX_TEXT_BYTES, type Replacement, readLines, replacementsBetween } from './lines.js'

export interface BlameOptions {
  /** The seq at which to look at the file. By default, the last. */
  to?: number | undefined
}

/** A line, and the checkpoint that first had it. */
export interface BlamedLine extends Checkpoint {
  /** From 1. */
  readonly line: number
  /** Read as UTF-8, without its ending. */
  readonly text: string
}

type Version = { readonly checkpoint: Checkpoint; readonly path: string; readonly entry: Entry | undefined }

/** The file at each checkpoint that led to the one at `to`, newest first, and on into a fork's parents. */
async function* versionsOf(store: Store, id: string, path: string, to: number | undefined): AsyncGenerator<Version> {
  async function versionAt({ checkpoint }: Revision): Promise<Version> {
    const entry = await entryAt(store, checkpoint.ref, path)
    return { checkpoint, path, entry: entry?.type === 'folder' ? undefined : entry }
  }
  const idAt = async (revision: Revision) => (await versionAt(revision)).entry?.id

  let { state, latest: revision } = await readRevisions(store, id, to)
  async function* backToSeed() {
    for (;;) {
      yield revision
      const { previous, restored } = revision
      if (!previous) return
      // Follow a restore back only if it restored this file: it leaves excluded paths as they were.
      revision = restored && (await idAt(restored)) === (await idAt(revision)) ? restored : previous
    }
  }
  // An id can be used again after its session is removed, so parents may lead in a circle.
  for (const visited = new Set([id]); ; ) {
    yield* mapAhead(backToSeed(), versionAt)
    const { forkOf } = state
    if (!forkOf || visited.has(forkOf.id)) return
    visited.add(forkOf.id)
    const parent = await readRevisions(store, forkOf.id, forkOf.seq).catch((error: unknown) => {
      if (!hasKind(error, 'session_not_found', 'seq_not_found', 'no_workspace')) throw error
    })
    const seed = parent?.revisions.find(revision.checkpoint.ref)
    if (!parent || !seed) return
    state = parent.state
    revision = seed
  }
}

/** The same, but where the file first appears, it goes on under the name that it had before. */
async function* followingRenames(
  store: Store,
  id: string,
  path: string,
  to: number | undefined,
): AsyncGenerator<Version> {
  let newer: Checkpoint | undefined
  for await (const version of versionsOf(store, id, path, to)) {
    const { checkpoint, entry } = version
    const changes =
      newer && !entry ? await diff(store, checkpoint.ref, newer.ref, { renames: true, hideIgnored: true }) : []
    const from = changes.find((change) => change.path === path)?.from
    if (from !== undefined) return yield* followingRenames(store, checkpoint.sessionId, from, checkpoint.seq)
    yield version
    newer = checkpoint
  }
}

/** A line of the file, by its index there and in the version being looked at. */
type Traced = { readonly line: number; readonly index: number }

/** The lines that the older version has too, with their indexes in it. */
function traceBack(lines: readonly Traced[], replacements: readonly Replacement[]): Traced[] {
  let [next, shift] = [0, 0]
  return lines.flatMap(({ line, index }) => {
    for (let each; (each = replacements[next]) && each.after <= index; next++) {
      if (index < each.after + each.added) return []
      shift += each.removed - each.added
    }
    return { line, index: index + shift }
  })
}

/** For each line of a file, the step that last wrote it. A line that a rewind brought back is its first writer's. */
export async function blame(store: Store, id: string, path: string, options: BlameOptions = {}): Promise<BlamedLine[]> {
  const { to } = checkOptions('blame', options, { to: is.whole(1) })
  const versions = followingRenames(store, id, path, to)
  const { checkpoint: last, entry: file } = (await versions.next()).value as Version
  const named = `${JSON.stringify(path)} in session ${id} at seq ${to ?? last.seq}`
  if (!file) {
    throw new SnapshotError('file_not_found', `There is no file ${named}. Give its path from the top of the workspace.`)
  }
  const lines = await readLines(store, last.ref, path, file)
  if (!lines) {
    const limits = `${MAX_TEXT_BYTES / 2 ** 20} MiB or ${MAX_LINES} lines`
    throw new HistoryError(
      'binary_file',
      `${named} is binary, or has over ${limits}. See what changed it with "belay log ${id} --path PATH".`,
    )
  }

  const writers = lines.map(() => last)
  let traced = lines.map((_, line) => ({ line, index: line }))
  let newer = { id: file.id, lines }
  for await (const { checkpoint, path, entry } of versions) {
    if (entry?.id !== newer.id) {
      const older = entry && (await readLines(store, checkpoint.ref, path, entry))
      if (!entry || !older) break
      traced = traceBack(traced, await replacementsBetween(older, newer.lines))
      newer = { id: entry.id, lines: older }
    }
    if (traced.length === 0) break
    for (const { line } of traced) writers[line] = checkpoint
  }
  return lines.map((line, index) => ({
    line: index + 1,
    text: Buffer.from(line.replace(/\r?\n$/, ''), 'latin1').toString(),
    ...(writers[index] as Checkpoint),
  }))
}
