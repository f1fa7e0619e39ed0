import { collect } from '../../async/iterables.js'
import { hasKind, UsageError } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import type { Sink } from '../content/framer.js'
import { contentOf, readEntries, readRoot } from '../content/trees.js'
import { ByteReader, idOf } from '../format/bytes.js'
import { chunkEnd } from '../format/chunks.js'
import { findByName } from '../format/names.js'
import {
  type EncodedPage,
  type Entry,
  isChunk,
  type Part,
  pagesOfFolder,
  pagesOver,
  type SnapshotRef,
} from '../format/pages.js'
import { isOuterRules, type OuterRules } from '../git/ignores.js'
import { guessTimes } from '../restore/times.js'
import { loadTree, type Seen } from '../seen.js'
import { isSource, type Source } from './source.js'

// A ref names files' bytes and modes, and nothing else. A capture adds their times and where they came from. It is
// stored as a tree of `ref`, `source`, `times` and, for a folder in a repository, `git` with the rules from outside it.

/** 64 hex characters, like a ref. */
export type CaptureId = string

/** Files at one moment. Those that Belay 0.1.0 stored have no capture. */
export interface Captured {
  readonly ref: SnapshotRef
  readonly capture?: CaptureId | undefined
}

/** All that must be kept from gc for them. */
export const treesOf = ({ ref, capture }: Captured): string[] => (capture === undefined ? [ref] : [ref, capture])

/** The objects of a file that is made in memory, with its top one last. */
function objectsOf(bytes: Buffer): EncodedPage[] {
  const chunks: EncodedPage[] = []
  for (let start = 0, end; start < bytes.length || chunks.length === 0; start = end) {
    end = isChunk({ size: bytes.length }) ? bytes.length : chunkEnd(bytes, start)
    const chunk = bytes.subarray(start, end)
    chunks.push({ id: idOf(chunk), size: chunk.length, bytes: chunk })
  }
  return [...chunks, ...pagesOver('file', chunks)]
}

function storeObjects(sink: Sink, objects: readonly EncodedPage[]): Part {
  for (const { id, bytes } of objects) sink.add(id, bytes, true)
  const { id, size } = objects.at(-1) as Part
  return { id, size }
}

export const storeFile = (sink: Sink, bytes: Buffer) => storeObjects(sink, objectsOf(bytes))

/** Outer rules list each tracked file, and are the same for checkpoint after checkpoint. */
const encoded = new WeakMap<object, EncodedPage[]>()

function storeJson(sink: Sink, name: string, value: object): Entry {
  const objects = encoded.get(value) ?? objectsOf(Buffer.from(JSON.stringify(value)))
  encoded.set(value, objects)
  return { name, type: 'file', mode: 0, ...storeObjects(sink, objects) }
}

/** What a capture knows about the surroundings of its files. */
export interface Origin {
  readonly source?: Source | undefined
  readonly outer?: OuterRules | undefined
}

export function storeCapture(sink: Sink, ref: SnapshotRef, source: Source, times: Part, outer?: OuterRules): CaptureId {
  const entries: Entry[] = [
    ...(outer ? [storeJson(sink, 'git', outer)] : []),
    { name: 'ref', type: 'link', mode: 0, size: ref.length, id: '', target: ref },
    storeJson(sink, 'source', source),
    { name: 'times', type: 'folder', mode: 0, ...times },
  ]
  return storeObjects(sink, [...pagesOfFolder(entries)]).id
}

export async function readCapture(store: Store, ref: SnapshotRef, capture: CaptureId) {
  const entries = await readEntries(store, [await readRoot(store, capture)], '')
  const [named, described, times, git] = ['ref', 'source', 'times', 'git'].map((name) => findByName(entries, name))
  if (named?.target !== ref || described?.type !== 'file' || !isChunk(described) || times?.type !== 'folder') {
    throw new UsageError(
      'invalid_argument',
      `${capture} is not a capture of snapshot ${ref}. Pass the capture that came with that ref, or none.`,
    )
  }
  const read = async (file: Entry) =>
    new ByteReader(Buffer.concat(await collect(contentOf(store, file, file.name))), `The capture ${capture}`)
  const outer = git?.type === 'file' ? (await read(git)).json(isOuterRules) : undefined
  return { source: (await read(described)).json(isSource), times, outer }
}

/** The stored files with their times, which are guessed if there is no capture. */
export async function loadCaptured(
  store: Store,
  { ref, capture }: Captured,
  ruleNames?: readonly string[],
  like?: Seen,
) {
  const top = await readRoot(store, ref)
  const { source, times, outer } = capture === undefined ? {} : await readCapture(store, ref, capture)
  const tree = await loadTree(store, top, { ruleNames, times: times && { id: times.id, size: times.size }, like })
  if (!times) guessTimes(tree)
  return { tree, source, outer }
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
