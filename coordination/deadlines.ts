import { Lru } from '../async/lru.js'
import { perStore } from '../store-adapters/store.js'

// A deadline is journaled as a time of the wall clock, so that it holds across owners. That clock can be set back, so
// a process also remembers its own deadlines by the monotonic one. A deadline has passed once either clock says so.

const REMEMBERED = 200_000

export const deadlinesOf = perStore(() => {
  const ticks = new Lru<number>(REMEMBERED)
  return {
    /** The deadline that is so many milliseconds away. */
    in(sessionId: string, ms: number): number {
      const time = Date.now() + Math.ceil(ms)
      ticks.set(`${time} ${sessionId}`, performance.now() + Math.ceil(ms))
      return time
    },
    /** Gives a function that tells how many milliseconds are left until a deadline. */
    countdown(sessionId: string, time: number): () => number {
      const key = `${time} ${sessionId}`
      const tick = ticks.get(key) ?? performance.now() + time - Date.now()
      ticks.set(key, tick)
      return () => Math.min(time - Date.now(), tick - performance.now())
    },
  }
})
