import { setTimeout as sleep } from 'node:timers/promises'
import { isOutage } from '../errors.js'
import type { Store } from '../store-adapters/store.js'

export interface Patience {
  /** Ends the waiting at the next failure. */
  signal?: AbortSignal
  /** Called when patience runs out. With it, tries go on until the store closes, but keep no process alive. */
  onStall?: (error: unknown) => void
}

/** Repeats `attempt`, backing off, while the store is down or full, for as long as the store's `patience`. */
export async function patiently<T>(store: Store, attempt: () => Promise<T>, options: Patience = {}): Promise<T> {
  let deadline: number | undefined
  for (let delay = 5; ; delay = Math.min(delay * 2, 1000)) {
    try {
      return await attempt()
    } catch (error) {
      deadline ??= performance.now() + store.patience
      const stalled = performance.now() >= deadline || options.signal?.aborted || store.isClosing()
      if (!isOutage(error) || (stalled && !options.onStall)) throw error
      if (stalled) options.onStall?.(error)
      await sleep(delay * (0.5 + Math.random() / 2), undefined, { ref: !stalled })
    }
  }
}
