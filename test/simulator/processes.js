import { join } from 'node:path'
import { openStore, StoreError } from 'belay'

const LEASE = 500
const PATIENCE = 2000
const WRITES = ['append', 'put', 'remove']
const CALLS = {
  logs: ['append', 'last', 'find', 'remove'],
  records: ['get', 'put', 'remove'],
  blobs: ['get', 'put', 'remove'],
}
const READERS = { logs: ['read', 'list'], records: ['list'], blobs: ['list'] }
const FOLLOWERS = { logs: ['follow', 'followAll'], records: ['watch'], blobs: [] }

/** A simulated process: its own handle on the store, through a network that fails. */
export class Process {
  isDead = false
  /** Whether a session was ever taken from it. */
  wasReplaced = false
  /** While it is frozen, the tasks that have come due. */
  frozen
  /** Its appends that have been sent and have not landed. */
  appending = 0
  /** How far its wall clock is ahead, and by how much it has ever been set back. */
  skew = 0
  setBack = 0
  #troubledUntil = -1
  #downUntil = 0
  #deathWatchers = new Set()

  constructor(world, pid, host, version) {
    Object.assign(this, { world, version })
    this.name = `${host}${pid}${world.has.versions ? `v${version}` : ''}`
    this.identity = { host, space: host, pid, started: '' }
  }

  get isRunning() {
    return !this.isDead && !this.frozen
  }

  /** Whether no fault can have held it up since then. */
  isCalmSince(time) {
    return this.#troubledUntil < time
  }

  async open() {
    const { world, identity } = this
    const isProvablyDead = ({ space, pid }) => space === identity.space && world.processes[pid].isDead
    const folders = { data: join(world.dir, `data of ${identity.host}`) }
    const adapter = { ...world.adapter, folders, close: async () => {} }
    for (const port of Object.keys(CALLS)) {
      const real = world.adapter[port]
      const own = (adapter[port] = { ...real })
      for (const call of CALLS[port]) own[call] = (...args) => this.#call(port, call, args, () => real[call](...args))
      for (const call of READERS[port]) own[call] = (...args) => this.#read(port, call, args)
      for (const call of FOLLOWERS[port]) own[call] = (...args) => this.#follow(real[call](...args))
    }
    const { put } = adapter.records
    adapter.records.put = (name, bytes, expected) => put(name, world.mayDamage(name, bytes), expected)
    const processes = { self: identity, isProvablyDead }
    const onWarning = (warning) => {
      world.note(`${this.name} warns: ${warning.message}`)
      if (warning.kind === 'unhandled_error' && !this.isDead) world.fail(warning)
    }
    this.store = await openStore(adapter, { lease: LEASE, patience: PATIENCE, processes, onWarning })
  }

  /** Runs `work` in this process. Resolves to `{ value }` or `{ error }`, or to `{}` if the process dies first. */
  run(work) {
    return new Promise((resolve) => {
      if (this.isDead) return resolve({})
      const finish = (result) => {
        this.#deathWatchers.delete(finish)
        resolve(result)
      }
      this.#deathWatchers.add(finish)
      this.world.scheduler.after(0, this, () => {
        Promise.resolve(this)
          .then(work)
          .then(
            (value) => finish({ value }),
            (error) => finish({ error }),
          )
      })
    })
  }

  crash() {
    this.isDead = true
    this.world.kernel.bury(this)
    for (const finish of this.#deathWatchers) finish({})
  }

  freeze(ms) {
    const { scheduler } = this.world
    this.frozen = []
    scheduler.after(ms, undefined, () => {
      this.world.note(`${this.name} thaws`)
      for (const task of this.frozen) scheduler.after(0, this, () => task.run?.())
      this.frozen = undefined
    })
  }

  /** A point at which something may go wrong. Returns the fault, if it is one that the caller must act out. */
  mayStumble(where) {
    const { random, scheduler } = this.world
    if (!this.isRunning || !this.store) return undefined
    this.#stepClock(this.world.drawClockStep(where))
    const fault = this.world.drawFault(where)
    if (!fault) return undefined
    this.#troubledUntil = scheduler.now + PATIENCE * 3
    this.world.note(`${this.name}: ${fault} at ${where}`)
    if (fault === 'crash') this.crash()
    if (fault === 'freeze')
      this.freeze(random.pick([LEASE / 2, LEASE * 1.2, LEASE * 1.4, LEASE * 3]) + random.between(0, 30))
    if (fault === 'outage') this.#downUntil = scheduler.now + random.pick([20, LEASE * 1.3, PATIENCE * 1.5])
    return fault
  }

  #stepClock(ms) {
    if (!ms) return
    this.world.note(`${this.name}: its clock steps by ${ms}`)
    this.skew += ms
    this.setBack -= Math.min(ms, 0)
  }

  #call(port, call, args, perform) {
    const { world } = this
    const { random, scheduler } = world
    if (this.isDead) return new Promise(() => {})
    const isWrite = WRITES.includes(call)
    const subject = port === 'logs' ? args[0] : args[0].split('/')[0]
    // Heartbeats are most of the traffic, and would draw most of the faults. Outages and freezes still stop them.
    const fault = subject === 'owners' ? undefined : this.mayStumble(isWrite ? 'write' : 'read')
    const isDown = fault === 'failed' || scheduler.now < this.#downUntil
    if (subject !== 'owners') world.note(`${this.name} ${port}.${call} ${subject}${isDown ? ' (down)' : ''}`)
    if (!isWrite && !fault && !isDown && (subject === 'owners' || random.chance(world.nearness))) return perform()

    return new Promise((resolve, reject) => {
      const usual = () => random.between(0, 2)
      const long = () => random.pick([10, 50, LEASE * 1.3]) + random.between(0, 30)
      const fail = () =>
        scheduler.after(usual(), this, () => reject(new StoreError('store_unavailable', 'The store did not answer.')))
      if (isDown || fault === 'late') fail()
      if (isDown || (fault === 'crash' && random.chance(0.4))) return
      const isSlow = fault === 'delayed' || fault === 'late' || (fault === 'crash' && random.chance(0.2))
      if (call === 'append') this.appending++
      scheduler.after(isSlow ? long() : usual(), undefined, async () => {
        const result = await perform()
        if (isWrite) await world.wrote(this, `${port}.${call}`, args, result)
        if (call === 'append') this.appending--
        if (fault === 'unacknowledged') fail()
        else if (fault !== 'late') scheduler.after(usual(), this, () => resolve(result))
      })
    })
  }

  async *#read(port, call, args) {
    const items = this.world.adapter[port][call](...args)[Symbol.asyncIterator]()
    const next = () => items.next()
    for (let isNewPage = true; ; isNewPage = this.world.random.chance(0.05)) {
      const { done, value } = await (isNewPage ? this.#call(port, call, args.length ? args : [''], next) : next())
      if (done) return
      yield value
    }
  }

  /** A follower is woken in the task of whoever wrote, and must come back to its own process. */
  async *#follow(items) {
    const { random, scheduler } = this.world
    const arrive = () =>
      new Promise((resolve) =>
        scheduler.after(Math.max(this.#downUntil - scheduler.now, 0) + random.between(0, 2), this, resolve),
      )
    for await (const item of items) {
      await arrive()
      yield item
    }
    await arrive()
  }
}
