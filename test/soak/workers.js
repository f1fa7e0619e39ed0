import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { scratch } from '../support/files.js'

/** One machine's worker, with a folder and a cache of its own that outlast its processes. */
export class Worker {
  /** The name of its latest process, as journals have it. */
  name
  /** The version of the loop that it starts with. */
  version = 1
  #dir = scratch()
  #env = { ...process.env, BELAY_CACHE: scratch() }
  #calls = new Map()
  #lastCall = 0
  #child
  #exited
  #isEnding = false

  constructor(host, settings, history) {
    Object.assign(this, { host, settings, history })
  }

  async start() {
    const settings = JSON.stringify({ ...this.settings, dir: this.#dir })
    const [program, ...args] = [...this.host.via, process.execPath, join(import.meta.dirname, 'worker.js'), settings]
    const stdio = ['ignore', 'inherit', 'inherit', 'ipc']
    const env = { ...this.#env, SOAK_VERSION: this.version }
    const child = (this.#child = spawn(program, args, { stdio, env, detached: true }))
    this.#isEnding = false
    this.#exited = once(child, 'exit').then(([code, signal]) => {
      if (!this.#isEnding) this.history.errors.push(`A worker ended by itself, with ${signal ?? code}.`)
      for (const settle of this.#calls.values()) settle({})
      this.#calls.clear()
    })
    child.on('message', ({ fault, warning, error, call, ...reply }) => {
      if (error) this.history.errors.push(`A worker's own handle failed: ${error}`)
      if (warning) this.history.warnings.push(warning)
      if (fault) this.history.restarts.push(fault)
      this.#calls.get(call)?.(reply)
      this.#calls.delete(call)
    })
    const ready = new Promise((resolve) => child.on('message', ({ name }) => name && resolve(name)))
    this.name = await Promise.race([ready, this.#exited])
  }

  get isUp() {
    return this.name !== undefined && !this.#isEnding
  }

  /** Resolves to `{ turnId }` if the input was acknowledged, and otherwise to `{}`. */
  submit(id, input, key) {
    const call = ++this.#lastCall
    return new Promise((settle) => {
      this.#calls.set(call, settle)
      this.#child.send({ call, id, input, key }, (error) => error && settle({}))
    })
  }

  /** It goes to the whole group, because a worker may run under a program that gives it namespaces. */
  signal(name) {
    if (this.#child.exitCode === null && this.#child.signalCode === null) process.kill(-this.#child.pid, name)
  }

  async end(signal) {
    this.#isEnding = true
    this.signal(signal)
    await this.#exited
    this.name = undefined
  }
}
