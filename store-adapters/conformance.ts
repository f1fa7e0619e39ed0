import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { blobChecks } from './conformance/blobs.js'
import { logChecks } from './conformance/logs.js'
import { recordChecks } from './conformance/records.js'
import { storeChecks } from './conformance/store.js'
import type { StoreAdapter } from './port.js'

const SECONDS_PER_CASE = 120

export interface ConformanceCase {
  readonly name: string
  /**
   * Rejects if the adapter breaks the contract. Each run needs a new, empty store, and each call of `open` must give
   * another handle on it, as another process would get. The run closes them.
   */
  readonly run: (open: () => StoreAdapter | Promise<StoreAdapter>) => Promise<void>
}

/** The contract of `StoreAdapter` as tests, for any test runner. */
export const conformance: readonly ConformanceCase[] = Object.entries({
  ...logChecks,
  ...recordChecks,
  ...blobChecks,
  ...storeChecks,
}).map(([name, check]) => ({
  name,
  async run(open) {
    const store = await open()
    let other: StoreAdapter | undefined
    const stop = new AbortController()
    try {
      other = await open()
      // The timer also keeps the process alive, which waiting for a watched record does not.
      const hang = sleep(SECONDS_PER_CASE * 1000, undefined, stop).then(() => assert.fail(`Still waiting: ${name}`))
      await Promise.race([check({ store, other, signal: stop.signal }), hang])
    } finally {
      stop.abort()
      await Promise.all([store.close(), other?.close()])
    }
  },
}))
