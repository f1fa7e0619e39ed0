import { groupInto, mapAhead } from '../async/iterables.js'
import type { Store } from '../store-adapters/store.js'
import { type Edit, isFolder } from './compare.js'
import { bytesOf } from './content/trees.js'
import { lastName } from './format/names.js'
import type { Entry } from './format/pages.js'

// As in git, a file that went and one that came are a rename if at least half of the larger is in both.

/** Past these, only a file that moved unchanged is a rename. */
const MAX_PAIRS = 1_000_000
const MAX_BYTES = 64 * 1024 * 1024
/** A line, or 64 bytes of a long one. */
const PIECE = /[^\n]{0,63}\n|[^\n]{1,64}/g

type File = { readonly path: string; readonly entry: Entry }
type Candidate = { readonly from: string; readonly to: string; readonly score: number }

/** An empty file is like any other, so it is never renamed. */
const filesIn = (edits: readonly Edit[], side: 'before' | 'after', other: 'before' | 'after'): File[] =>
  edits.flatMap(({ path, [side]: entry, [other]: gone }) =>
    entry && !isFolder(entry) && entry.size > 0 && (!gone || isFolder(gone)) ? { path, entry } : [],
  )

/** For each piece of a file, the bytes that it takes up there. */
async function piecesOf(store: Store, { path, entry }: File): Promise<Map<string, number>> {
  const text = (await bytesOf(store, entry, path)).toString('latin1')
  const pieces = new Map<string, number>()
  for (const [piece] of text.replaceAll('\r\n', '\n').matchAll(PIECE))
    pieces.set(piece, (pieces.get(piece) ?? 0) + piece.length)
  return pieces
}

async function similarPairs(store: Store, removed: File[], added: File[]): Promise<Candidate[]> {
  const isReadable = ({ entry }: File) => entry.type === 'file' && entry.size <= MAX_BYTES
  const sources = removed.filter(isReadable)
  if (sources.length * added.length > MAX_PAIRS) return []
  const isNear = ({ entry: { size } }: File) =>
    sources.some(({ entry }) => entry.size <= 2 * size && size <= 2 * entry.size)
  const targets = added.filter((file) => isReadable(file) && isNear(file))
  if (targets.length === 0) return []

  const read = async (file: File) => ({ file, pieces: await piecesOf(store, file) })
  const holders = new Map<string, [File, number][]>()
  for await (const { file, pieces } of mapAhead(sources, read))
    for (const [piece, bytes] of pieces) groupInto(holders, piece, [file, bytes])

  const candidates: Candidate[] = []
  for await (const { file, pieces } of mapAhead(targets, read)) {
    const shared = new Map<File, number>()
    for (const [piece, bytes] of pieces)
      for (const [source, had] of holders.get(piece) ?? [])
        shared.set(source, (shared.get(source) ?? 0) + Math.min(bytes, had))
    for (const [source, bytes] of shared) {
      const score = bytes / Math.max(source.entry.size, file.entry.size)
      if (score >= 0.5) candidates.push({ from: source.path, to: file.path, score })
    }
  }
  return candidates
}

/** The renames among some edits, from each old path to the new one. */
export async function findRenames(store: Store, edits: readonly Edit[]): Promise<Map<string, string>> {
  const [removed, added] = [filesIn(edits, 'before', 'after'), filesIn(edits, 'after', 'before')]
  const renames = new Map<string, string>()
  const taken = new Set<string>()
  function pair(from: string, to: string) {
    if (renames.has(from) || taken.has(to)) return
    renames.set(from, to)
    taken.add(to)
  }
  const sources = () => removed.filter(({ path }) => !renames.has(path))
  const targets = () => added.filter(({ path }) => !taken.has(path))

  // Among equal files, one that kept its name goes first.
  for (const nameOf of [lastName, () => '']) {
    const keyOf = ({ path, entry }: File) => `${entry.type} ${entry.id} ${nameOf(path)}`
    const waiting = new Map<string, string[]>()
    for (const file of targets().reverse()) groupInto(waiting, keyOf(file), file.path)
    for (const file of sources()) {
      const to = waiting.get(keyOf(file))?.pop()
      if (to !== undefined) pair(file.path, to)
    }
  }
  const keepsName = ({ from, to }: Candidate) => Number(lastName(from) === lastName(to))
  const similar = await similarPairs(store, sources(), targets())
  for (const { from, to } of similar.sort((a, b) => b.score - a.score || keepsName(b) - keepsName(a))) pair(from, to)
  return renames
}
