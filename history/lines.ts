import type { Store } from '../store-adapters/store.js'
import { type Entry, readFile, type SnapshotRef } from '../workspace/index.js'

export const MAX_TEXT_BYTES = 64 * 1024 * 1024
export const MAX_LINES = 1_000_000
/** Finding the fewest changes takes quadratic time at worst, as when many lines are shuffled. */
const MATCHING_MS = 1000

/**
 * Lines with their endings, one character for each byte, so that any encoding comes through unchanged.
 * Undefined for what is binary, or too large to compare by line.
 */
export function linesOf(bytes: Buffer): string[] | undefined {
  if (bytes.length > MAX_TEXT_BYTES || bytes.includes(0)) return undefined
  const text = bytes.toString('latin1')
  const lines: string[] = []
  for (let start = 0; start < text.length; ) {
    const end = text.indexOf('\n', start) + 1 || text.length
    if (lines.push(text.slice(start, end)) > MAX_LINES) return undefined
    start = end
  }
  return lines
}

export const readLines = async (store: Store, ref: SnapshotRef, path: string, { size }: Entry) =>
  size > MAX_TEXT_BYTES ? undefined : linesOf(await readFile(store, ref, path))

/** At the index `before` of the old lines, `removed` of them give way to `added` new ones, from the index `after`. */
export type Replacement = { before: number; after: number; removed: number; added: number }

/** The replacements that turn `old` into `now`, in order. They are the fewest possible, unless time runs out. */
export async function replacementsBetween(old: readonly string[], now: readonly string[]): Promise<Replacement[]> {
  const shorter = Math.min(old.length, now.length)
  let [head, tail] = [0, 0]
  while (head < shorter && old[head] === now[head]) head++
  while (head + tail < shorter && old.at(-1 - tail) === now.at(-1 - tail)) tail++
  const [oldPart, newPart] = [old.slice(head, old.length - tail), now.slice(head, now.length - tail)]
  if (oldPart.length + newPart.length === 0) return []

  const { diffArrays } = await import('diff/lib/diff/array.js')
  const runs = diffArrays(oldPart, newPart, { timeout: MATCHING_MS })
  if (!runs) return [{ before: head, after: head, removed: oldPart.length, added: newPart.length }]
  const replacements: Replacement[] = []
  let [before, after] = [head, head]
  let open: Replacement | undefined
  for (const { added, removed, count } of runs) {
    if (!added && !removed) open = undefined
    else {
      if (!open) replacements.push((open = { before, after, removed: 0, added: 0 }))
      open[added ? 'added' : 'removed'] += count
    }
    if (!added) before += count
    if (!removed) after += count
  }
  return replacements
}
