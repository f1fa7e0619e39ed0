import { Lock } from '../async/waiting.js'

/** How long work on the main thread goes on before the event loop gets a turn. */
const SLICE_MS = 4
let sliceBegan = 0
let nextTurn: Promise<void> | undefined

/** Runs a short piece of synchronous work, now or on a later turn. All callers share one budget. */
export async function paced<T>(work: () => T): Promise<T> {
  while (nextTurn && performance.now() - sliceBegan > SLICE_MS) await nextTurn
  if (!nextTurn) {
    sliceBegan = performance.now()
    nextTurn = new Promise((resolve) => {
      setImmediate(() => {
        nextTurn = undefined
        resolve()
      })
    })
  }
  return work()
}

/** A loop over cheap items that leaves the event loop free, however many there are. */
export async function pacedEach<T>(items: Iterable<T>, use: (item: T) => void, stride = 256): Promise<void> {
  const iterator = items[Symbol.iterator]()
  const advance = () => {
    for (let i = 0; i < stride; i++) {
      const next = iterator.next()
      if (next.done) return false
      use(next.value)
    }
    return true
  }
  while (await paced(advance));
}

/** Makes calls take turns. Those that arrive while one runs share the next run, which starts after they did. */
export function coalesced(run: () => Promise<void>): () => Promise<void> {
  const lock = new Lock()
  let waiting: Promise<void> | undefined
  return () =>
    (waiting ??= lock.hold(() => {
      waiting = undefined
      return run()
    }))
}
