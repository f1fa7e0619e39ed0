/** The wall clock may be set, or run on while the machine sleeps, so it is looked at this often. */
const LONGEST_NAP = 60_000
const settled = Promise.resolve()

export const ignore = () => {}
export const never = () => new Promise<never>(ignore)

/** Marks a promise that its holder may ignore, so that its rejection cannot end the process. */
export function handled<T>(promise: Promise<T>): Promise<T> {
  promise.catch(ignore)
  return promise
}

export function deferred<T = void>() {
  let resolve!: (value: T) => void
  let reject!: (error: unknown) => void
  const promise = new Promise<T>((onValue, onError) => {
    resolve = onValue
    reject = onError
  })
  return { promise: handled(promise), resolve, reject }
}
export type Deferred<T = void> = ReturnType<typeof deferred<T>>

/** Gives the milliseconds that are left until something is due. */
export type Countdown = () => number

/** By the monotonic clock, which nobody can set. */
export function countdownOf(ms: number): Countdown {
  const due = performance.now() + ms
  return () => due - performance.now()
}

/** Calls back once no time is left, however far off that is. Returns a way to call it off. */
export function whenDue(left: Countdown, callback: () => void): () => void {
  const arm = () => setTimeout(check, Math.max(0, Math.min(left(), LONGEST_NAP)))
  const check = () => (left() <= 0 ? callback() : (timer = arm()))
  let timer = arm()
  return () => clearTimeout(timer)
}

/** Whether a promise settles within so many milliseconds. */
export function settlesWithin(promise: Promise<unknown>, ms: number): Promise<boolean> {
  return new Promise((resolve) => {
    const callOff = whenDue(countdownOf(ms), () => resolve(false))
    void promise.then(ignore, ignore).then(() => {
      callOff()
      resolve(true)
    })
  })
}

/** Calls back once every promise reaction that is due has run, and every one that those cause. */
export const afterMicrotasks = (callback: () => void) => void settled.then(() => process.nextTick(callback))

let keepers = 0
let keeper: NodeJS.Timeout | undefined
/** Counts the reasons to keep this process alive although it waits for nothing that Node knows of. */
export function keepAlive(change: 1 | -1): void {
  keepers += change
  keeper ??= setInterval(() => {}, 2 ** 30)
  if (keepers > 0) keeper.ref()
  else keeper.unref()
}

/** Like an AbortController, but it makes a signal only if one is asked for. Signals cost 15% of the turns a second. */
export class Cancellation {
  reason: Error | undefined
  private listeners: Set<(reason: Error) => void> | undefined
  private controller: AbortController | undefined

  get signal(): AbortSignal {
    this.controller ??= new AbortController()
    if (this.reason) this.controller.abort(this.reason)
    return this.controller.signal
  }

  cancel(reason: Error): void {
    if (this.reason) return
    this.reason = reason
    this.controller?.abort(reason)
    for (const listener of this.listeners ?? []) listener(reason)
  }

  onCancel(listener: (reason: Error) => void): () => void {
    if (this.reason) listener(this.reason)
    const listeners = (this.listeners ??= new Set()).add(listener)
    return () => listeners.delete(listener)
  }

  /** Waits for a promise, or for the cancellation if that comes first. */
  until<T>(promise: Promise<T>): Promise<T | undefined> {
    return new Promise((resolve, reject) => {
      const forget = this.onCancel(() => resolve(undefined))
      void promise.then(resolve, reject).then(forget)
    })
  }

  /** Waits until no time is left, or for the cancellation if that comes first. */
  async untilDue(left: Countdown): Promise<void> {
    const { promise, resolve } = deferred()
    const callOff = whenDue(left, resolve)
    await this.until(promise)
    callOff()
  }
}

/** Has callers take turns, in the order in which they asked. */
export class Lock {
  private last: Promise<void> = Promise.resolve()

  /** `granted` resolves when it is the caller's turn. `release` may be called before that, to give up the place. */
  request(): { granted: Promise<void>; release: () => void } {
    const granted = this.last
    const { promise, resolve } = deferred()
    this.last = granted.then(() => promise)
    return { granted, release: resolve }
  }

  async hold<T>(work: () => Promise<T>): Promise<T> {
    const { granted, release } = this.request()
    return granted.then(work).finally(release)
  }
}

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
