import { accessSync } from 'node:fs'
import { availableParallelism } from 'node:os'
import type { Tinypool } from 'tinypool'
import { inLanes, sumOf } from '../../async/iterables.js'
import { settlesWithin, throttle } from '../../async/waiting.js'
import { SnapshotError } from '../../errors.js'
import { paced } from '../pacing.js'
import { type Outcome, type Tasks, tasks } from './worker.js'

// Costs are rough milliseconds. They decide how work is cut up and where it runs, and never what it does.

const THREADS = Math.min(availableParallelism(), 6)
/** More than there are threads, so that none waits for the main thread between two batches. */
export const LANES = 2 * THREADS + 1
const BATCH_COST = 3
/** Workers start only once a process has had this much work, since less does not repay their start. */
const START_COST = 100
const ENTRY_COST = 0.03
const SMALL_JOB = 5
const IDLE_MS = 30_000
const START_MS = 10_000

export type Run = <Name extends keyof Tasks>(
  task: Name,
  input: Parameters<Tasks[Name]>[0],
) => Promise<ReturnType<Tasks[Name]>>

let pool: Promise<Tinypool | undefined> | undefined
let doneInline = 0

export const runInline: Run = (task, input) => paced(() => tasks[task](input as never) as never)

/** Undefined if workers cannot start, as when a bundler has left their files behind. Tinypool would then hang. */
async function startPool(): Promise<Tinypool | undefined> {
  let started: Tinypool | undefined
  try {
    const file = new URL('./worker.js', import.meta.url)
    accessSync(file)
    const { Tinypool } = await import('tinypool')
    // Idle workers do not keep the process alive. They get no execArgv: flags such as --input-type would stop them.
    const workers = (started = new Tinypool({
      filename: file.href,
      minThreads: 0,
      maxThreads: THREADS,
      concurrentTasksPerWorker: 2,
      idleTimeout: IDLE_MS,
      execArgv: [],
      // Frequent small collections, so that a worker's spent buffers do not pile up. It saves about 6% of peak memory.
      resourceLimits: { maxYoungGenerationSizeMb: 6 },
    }))
    const trials = Array.from({ length: THREADS }, () => workers.run({ task: 'stampAll', input: [] }))
    const failed = new Promise((_, reject) => workers.on('error', reject))
    const first = Promise.race([...trials, failed])
    if (!(await settlesWithin(first, START_MS))) throw new Error('No worker started.')
    await first
    return workers
  } catch {
    started?.destroy().catch(() => {})
    return undefined
  }
}

const runInWorker: Run = async (task, input) => {
  const workers = await (pool ??= startPool())
  if (!workers) return runInline(task, input)
  const outcome = (await workers.run({ task, input })) as Outcome
  if ('value' in outcome) return outcome.value as never
  const { kind, message, cause, details } = outcome
  throw new SnapshotError(kind, message, cause ? { cause: Object.assign(cause, details) } : undefined)
}

/** Where the tasks of a job of this cost should run. */
export function runnerFor(cost: number): Run {
  return cost <= SMALL_JOB || (doneInline += cost) <= START_COST ? runInline : runInWorker
}

/** Starts the workers ahead of a job on so many entries, while the main thread still prepares it. */
export function expectEntries(count: number): void {
  if (pool || count * ENTRY_COST <= START_COST) return
  doneInline = START_COST
  pool = startPool()
}

export function* batchesOf<T>(items: readonly T[], costOf: (item: T) => number, limit = BATCH_COST): Generator<T[]> {
  for (let start = 0, end = 0; start < items.length; start = end) {
    for (let cost = 0; cost < limit && end < items.length; end++) cost += costOf(items[end] as T)
    yield items.slice(start, end)
  }
}

/** Works through items in batches, several at a time. When it settles, none is still running. */
export async function inBatches<T>(
  items: readonly T[],
  costOf: (item: T) => number,
  use: (batch: T[], run: Run) => Promise<unknown>,
  signal?: AbortSignal,
): Promise<void> {
  if (items.length === 0) return
  const cost = sumOf(items, costOf)
  const run = runnerFor(cost)
  await inLanes(batchesOf(items, costOf), Math.min(Math.ceil(cost / BATCH_COST), LANES), (batch) => {
    signal?.throwIfAborted()
    return use(batch, run)
  })
}

const SCRATCH_BYTES = 2 * 1024 * 1024
const freeScratch: Uint8Array[] = []
const borrowers = throttle(2 * LANES)

/** Lends memory that workers can read files into. There is a fixed amount, however many captures run at once. */
export const withScratch = <T>(use: (scratch: Uint8Array) => Promise<T>): Promise<T> =>
  borrowers(() => {
    const scratch = freeScratch.pop() ?? new Uint8Array(new SharedArrayBuffer(SCRATCH_BYTES))
    return use(scratch).finally(() => freeScratch.push(scratch))
  })
