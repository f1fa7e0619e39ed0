import { buffer } from 'node:stream/consumers'
import { hasKind, UsageError } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import type { Sink } from '../content/framer.js'
import { contentOf, readEntries, readRoot } from '../content/trees.js'
import { ByteReader, idOf } from '../format/bytes.js'
import { findByName } from '../format/names.js'
import { type EncodedPage, isChunk, type Part, pagesOfFolder, type SnapshotRef } from '../format/pages.js'
import { guessTimes } from '../restore/times.js'
import { loadTree, type Seen } from '../seen.js'
import { isSource, type Source } from './source.js'

// A ref names files' bytes and modes, and nothing else. A capture adds their times and where they came from. It is
// stored as a tree of three entries: `ref`, `source` and `times`.

/** 64 hex characters, like a ref. */
export type CaptureId = string

/** Files at one moment. Those that Belay 0.1.0 stored have no capture. */
export interface Captured {
  readonly ref: SnapshotRef
  readonly capture?: CaptureId | undefined
}

/** All that must be kept from gc for them. */
export const treesOf = ({ ref, capture }: Captured): string[] => (capture === undefined ? [ref] : [ref, capture])

export function storeCapture(sink: Sink, ref: SnapshotRef, source: Source, times: Part): CaptureId {
  const json = Buffer.from(JSON.stringify(source))
  const described = { id: idOf(json), size: json.length }
  sink.add(described.id, json, true)
  const [top] = [
    ...pagesOfFolder([
      { name: 'ref', type: 'link', mode: 0, size: ref.length, id: '', target: ref },
      { name: 'source', type: 'file', mode: 0, ...described },
      { name: 'times', type: 'folder', mode: 0, ...times },
    ]),
  ] as [EncodedPage]
  sink.add(top.id, top.bytes, true)
  return top.id
}

export async function readCapture(store: Store, ref: SnapshotRef, capture: CaptureId) {
  const entries = await readEntries(store, [await readRoot(store, capture)], '')
  const [named, described, times] = ['ref', 'source', 'times'].map((name) => findByName(entries, name))
  if (named?.target !== ref || described?.type !== 'file' || !isChunk(described) || times?.type !== 'folder') {
    throw new UsageError(
      'invalid_argument',
      `${capture} is not a capture of snapshot ${ref}. Pass the capture that came with that ref, or none.`,
    )
  }
  const bytes = await buffer(contentOf(store, described, described.name))
  return { source: new ByteReader(bytes, `The capture ${capture}`).json(isSource), times }
}

/** The stored files with their times, which are guessed if there is no capture. */
export async function loadCaptured(
  store: Store,
  { ref, capture }: Captured,
  ruleNames?: readonly string[],
  like?: Seen,
) {
  const top = await readRoot(store, ref)
  const { source, times } = capture === undefined ? {} : await readCapture(store, ref, capture)
  const tree = await loadTree(store, top, { ruleNames, times: times && { id: times.id, size: times.size }, like })
  if (!times) guessTimes(tree)
  return { tree, source }
}

/** The same for a capture that is of use if it is still whole, and can be done without. */
export async function findCaptured(store: Store, captured: Captured, ruleNames: readonly string[]) {
  if (captured.capture === undefined) return undefined
  const { tree, source } = (await loadCaptured(store, captured, ruleNames).catch(unlessLost)) ?? {}
  return tree && source && { tree, source }
}

export function unlessLost(error: unknown): undefined {
  if (!hasKind(error, 'snapshot_not_found', 'invalid_ref', 'damaged')) throw error
}
