import type { RetryOptions } from '../store-adapters/retries.js'
import type { Store } from '../store-adapters/store.js'

/** Repeats `attempt`, backing off, while the store is down or full, for as long as the store's `patience`. */
export const withRetry = <T>(store: Store, attempt: () => Promise<T>, options?: RetryOptions): Promise<T> =>
  store.retry(attempt, options)
