const realNow = Date.now
const realTicks = performance.now.bind(performance)

export const HOUR = 3_600_000

async function withClocks(now, ticks, work) {
  const before = [Date.now, performance.now.bind(performance)]
  Date.now = now
  performance.now = ticks
  try {
    return await work()
  } finally {
    ;[Date.now, performance.now] = before
  }
}

/** Runs `work` with this process's wall clock set by so many milliseconds. */
export const withClockSetBy = (ms, work) => withClocks(() => realNow() + ms, realTicks, work)

/**
 * Runs `work` while no time passes in this process, except by `advance(ms)`, which it is given. Timers still fire, but
 * Belay checks them against the clocks. So no sleep, timeout, lease or patience runs out, however slow the machine is.
 * Nor does a supervisor look at a session again, so `work` must not wait for one.
 */
export function withClockStopped(work) {
  const [now, ticks] = [Date.now(), performance.now()]
  let passed = 0
  return withClocks(
    () => now + passed,
    () => ticks + passed,
    () => work((ms) => (passed += ms)),
  )
}
