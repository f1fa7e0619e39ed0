import { memoryAdapter, openStore, readEvents } from 'belay'
import { Process } from './processes.js'
import { randomOf } from './random.js'
import { Scheduler } from './scheduler.js'
import { treeInStore } from './trees.js'

const FAULTS = {
  write: { crash: 5, freeze: 2, failed: 2, unacknowledged: 3, late: 1, delayed: 2, outage: 1 },
  read: { crash: 2, freeze: 1, failed: 3, delayed: 2, outage: 1 },
  step: { crash: 3, freeze: 2 },
  disk: { crash: 1 },
}
/** How likely a fault is at each kind of point, compared with a write to the store. */
const ODDS = { write: 1, read: 0.3, step: 3, disk: 0.5 }

/** One store, the processes that use it, and the models that watch what they write. */
export class World {
  adapter = memoryAdapter()
  processes = []
  /** By session id. */
  models = new Map()
  /** The schedule ends when all of these have resolved. */
  stories = []
  trace = []
  /** How often each thing worth counting has happened. */
  counts = {}
  /** The first check that failed. */
  failure
  #faultsLeft
  #faultRate
  #observer
  #trees = new Map()
  #hasLostPacks = false

  constructor(seed, dir) {
    const random = randomOf(seed)
    Object.assign(this, { random, dir, scheduler: new Scheduler(random) })
    this.placement = { own: 'per-session', person: 'exclusive' }[random.weighted({ own: 6, person: 1, none: 3 })]
    this.hasSupervisors = random.chance(0.2)
    // How often a read is answered without leaving the tick, as an embedded store does.
    this.nearness = random.pick([0, 0.7, 1])
    this.#faultRate = random.pick([0.02, 0.05, 0.12])
    this.#faultsLeft = random.between(1, 7)
  }

  note(line) {
    this.trace.push(`${this.scheduler.now} ${line}`)
  }

  count(what) {
    this.counts[what] = (this.counts[what] ?? 0) + 1
  }

  pause(most = 25) {
    return this.scheduler.sleep(this.random.between(1, most))
  }

  fail(error) {
    this.failure ??= error
  }

  /** Runs a check from inside code that would catch what it throws. */
  watch(check) {
    try {
      return check()
    } catch (error) {
      this.fail(error)
      throw error
    }
  }

  /** Faults run out, so that every schedule must come to an end. */
  drawFault(where) {
    if (this.#faultsLeft === 0 || !this.random.chance(this.#faultRate * ODDS[where])) return undefined
    this.#faultsLeft--
    const fault = this.random.weighted(FAULTS[where])
    this.count(fault)
    return fault
  }

  /** A process that is running now, which may be a new one. */
  async anyProcess() {
    const running = this.processes.filter((process) => process.isRunning && process.store)
    if (running.length > 1 || (running.length === 1 && this.random.chance(0.8))) return this.random.pick(running)
    // A person's folder is on one machine.
    const host = this.placement === 'exclusive' || this.random.chance(0.8) ? 'near' : 'far'
    const process = new Process(this, this.processes.length, host)
    this.processes.push(process)
    await process.run(() => process.open())
    return process
  }

  /** Called as each write lands, before anything else can happen. */
  async wrote(process, call, [name, batch], result) {
    if (call.endsWith('.remove') && name.startsWith('packs/')) this.#hasLostPacks = true
    if (call !== 'logs.append' || !result) return
    try {
      await this.checkRefs()
      const model = this.models.get(name)
      const events = []
      for await (const event of readEvents(this.#observer, name, { after: batch.first - 1 })) events.push(event)
      for (const { seq, type, name = '', cause = '', state = '', error } of events) {
        if (type !== 'turn.emitted')
          this.note(`  ${model.id}@${seq} ${type} ${name}${cause}${state} ${error?.message ?? ''}`)
        this.count(cause ? `${type} ${cause}` : type)
      }
      if (model.isBeingRemoved) return
      for (const { ref } of events) if (ref) await this.#readRef(model, ref)
      model.append(process, events, (ref) => this.#trees.get(ref).tree)
      model.onAppend?.()
    } catch (error) {
      this.fail(error)
    }
  }

  /** Reads every ref of every journal again, if gc has removed anything since they were read. */
  async checkRefs() {
    if (this.#observer && !this.#hasLostPacks) return
    // A new handle has nothing cached.
    this.#observer = await openStore({ ...this.adapter, close: async () => {} })
    this.#hasLostPacks = false
    const known = this.#trees
    this.#trees = new Map()
    for (const [ref, { models }] of known)
      for (const model of models) if (!model.isBeingRemoved) await this.#readRef(model, ref)
  }

  async #readRef(model, ref) {
    if (!this.#trees.has(ref)) {
      const tree = await treeInStore(this.#observer, ref).catch((cause) => {
        throw new Error(`The journal of ${model.id} names a snapshot that cannot be read: ${cause.message}`)
      })
      this.#trees.set(ref, { tree, models: new Set() })
    }
    this.#trees.get(ref).models.add(model)
  }
}
