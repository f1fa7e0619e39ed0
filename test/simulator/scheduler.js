// Stands in for the event loop, the clocks and every source of chance, so that a seed decides all that happens.
// It takes over the whole process, and must be imported before Belay is.
import hooks from 'node:async_hooks'
import crypto from 'node:crypto'
import fs from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import timers from 'node:timers/promises'
import { callbackify } from 'node:util'
import zlib from 'node:zlib'

/** In the past, so that real files always look newly changed, and no scan depends on when the kernel ticks. */
const EPOCH = Date.UTC(2001, 0)
const TASKS_PER_TURN = 256
const DISK_WRITES = [
  'chmod',
  'fchmod',
  'futimes',
  'link',
  'lutimes',
  'mkdir',
  'rename',
  'rm',
  'rmdir',
  'symlink',
  'unlink',
  'write',
  'writeFile',
]

const realFs = { ...fs }
const realImmediate = setImmediate
let active
let isOwnCall = false

/** The simulated process whose code is running, if any. */
export const currentProcess = () => active?.current

/** Node's synchronous file calls, for the simulator's own use: no process dies in one. */
export const disk = new Proxy(realFs, {
  get:
    (_, name) =>
    (...args) => {
      isOwnCall = true
      try {
        return realFs[name](...args)
      } finally {
        isOwnCall = false
      }
    },
})

/** Runs tasks one at a time. A task belongs to a process, or else to the world, which never stops. */
export class Scheduler {
  now = 0
  /** The process whose task is running. */
  current
  /** Latest first. */
  #tasks = []
  #immediates = []

  constructor(random) {
    this.random = random
    active = this
  }

  after(delay, process, run) {
    const task = { at: this.now + delay, process, run }
    let place = this.#tasks.length
    while (place > 0 && this.#tasks[place - 1].at <= task.at) place--
    this.#tasks.splice(place, 0, task)
    return task
  }

  sleep(ms) {
    return new Promise((resolve) => this.after(ms, undefined, resolve))
  }

  immediately(run) {
    this.#immediates.push({ at: this.now, process: this.current, run })
  }

  /** Resolves once `isOver` says so. Node runs all promise reactions between two immediates, so each task gets one. */
  run(isOver) {
    return new Promise((resolve) => {
      let left = 0
      const step = () => {
        if (left < 0) return
        if (this.#immediates.length === 0 && isOver()) return resolve((left = -1))
        if (--left === 0) refill()
        this.#runNext()
      }
      const refill = () => {
        for (; left < TASKS_PER_TURN; left++) realImmediate(step)
      }
      refill()
    })
  }

  #runNext() {
    // Belay's modules are shared by all processes, so one keeps the processor until it has run its immediates.
    const [immediate] = this.#immediates
    const next = this.#tasks.at(-1)
    const mayOvertake = next?.at === this.now && next.process === immediate?.process
    const isImmediate = immediate && !(mayOvertake && this.random.chance(0.3))
    const task = isImmediate ? this.#immediates.shift() : this.#tasks.pop()
    if (!task?.run || (!isImmediate && task.process?.isDead)) return
    if (!isImmediate && task.process?.frozen) return void task.process.frozen.push(task)
    this.now = task.at
    this.current = task.process
    task.run()
  }
}

class Timer {
  constructor(callback, ms, repeats) {
    const { current } = active
    const arm = () => (this.task = active.after(Math.max(Math.ceil(ms) || 1, 1), current, fire))
    const fire = () => {
      if (repeats) arm()
      callback()
    }
    arm()
  }

  ref() {
    return this
  }

  unref() {
    return this
  }
}

globalThis.setTimeout = (callback, ms) => new Timer(callback, ms, false)
globalThis.setInterval = (callback, ms) => new Timer(callback, ms, true)
globalThis.clearTimeout = globalThis.clearInterval = (timer) => void (timer && (timer.task.run = undefined))
globalThis.setImmediate = (callback) => active.immediately(callback)
timers.setTimeout = (ms, value, { signal } = {}) =>
  new Promise((resolve, reject) => {
    signal?.throwIfAborted()
    const abort = () => reject(signal.reason)
    signal?.addEventListener('abort', abort)
    setTimeout(() => {
      signal?.removeEventListener('abort', abort)
      resolve(value)
    }, ms)
  })

Date.now = () => EPOCH + (active?.now ?? 0) + (active?.current?.skew ?? 0)
performance.now = () => active?.now ?? 0
Math.random = () => active?.random.fraction() ?? 0
// Belay draws in bulk, and comes back when it has run out.
crypto.randomBytes = (length) => active.random.bytes(Math.min(length, 256))
crypto.randomUUID = () => active.random.bytes(16).toString('hex')

// The real one slows every promise. This one lasts until the first await, and simulated
// steps call their turn before that.
hooks.AsyncLocalStorage = class {
  #store
  getStore() {
    return this.#store
  }

  disable() {}

  run(store, callback, ...args) {
    const outer = this.#store
    this.#store = store
    try {
      return callback(...args)
    } finally {
      this.#store = outer
    }
  }
}

// The thread pool would finish its work whenever it likes.
for (const name of Object.keys(fs.promises).filter((name) => fs[`${name}Sync`]))
  fs.promises[name] = async (...args) => fs[`${name}Sync`](...args)
for (const name of ['brotliCompress', 'brotliDecompress'])
  Object.defineProperty(zlib, name, { value: callbackify(async (...args) => zlib[`${name}Sync`](...args)) })
fs.promises.open = async () => ({ sync: async () => {}, close: async () => {} })

// A process can die between any two writes. Its code cannot be stopped there, but from then on it changes nothing.
for (const name of [...DISK_WRITES, 'open']) {
  fs[`${name}Sync`] = (...args) => {
    const process = isOwnCall ? undefined : active?.current
    // What one schedule left outside its folder would change the course of the next.
    if (process && typeof args[0] === 'string' && name !== 'symlink' && !args[0].startsWith(process.world.dir))
      process.world.fail(new Error(`${name} of ${args[0]}, which is outside the schedule's folder`))
    if (name !== 'open') process?.mayStumble('disk')
    if (process?.isDead) throw Object.assign(new Error('This process is dead.'), { code: 'EIO' })
    return realFs[`${name}Sync`](...args)
  }
}
syncBuiltinESMExports()
