import { closeSync } from 'node:fs'
import { inLanes, sumOf } from '../../async/iterables.js'
import { UsageError } from '../../errors.js'
import type { Sink } from '../content/framer.js'
import type { Search } from '../disk/marks.js'
import { batchesOf, LANES, runnerFor, withScratch } from '../disk/pool.js'
import { type FileRead, finishRead, openFile } from '../disk/reading.js'
import { letSettle } from '../disk/stamps.js'
import { childPath } from '../format/names.js'
import { isChunk, MAX_FILE_BYTES, type Part, PERMISSIONS, pagesOver, totalSize } from '../format/pages.js'
import { type Mark, TORN } from '../format/times.js'
import { paced, pacedEach } from '../pacing.js'
import { type Located, type ProgressOptions, progressMeter, type Seen } from '../seen.js'

/** In rough milliseconds. The limit on a batch's cost also keeps its files within the scratch memory. */
const costOf = ({ entry }: Located) => 0.02 + entry.size / 500_000

function fillIn(entry: Seen, { id, size, mode, stamp, time, marks }: FileRead): void {
  entry.id = id
  entry.size = size
  entry.mode = mode & PERMISSIONS
  entry.time = time
  entry.marks = marks
  // The walk has read rule files already. If the file changed since the walk, drop its stamp, so it is read again.
  entry.stamp = Math.abs(stamp) === Math.abs(entry.stamp) && !marks?.includes(TORN) ? stamp : 0
}

/** Gives each file its id, and its content to the sink. A file that has gone keeps an empty id. */
export async function readFiles(
  search: Search,
  files: readonly Located[],
  sink: Sink,
  { signal, onProgress }: ProgressOptions,
): Promise<void> {
  if (files.length === 0) return
  const { root } = search
  const run = runnerFor(sumOf(files, costOf))
  const advance = progressMeter(files, onProgress)

  /** Runs a task that reads objects into scratch memory, and hands them to the sink before that memory is reused. */
  async function readIntoSink<T>(
    read: (scratch: Uint8Array) => Promise<T>,
    objectsIn: (result: T) => readonly Part[],
  ): Promise<T> {
    signal?.throwIfAborted()
    await sink.ready()
    return withScratch(async (scratch) => {
      const result = await read(scratch)
      let at = 0
      await paced(() => {
        for (const { id, size } of objectsIn(result)) sink.add(id, scratch.subarray(at, (at += size)), false)
      })
      advance(0, at)
      return result
    })
  }

  async function readLarge({ path: relative, entry }: Located): Promise<void> {
    const path = childPath(root, relative)
    if (entry.stamp < 0) await letSettle(entry.size)
    // One descriptor for all of it, so that a file that is replaced meanwhile is not mixed with its successor.
    const file = openFile(path)
    if (!file) return
    const chunks: Part[] = []
    const marks = new Set<Mark>()
    try {
      if (file.size > MAX_FILE_BYTES) {
        throw new UsageError('limit_exceeded', `${JSON.stringify(path)} is larger than 1 TiB. List it in .belayignore.`)
      }
      for (let position = 0, done = false; !done; ) {
        const stretch = await readIntoSink(
          (scratch) => run('readChunks', { path, file, position, scratch, search }),
          (result) => result.chunks,
        )
        chunks.push(...stretch.chunks)
        for (const mark of stretch.marks) marks.add(mark)
        position += totalSize(stretch.chunks)
        done = stretch.done
      }
      let top = chunks[0] as Part
      await pacedEach(pagesOver('file', chunks), (page) => sink.add((top = page).id, page.bytes, true), 16)
      fillIn(entry, finishRead(file, top, [...marks]))
    } finally {
      closeSync(file.fd)
    }
  }

  async function readSmall(batch: readonly Located[]): Promise<void> {
    const paths = batch.map(({ path }) => childPath(root, path))
    const results = await readIntoSink(
      (scratch) => run('readSmallFiles', { paths, scratch, search }),
      (results) => results.filter((result) => typeof result !== 'string'),
    )
    for (const [i, result] of results.entries()) {
      const file = batch[i] as Located
      if (result === 'large') await readLarge(file)
      else if (result !== 'gone') fillIn(file.entry, result)
    }
  }

  // The largest first, because one file is read by one thread at a time.
  const large = files.filter(({ entry }) => !isChunk(entry)).sort((a, b) => b.entry.size - a.entry.size)
  const small = files.filter(({ entry }) => isChunk(entry))
  const jobs = [...large, ...batchesOf(small, costOf)]
  await inLanes(jobs, Math.min(jobs.length, LANES), async (job) => {
    await (Array.isArray(job) ? readSmall(job) : readLarge(job))
    advance(Array.isArray(job) ? job.length : 1, 0)
  })
}
