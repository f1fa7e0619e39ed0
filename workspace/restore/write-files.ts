import { inLanes, sumOf } from '../../async/iterables.js'
import { Lock } from '../../async/waiting.js'
import type { Store } from '../../store-adapters/store.js'
import type { Links } from '../capture/source.js'
import type { Edit } from '../compare.js'
import { byFrame, type Framed, fetchFrame, type Placed } from '../content/objects.js'
import type { Frame } from '../content/pack-index.js'
import { chunksOf, damagedAt } from '../content/trees.js'
import { actOn } from '../disk/actions.js'
import { batchesOf, LANES, runInline, runnerFor } from '../disk/pool.js'
import { draftOf, type Piece, type Written } from '../disk/writing.js'
import { compact } from '../format/bytes.js'
import { childPath } from '../format/names.js'
import { decompressAsync } from '../format/packs.js'
import { type Entry, isChunk, type Part } from '../format/pages.js'
import { type Located, type ProgressOptions, progressMeter } from '../seen.js'

/** A file of one chunk, or one of the chunks of a larger file. */
type Need<File> = File | { readonly entry: Part; readonly file: File; readonly position: number }

interface Writing<File> extends ProgressOptions {
  readonly links?: Links | undefined
  /** Without it, files get the present time. */
  readonly timeOf?: (file: File) => number
  readonly onWritten?: (file: File, written: Written) => void
}

const costOf = ({ entry }: { entry: Part }) => 0.03 + entry.size / 300_000
/** Keeps the main thread responsive. A worker gets far more at once, since each task decompresses the frame. */
const INLINE_TASK_COST = 10

/** Orders items so that concurrent lanes work far apart. Neighbouring frames would contend for the same folders. */
function* spread<T>(items: readonly T[]): Generator<T> {
  const stretch = Math.ceil(items.length / LANES)
  for (let start = 0; start < stretch; start++)
    for (let at = start; at < items.length; at += stretch) yield items[at] as T
}

/** Takes the files' chunks out of their frames, reading each frame once. With no `destination`, it only checks them. */
async function unpack<File extends Located<Entry>>(
  store: Store,
  files: readonly File[],
  destination: ((file: File) => string) | undefined,
  { signal, onProgress, onWritten, timeOf }: Writing<File>,
): Promise<void> {
  const needs: Need<File>[] = files.filter(({ entry }) => isChunk(entry))
  for (const file of files.filter(({ entry }) => !isChunk(entry))) {
    let position = 0
    for await (const entry of chunksOf(store, file.entry, file.path)) {
      needs.push({ entry, file, position })
      position += entry.size
    }
  }
  const run = runnerFor(sumOf(needs, costOf))
  const advance = progressMeter(files, onProgress)
  const fileOf = (need: Need<File>) => ('position' in need ? need.file : need)

  function pieceOf({ item, offset }: Placed<Need<File>>): Piece {
    const { id, size } = item.entry
    if (!destination) return { id, size, offset }
    const path = destination(fileOf(item))
    return 'position' in item
      ? { id, size, offset, path, position: item.position }
      : { id, size, offset, path, mode: item.entry.mode, time: timeOf?.(item) }
  }

  // Without workers, another core still shares the job. One frame at a time, so that the first is ready soon.
  const otherCore = new Lock()
  const sourceOf = async (stored: Uint8Array, size: number) =>
    run === runInline ? { raw: await otherCore.hold(() => decompressAsync(stored, size)) } : { stored, size }

  async function unpackFrame({ frame, placed }: Framed<Need<File>>, unread: (need: Need<File>, frame: Frame) => void) {
    signal?.throwIfAborted()
    const source = await sourceOf(compact(await fetchFrame(store, frame)), frame.size)
    for (const batch of batchesOf(placed, ({ item }) => costOf(item), run === runInline ? INLINE_TASK_COST : 100)) {
      signal?.throwIfAborted()
      const results = await run('unpack', { frame: source, pieces: batch.map(pieceOf) })
      let [finished, bytes] = [0, 0]
      for (const [i, { item }] of batch.entries()) {
        const [result, file] = [results[i], fileOf(item)]
        if (!result) unread(item, frame)
        else {
          if (result !== true) onWritten?.(file, result)
          finished += Number(!('position' in item) || item.position + item.entry.size === file.entry.size)
          bytes += item.entry.size
        }
      }
      advance(finished, bytes)
    }
  }

  const lost = await byFrame(
    store,
    needs,
    ({ entry }) => entry.id,
    (frames, unread) => inLanes(spread(frames), LANES, (framed) => unpackFrame(framed, unread)),
  )
  if (lost.length > 0) throw damagedAt([...new Set(lost.map((need) => fileOf(need).path))].sort())
}

/** Rejects, naming the paths, unless all the content that these edits would write can be read back whole. */
export async function checkContent(store: Store, edits: readonly Edit[]): Promise<void> {
  const files = edits.flatMap(({ path, after }) => (after?.type === 'file' ? [{ path, entry: after }] : []))
  await unpack(store, files, undefined, {})
}

/** Creates files and links, whose folders must exist. Those that `isDrafted` are left under their drafts' names. */
export async function writeFiles<File extends Located<Entry>>(
  store: Store,
  root: string,
  items: readonly File[],
  isDrafted: (file: File) => boolean,
  writing: Writing<File> = {},
): Promise<void> {
  const at = (file: File) => (isDrafted(file) ? draftOf(file.path) : file.path)
  const files = items.filter(({ entry }) => entry.type === 'file')
  const links = items.filter(({ entry }) => entry.type === 'link')
  const large = files.filter(({ entry }) => !isChunk(entry))

  await actOn(root, 'makeEmptyFile', large, (file) => [at(file)])
  await unpack(store, files, (file) => childPath(root, at(file)), writing)
  await actOn(root, 'setMode', large, (file) => [at(file), file.entry.mode])
  const targetOf = ({ entry: { target = '' } }: File) => writing.links?.toDisk(target) ?? target
  await actOn(root, 'makeLink', links, (link) => [at(link), targetOf(link)])
  const { timeOf, onWritten } = writing
  if (!timeOf) return
  const timed = await actOn(root, 'setTime', [...large, ...links], (file) => [at(file), timeOf(file)])
  for (const [file, result] of timed) if (result) onWritten?.(file, result)
}
