import { join } from 'node:path'
import { connect, createRig, createSupervisor, withSessionId } from 'belay'
import { attempt, excuse } from './attempts.js'
import { loopFor } from './loop.js'
import { Model } from './model.js'

const RIVALS_UNTIL = 2000

function rigOf(world, process, id) {
  const { placement } = world
  const dir = join(world.dir, placement === 'exclusive' ? id : process.identity.host)
  return createRig({ store: process.store, loop: loopFor(world, process), workspace: placement && { placement, dir } })
}

/** The earlier of two versions must refuse some sessions. No caller may hear of that. */
const refusalsIn = ({ world, version }) => (world.has.versions && version === 1 ? ['rig_mismatch'] : [])

function checkEnding(world, process, id, error) {
  if (!process.isDead && !world.models.get(id).isBeingRemoved) excuse(process, id, error, refusalsIn(process))
}

function supervise(world, process) {
  const { random } = world
  const options = {
    idleAfter: random.pick([0, 10, 200]),
    maxLive: random.pick([1, 10]),
    maxFolders: random.pick([0, 10, 10]),
    onFault: ({ id, error }) => checkEnding(world, process, id, error),
  }
  process.supervising = attempt(
    world,
    'createSupervisor',
    async () => (process.supervisor = await createSupervisor(rigOf(world, process), options)),
    { process },
  ).then((done) => done || (process.supervising = undefined))
}

/** Who has one session: it starts it, finds it a new owner whenever it needs one, and hands out ways to reach it. */
export class Custody {
  /** The session objects that have not closed, with their processes. At most one is not stale. */
  #owners = new Map()
  /** The resumes under way, by process. */
  #claims = new Map()
  #keeping
  #isWanted = true

  /** With `isSupervised`, only supervisors resume the session. */
  constructor(world, isSupervised) {
    Object.assign(this, { world, isSupervised })
  }

  /** Tries a new id each time. Resolves to the session's model, or to nothing if what it forks has gone. */
  async start(name, origin, options) {
    const { world } = this
    const allowed = origin.parent && ['seed_not_found', 'snapshot_not_found']
    for (let count = 1; !origin.parent?.isBeingRemoved; count++, await world.pause()) {
      const id = (this.id = `${name}-${count}`)
      const model = new Model(id, { ...origin, keepsFiles: world.placement === 'exclusive' })
      world.models.set(id, model)
      const start = async (process) =>
        this.#adopt(process, await rigOf(world, process, id).newSession(withSessionId(id), ...options))
      const done = await attempt(world, `start ${id}`, start, { allowed })
      // A start that died past its commit point can be resumed, unless its last append is still on its way.
      if (!done && !(model.writer?.isDead && !model.writer.appending && model.phase !== 'failed')) continue
      this.#keeping = this.#keep()
      return model
    }
    return undefined
  }

  #adopt(process, session) {
    this.#owners.set(session, process)
    void session.closed.then(({ error }) => {
      this.#owners.delete(session)
      if (error) checkEnding(this.world, process, session.id, error)
    })
    if (session.view.get().context.turn?.paused) session.proceed().catch(() => {})
  }

  /** Now and then two processes try at once, or one tries while the owner is well. */
  async #keep() {
    const { world, id } = this
    for (; this.#isWanted; await world.pause(60)) {
      const holders = this.isSupervised
        ? world.processes.filter(({ supervising }) => supervising)
        : [...this.#owners.values(), ...this.#claims.keys()]
      const needed = world.models.get(id).open?.version ?? 1
      const canRun = ({ isRunning, version }) => isRunning && version >= needed
      // Rivals stop coming, or they would make up for a holder that has stalled.
      const hasRival = world.scheduler.now < RIVALS_UNTIL && world.random.chance(0.02)
      if (holders.some(canRun) && !hasRival) continue
      const process = await world.anyProcess(world.random.pick([1, needed]))
      if (this.isSupervised && !process.supervising) supervise(world, process)
      if (this.isSupervised || this.#claims.has(process)) continue
      const resume = async () => this.#adopt(process, await rigOf(world, process, id).resumeSession(id))
      const claim = attempt(world, `resume ${id}`, resume, { process, allowed: refusalsIn(process) })
      this.#claims.set(
        process,
        claim.then(() => this.#claims.delete(process)),
      )
    }
  }

  #anyOwner() {
    return this.world.random.pick([...this.#owners].filter(([, { isDead }]) => !isDead)) ?? []
  }

  /** Tries something on an owner's session object, a supervisor's handle, or a handle that works by mail. */
  withHandle(what, work, allowed) {
    const [session, process] = this.world.random.chance(0.6) ? this.#anyOwner() : []
    const handleIn = ({ supervisor, store }) => session ?? supervisor?.get(this.id) ?? connect(store, this.id)
    return attempt(this.world, what, (chosen) => work(handleIn(chosen)), { process, allowed })
  }

  /** Tries something on an owner's session object, if there is one. */
  withOwner(what, work, allowed) {
    const [session, process] = this.#anyOwner()
    return session && attempt(this.world, what, () => work(session), { process, allowed })
  }

  async shutDown() {
    const { world } = this
    const options = { grace: world.random.pick([0, 5, 1000]), discard: world.random.chance(0.3) }
    if (await this.withOwner('shutdown', (session) => session.shutdown(options))) return
    const process = world.processes.find(({ supervisor, isDead }) => supervisor && !isDead)
    const { supervisor } = process ?? {}
    if (!supervisor) return
    process.supervisor = process.supervising = undefined
    await attempt(world, 'stop the supervisor', () => supervisor.stop({ grace: options.grace }), { process })
  }

  /** Leaves the session without an owner, for good. */
  async release() {
    this.#isWanted = false
    await this.#keeping
    await Promise.all(this.#claims.values())
    for (const [session, process] of this.#owners)
      await attempt(this.world, 'shutdown', () => session.shutdown(), { process })
  }
}
