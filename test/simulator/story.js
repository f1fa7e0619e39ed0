// What the users of one session do, and what they may expect in return.
import { ok, deepStrictEqual as same } from 'node:assert'
import { join } from 'node:path'
import * as belay from 'belay'
import { attempt, insist } from './attempts.js'
import { Custody } from './custody.js'
import { actionsIn, gistOf, randomProgram } from './programs.js'
import { disk } from './scheduler.js'
import { editFolder, editTree, randomEdit } from './trees.js'

export async function collect(world) {
  if (await attempt(world, 'gc', ({ store }) => belay.gc(store))) world.count('gc')
}

/** Starts a session, from a seed or from nothing, and tells its story. */
export async function tellFresh(world, name) {
  const { random, placement } = world
  const edits = placement ? random.some(0, 3, () => randomEdit(random)) : []
  // Only a name of its own keeps a seed from being another story's too, which would remove it.
  if (edits.length > 0) edits.push({ type: 'write', path: name, time: 1, text: '' })
  const dir = join(world.dir, `seed of ${name}`)
  if (edits.length > 0) disk.mkdirSync(dir)
  for (const edit of edits) editFolder(dir, edit)
  const seed = edits.length > 0 && (await insist(world, 'snapshot', ({ store }) => belay.snapshot(store, dir)))

  const custody = new Custody(world, placement !== 'exclusive' && world.has.supervisors)
  const origin = { files: placement && edits.reduce(editTree, {}) }
  const model = await custody.start(name, origin, seed ? [belay.withSeedSnapshot(seed)] : [])
  const story = new Story(world, name, custody, model)
  // From here on only the journal keeps the seed from gc.
  if (seed) story.errand(0.5, () => attempt(world, 'removeSnapshot', ({ store }) => belay.removeSnapshot(store, seed)))
  if (custody.isSupervised) story.errand(0.8, () => custody.shutDown())
  await story.tell(random.pick([1, 2, 3]))
}

async function tellFork(world, name, parent) {
  const at = world.random.between(1, parent.seq)
  // A supervisor would leave it paused.
  const custody = new Custody(world, false)
  const model = await custody.start(name, { parent, at }, [belay.withForkOf(parent.id, { at })])
  if (!model) return
  world.count(model.open ? 'fork inside a turn' : 'fork')
  await new Story(world, name, custody, model).tell(1)
}

class Story {
  #errands = new Set()
  #questions = new Set()
  /** The last seq that the subscriber has had, if there is one. */
  #heard

  constructor(world, name, custody, model) {
    Object.assign(this, { world, name, custody, model, random: world.random })
  }

  /** May run something beside the rest. The story does not end before it has. */
  errand(chance, work) {
    if (this.random.chance(chance)) this.#errands.add(work())
  }

  async tell(mostTurns) {
    const { world, random, custody, model, name } = this
    const soon = (work) => () => world.pause(200).then(work)
    model.onAppend = () => this.#answerQuestions()
    this.#answerQuestions()
    if (random.chance(0.3)) this.#subscribe()
    this.errand(
      0.3,
      soon(() => custody.shutDown()),
    )
    this.errand(
      model.parent ? 0 : 0.15,
      soon(() => void world.stories.push(tellFork(world, `${name}f`, model))),
    )
    for (let number = 1, turns = random.between(1, mostTurns); number <= turns; number++) {
      const sending = this.#send(randomProgram(world, `${name}.${number}`))
      this.#errands.add(sending)
      if (random.chance(0.7)) await sending
      if (random.chance(0.15)) await this.#rewind()
    }
    // A set's iterator also gives what is added meanwhile.
    for (const errand of this.#errands) await errand
    await this.#finish()
    if (random.chance(0.15)) await this.#remove()
  }

  /** Sends one input. The schedule cannot end unless an input that was acknowledged has had its turn. */
  async #send(program) {
    const { world, random, model, custody } = this
    const { name } = program
    const key = random.chance(0.8) ? name : undefined
    let isAcknowledged = false
    const send = async (handle) => {
      const { turnId, result } = await handle.submit(program, { key })
      if (!isAcknowledged) this.#meddle(turnId, program)
      isAcknowledged = true
      const ending = await result.catch((error) => {
        if (!(error instanceof belay.TurnError)) throw error
        return gistOf({ error: error.cause ?? error })
      })
      world.watch(() => same(ending, model.turns.get(name)?.ending, `what the sender of ${name} got`))
    }
    // Without a key it cannot be sent again. With one, even an input that has had its output can.
    for (let isDone = false; !isDone; await world.pause()) {
      const done = await custody.withHandle(`send ${name}`, send)
      isDone = !key || (done ? random.chance(0.9) : isAcknowledged && random.chance(0.3))
    }
    while (isAcknowledged && !model.turns.get(name)?.ending) await world.pause()
  }

  #meddle(turnId, program) {
    const { world, random, model, custody } = this
    this.errand(0.1, async () => {
      await world.pause(60)
      model.interrupts.add(turnId)
      await custody.withHandle(`interrupt ${program.name}`, (handle) => handle.interrupt(turnId))
    })
    for (const { name } of actionsIn(program).filter(({ type }) => type === 'ask')) {
      const value = `${name} was told`
      const tell = (handle) => handle.tell(name, value, { key: name })
      model.offers.add(value)
      this.errand(0.3, async () => {
        do await custody.withHandle(`tell ${name}`, tell, ['turn_not_open'])
        while (random.chance(0.4))
      })
    }
  }

  #answerQuestions() {
    for (const call of this.model.open?.calls.values() ?? []) {
      if (!call.askId || call.hasEnded || this.#questions.has(call)) continue
      this.#questions.add(call)
      this.errand(1, () => this.#answer(call, 'one'))
      this.errand(0.3, () => this.#answer(call, 'another'))
    }
  }

  async #answer(call, who) {
    const { world, model, custody } = this
    const value = `${call.action.name} was answered by ${who}`
    const answer = (handle) => handle.answer(call.askId, value)
    let isAccepted = false
    model.offers.add(value)
    for (await world.pause(); !call.hasEnded; await world.pause())
      isAccepted ||= await custody.withHandle(`answer ${call.action.name}`, answer, ['ask_not_open'])
    const recorded = model.answers.get(call.askId)
    if (isAccepted && recorded?.by) same(recorded.value, value, 'an answer was accepted, and another won')
  }

  #subscribe() {
    const { world, model } = this
    this.#heard = 0
    const follow = async ({ store }) => {
      for await (const { seq } of belay.subscribe(store, model.id, { after: this.#heard })) {
        if (model.isBeingRemoved) return
        world.watch(() => ok(seq === ++this.#heard && seq <= model.seq, `a subscriber got ${seq} out of turn`))
      }
    }
    void insist(world, 'subscribe', (process) => model.isBeingRemoved || follow(process))
  }

  async #rewind() {
    const { world, random, model, custody } = this
    const seq = (model.rewindTo ??= random.between(1, model.seq))
    const allowed = ['turn_open']
    if (random.chance(0.7) && (await custody.withOwner(`rewind to ${seq}`, (session) => session.rewind(seq), allowed)))
      return
    await custody.shutDown()
    await attempt(world, `rewindSession to ${seq}`, ({ store }) => belay.rewindSession(store, model.id, seq), {
      allowed,
    })
  }

  async #finish() {
    const { world, model, custody } = this
    // A checkpoint shows the model any way in which the folder differs from the journal.
    const look = async (session) => {
      await session.idle()
      if (world.placement) await session.checkpointWorkspace()
    }
    while (model.open || model.queue.length > 0) await world.pause()
    await custody.withOwner('checkpoint', look)
    await custody.release()
    while (this.#heard < model.seq) await world.pause()
    const { seq, memory } = await insist(world, 'loadState', ({ store }) => belay.loadState(store, model.id))
    same(memory, model.moments[seq].memory, 'the memory at the end')
  }

  async #remove() {
    const { world, model } = this
    // A sender that died may have had a second copy of its input on the way, which lands after the last owner has left.
    const forceIfMailed = (store) => (error) =>
      /not run/.test(error.message) ? belay.removeSession(store, model.id, { force: true }) : Promise.reject(error)
    const remove = ({ store }) =>
      belay
        .removeSession(store, model.id)
        .catch(forceIfMailed(store))
        .catch((error) => ok(error.kind === 'session_not_found', error))
    model.isBeingRemoved = true
    await insist(world, `remove ${model.id}`, remove)
    world.count('removeSession')
    await collect(world)
  }
}
