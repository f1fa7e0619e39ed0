import { memoryAdapter, openStore, readEvents } from 'belay'
import { Kernel } from './kernel.js'
import { Model } from './model.js'
import { Process } from './processes.js'
import { randomOf } from './random.js'
import { Scheduler } from './scheduler.js'
import { treeInStore } from './trees.js'

const FAULTS = {
  write: { crash: 5, freeze: 2, failed: 2, unacknowledged: 3, late: 1, delayed: 2, outage: 1 },
  read: { crash: 2, freeze: 1, failed: 3, delayed: 2, outage: 1 },
  step: { crash: 3, freeze: 2 },
  command: { crash: 3, freeze: 1 },
  disk: { crash: 1 },
}
/** How likely a fault is at each kind of point, compared with a write to the store. */
const ODDS = { write: 1, read: 0.3, step: 3, command: 6, disk: 0.5 }
/** Records that only keep the books, so that all work must finish without them. */
const BOOKKEEPING = ['agenda', 'owners', 'starts', 'roots', 'versions', 'cache']
/** Timers are running while a step is, and from just before a write. */
const CLOCK_ODDS = { step: 0.4, write: 0.12, read: 0.01 }
const CLOCK_STEPS = [-3000, -3000, -30, 30, 3000]

const keyOf = ({ ref, capture }) => `${ref} ${capture}`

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
  #clockStepsLeft
  #damageLeft
  #observer
  #trees = new Map()
  #hasLostPacks = false

  constructor(seed, dir) {
    const random = randomOf(seed)
    Object.assign(this, { random, dir, scheduler: new Scheduler(random) })
    this.placement = { own: 'per-session', person: 'exclusive' }[random.weighted({ own: 6, person: 1, none: 3 })]
    this.kernel = new Kernel(this.scheduler)
    this.damaged = random.chance(0.12) ? random.pick(BOOKKEEPING) : undefined
    if (this.damaged === 'roots') this.placement = 'exclusive'
    this.has = {
      supervisors: random.chance(this.damaged === 'agenda' ? 1 : 0.2),
      commands: random.chance(0.15),
      // The model does not know how much of an `apply` that was cut off stays in a person's folder.
      children: this.placement !== 'exclusive' && random.chance(0.1),
      versions: random.chance(this.damaged === 'versions' ? 1 : 0.12),
      clockSteps: random.chance(0.12),
    }
    this.note(
      `${this.placement ?? 'no'} files, ${this.damaged ?? 'no'} records damaged, ${Object.keys(this.has)
        .filter((name) => this.has[name])
        .join(', ')}`,
    )
    this.#clockStepsLeft = this.has.clockSteps ? 6 : 0
    this.#damageLeft = this.damaged === 'owners' ? Infinity : random.between(1, 6)
    // How often a read is answered without leaving the tick, as an embedded store does.
    this.nearness = random.pick([0, 0.7, 1])
    this.#faultRate = random.pick([0.02, 0.05, 0.12])
    // Other faults are an excuse for being late.
    this.#faultsLeft = this.has.clockSteps && random.chance(0.5) ? 0 : random.between(1, 7)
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

  drawClockStep(where) {
    if (this.#clockStepsLeft === 0 || !this.random.chance(CLOCK_ODDS[where] ?? 0)) return 0
    this.#clockStepsLeft--
    const ms = this.random.pick(CLOCK_STEPS)
    this.count(ms < 0 ? 'clock set back' : 'clock set forward')
    return ms
  }

  /** What the store keeps of a record that is being written. */
  mayDamage(name, bytes) {
    if (!name.startsWith(`${this.damaged}/`) || this.#damageLeft === 0 || this.random.chance(0.4)) return bytes
    this.#damageLeft--
    this.count(`damaged ${this.damaged}`)
    const kept = this.random.pick([bytes.subarray(0, 9), '', 'null', '{}', '[7]', '{"owner":7,"wakeAt":"x"}'])
    if (this.damaged !== 'owners') this.note(`${name} is damaged`)
    return Buffer.from(kept)
  }

  /** A process that is running now, which may be a new one. Its loop has this version, or a later one. */
  async anyProcess(least = 1) {
    const running = this.processes.filter((process) => process.isRunning && process.store && process.version >= least)
    if (running.length > 1 || (running.length === 1 && this.random.chance(0.8))) return this.random.pick(running)
    // A person's folder is on one machine.
    const host = this.placement === 'exclusive' || this.random.chance(0.8) ? 'near' : 'far'
    const version = this.has.versions ? this.random.between(least, 2) : 1
    const process = new Process(this, this.processes.length, host, version)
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
        if (/^(await|apply) /.test(name)) this.count(`${type} ${name.slice(0, 5)}`)
        this.count(cause ? `${type} ${cause}` : type)
      }
      if (model.isBeingRemoved) return
      for (const { keeps, ref = keeps, capture } of events) if (ref) await this.#readRef(model, { ref, capture })
      this.#checkOrphans(process, model, events)
      model.append(process, events, this.scheduler.now, (files) => this.#trees.get(keyOf(files)).tree)
      for (const [id, origin] of model.children) if (!this.models.has(id)) this.models.set(id, new Model(id, origin))
      model.onAppend?.()
    } catch (error) {
      this.fail(error)
    }
  }

  /** No command of an earlier owner may be running in a folder that is captured, rolled back or used. */
  #checkOrphans(process, model, events) {
    if (!events.some(({ type, state }) => type.startsWith('workspace.') || state === 'live')) return
    const isOrphan = (task) => task.owner !== process && task.cwd === model.root && !task.isAtGate && task.hasFolder
    if (this.kernel.some(isOrphan)) throw new Error(`A command of an earlier owner of ${model.id} is still running.`)
  }

  /** Reads every ref and capture of every journal again, if gc has removed anything since they were read. */
  async checkRefs() {
    if (this.#observer && !this.#hasLostPacks) return
    // A new handle has nothing cached.
    this.#observer = await openStore({ ...this.adapter, close: async () => {} })
    this.#hasLostPacks = false
    const known = this.#trees
    this.#trees = new Map()
    for (const { files, models } of known.values())
      for (const model of models) if (!model.isBeingRemoved) await this.#readRef(model, files)
  }

  async #readRef(model, files) {
    const key = keyOf(files)
    if (!this.#trees.has(key)) {
      const tree = await treeInStore(this.#observer, files).catch((cause) => {
        throw new Error(`The journal of ${model.id} names a snapshot that cannot be read: ${cause.message}`)
      })
      this.#trees.set(key, { files, tree, models: new Set() })
    }
    this.#trees.get(key).models.add(model)
  }
}
