export type Throttle = <T>(task: () => Promise<T>) => Promise<T>

/** Runs at most `limit` tasks at once, and the others in the order they came. */
export function throttle(limit: number): Throttle {
  const waiting = new Set<() => void>()
  let running = 0
  return async (task) => {
    if (running < limit) running++
    else await new Promise<void>((resolve) => waiting.add(resolve))
    try {
      return await task()
    } finally {
      const [next] = waiting
      if (next && waiting.delete(next)) next()
      else running--
    }
  }
}
