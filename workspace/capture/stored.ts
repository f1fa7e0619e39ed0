import { hasKind, UsageError } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import { addPages, type Sink } from '../content/framer.js'
import { bytesOf, damagedAt, readEntries, readRoot } from '../content/trees.js'
import { expectEntries } from '../disk/pool.js'
import { ByteReader, idOf } from '../format/bytes.js'
import { chunkEnd } from '../format/chunks.js'
import { childPath, findByName } from '../format/names.js'
import {
  type EncodedPage,
  type Entry,
  isChunk,
  MAX_PATH,
  type Part,
  pagesOfFolder,
  pagesOver,
  type SnapshotRef,
} from '../format/pages.js'
import { isOuterRules, type OuterRules } from '../git/ignores.js'
import { guessTimes } from '../restore/times.js'
import { readStoredRules } from '../rules.js'
import { type Seen, seenAt, seenFrom } from '../seen.js'
import { isSource, type Source } from './source.js'
import { type Loaded, loadTimes } from './times.js'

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

export const storeFile = (sink: Sink, bytes: Buffer) => addPages(sink, objectsOf(bytes))

/** Outer rules list each tracked file and seldom change, so each value is encoded only once. */
const encoded = new WeakMap<object, EncodedPage[]>()

function storeJson(sink: Sink, name: string, value: object): Entry {
  const objects = encoded.get(value) ?? objectsOf(Buffer.from(JSON.stringify(value)))
  encoded.set(value, objects)
  return { name, type: 'file', mode: 0, ...addPages(sink, objects) }
}

/** What a capture records about where its files came from. */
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
  return addPages(sink, pagesOfFolder(entries)).id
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
  const read = async (file: Entry) => new ByteReader(await bytesOf(store, file, file.name), `The capture ${capture}`)
  const outer = git?.type === 'file' ? (await read(git)).json(isOuterRules) : undefined
  return { source: (await read(described)).json(isSource), times, outer }
}

/** The stored files with their times, which are guessed if there is no capture. The entries have no stamps yet. */
export async function loadCaptured(
  store: Store,
  { ref, capture }: Captured,
  ruleNames: readonly string[] = [],
  like?: Seen,
) {
  const tree = seenFrom(await readRoot(store, ref))
  const { source, times, outer } = capture === undefined ? {} : await readCapture(store, ref, capture)
  tree.times = times && { id: times.id, size: times.size }
  if (!like) expectEntries(tree.size)
  const folders = await loadFolders(store, tree, ruleNames, like)
  if (times) await loadTimes(store, folders)
  else guessTimes(tree)
  return { tree, source, outer }
}

/**
 * Gives a tree its entries at every depth, and resolves to the folders that it read, outermost first. A large folder
 * that is equal in `like`, times included, is shared with that and not read. The cost then follows the differences.
 */
async function loadFolders(store: Store, tree: Seen, ruleNames: readonly string[], like?: Seen): Promise<Loaded[]> {
  const loaded: Loaded[] = []
  for (let stack = [{ path: '', entry: tree, like }], next; (next = stack.pop()); ) {
    const { path, entry, like } = next
    if (path.length > MAX_PATH) throw damagedAt([path])
    if (entry.times && entry.times.id === like?.times?.id && entry.id === like.id) {
      Object.assign(entry, { children: like.children, rules: like.rules, marks: like.marks })
      continue
    }
    const children = (await readEntries(store, [entry], path)).map((child) => seenFrom(child))
    const times = entry.times && (await readEntries(store, [entry.times], path))
    const ruleFiles = ruleNames.map((name) => findByName(children, name))
    entry.children = children
    entry.rules = await readStoredRules(store, path, ruleFiles)
    loaded.push({ path, entry, times })
    for (const child of children) {
      if (child.type !== 'folder') continue
      const own = times && findByName(times, child.name)
      if (own?.type === 'folder') child.times = { id: own.id, size: own.size }
      stack.push({ path: childPath(path, child.name), entry: child, like: like && seenAt(like, child.name) })
    }
  }
  return loaded
}

/** `loadCaptured` for a capture that is only a cache: undefined if it is missing or damaged. */
export async function findCaptured(store: Store, captured: Captured, ruleNames: readonly string[]) {
  if (captured.capture === undefined) return undefined
  const { tree, source } = (await loadCaptured(store, captured, ruleNames).catch(unlessLost)) ?? {}
  return tree && source && { tree, source }
}

export function unlessLost(error: unknown): undefined {
  if (!hasKind(error, 'snapshot_not_found', 'invalid_ref', 'damaged')) throw error
}
