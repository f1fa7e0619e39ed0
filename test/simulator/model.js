// What one session must be, worked out from its programs and from what its steps were seen to do.
// It is given each append as it lands, and shares no code with Belay's fold.
import { ok, deepStrictEqual as same } from 'node:assert'
import { actionsIn, gistOf } from './programs.js'
import { applyTree, editTree } from './trees.js'

const MAX_CRASHES = 5
/** How long the appends at the two ends of a wait may take, if nothing goes wrong. */
const LATENCY = 25

const hasCrashLoop = ({ calls }) =>
  [...calls.values()].some(({ action, cutOffs }) => cutOffs >= MAX_CRASHES && action.role !== 'await')

export class Model {
  seq = 0
  /** The process that may append. */
  writer
  phase
  root
  /** The ref and capture that the journal says the files are, or are about to be. */
  captured
  /** By seq: the files and memory that a fork gets, and those that a rewind gets. */
  moments = []
  /** By the name of their program: turns that were submitted, with `ending` once they have one. */
  turns = new Map()
  queue = []
  open
  /** The seq that somebody has asked to rewind to. */
  rewindTo
  /** What has been offered to questions, and whose turns somebody has asked to interrupt. */
  offers = new Set()
  interrupts = new Set()
  /** By `askId`, how each question was answered. */
  answers = new Map()
  /** By id, how the model of each child begins. */
  children = new Map()
  #told = new Set()
  /** The runs that were cut off. Their commands go on until they are killed. */
  #cutOff = []
  #attempts = new Map()
  #isRestoring = false
  #hasLooked = true
  #boundary
  #now
  #treeOf

  /**
   * `files` is undefined in a session without any. A fork names its `parent` and the seq `at`, and a child
   * the `call` that waits for it. With `keepsFiles`, what a step had done when it was cut off stays.
   */
  constructor(id, { files, parent, at, call, keepsFiles }) {
    const start = parent?.moments[at] ?? { files, memory: [] }
    Object.assign(this, { id, parent, keepsFiles, files: start.files, memory: start.memory })
    if (!call) return
    call.child = this
    // A child is interrupted when its parent's turn ends without it.
    this.interrupts = { has: () => call.turn.isInterrupted || hasCrashLoop(call.turn) }
  }

  append(process, events, now, treeOf) {
    this.#now = now
    this.#treeOf = treeOf
    const types = events.map(({ type }) => type)
    // A supervisor stops a silent owner's session without resuming it, if it has no work.
    const isFence = events.length === 1 && events[0].files === 'busy' && !this.open && this.queue.length === 0
    const isTaken = isFence || types[0] === 'session.claimed'
    if (isTaken && this.phase !== 'stopped') this.writer.wasReplaced = true
    if (isTaken || types.includes('session.created')) this.writer = process
    ok(this.writer === process, `${process.name} appended to ${this.id}, whose owner is ${this.writer?.name}`)
    // A fork's first append repeats what its parent had recorded.
    this.isCarried = this.parent !== undefined && this.seq === 0

    for (const event of events) {
      same(event.seq, ++this.seq)
      this.incarnation ??= event.incarnation
      this.root = event.workspace?.root ?? this.root
      this[event.type]?.(event)
      const moment = { files: this.files && treeOf(this.captured), memory: this.memory }
      if (!this.open) this.#boundary = moment
      this.moments[event.seq] = { ...moment, boundary: this.#boundary }
    }
    for (const { cause, seq } of events) if (cause === 'step') this.moments[seq] = this.moments[seq + 1]
    // Where files stay as found, the journal catches up with them before the session is live.
    const mayLag = this.keepsFiles && !this.#hasLooked
    if (this.files && !mayLag) same(treeOf(this.captured), this.files, `the files of ${this.id} at seq ${this.seq}`)
  }

  /** A step's function is running. Returns where it writes down what it does. */
  began(process, key, number, sees) {
    const attempt = this.#attempts.get(`${key} ${number}`)
    ok(attempt?.process === process, `${key} ran in ${process.name} before its attempt ${number} was durable`)
    ok(!attempt.run, `attempt ${number} of ${key} ran twice`)
    if (sees && process === this.writer) same(sees, attempt.files, `the files that attempt ${number} of ${key} sees`)
    return (attempt.run = { edits: [], leaders: attempt.leaders })
  }

  'workspace.checkpointed'({ ref, capture, cause }) {
    if (cause === 'shutdown') this.#keepEdits([...(this.open?.calls.values() ?? [])].map(({ attempt }) => attempt))
    if (cause === 'restore') this.#isRestoring = false
    if (!this.#isRestoring) this.captured = { ref, capture }
  }

  'workspace.restoring'({ ref, capture, cause }) {
    this.captured = { ref, capture }
    this.#isRestoring = true
    if (cause === 'rewind') this.#rewind()
  }

  'memory.changed'({ memory: { keep, add } }) {
    if (!this.files && !this.isCarried) this.#rewind()
    const before = this.memoryBeforeRewind ?? []
    same([...before.slice(0, keep), ...add], this.memory, 'the memory after a fork or a rewind')
  }

  #rewind() {
    ok(!this.open, 'a rewind came in the middle of a turn')
    ok(this.rewindTo, 'a rewind came that nobody asked for')
    this.memoryBeforeRewind = this.memory
    Object.assign(this, this.moments[this.rewindTo].boundary)
  }

  'session.claimed'() {
    this.#hasLooked = false
    for (const call of this.open?.calls.values() ?? []) {
      call.waitingSince = undefined
      if (call.attempt) this.#cutOff.push(call.attempt)
      if (call.attempt) Object.assign(call, { attempt: undefined, isCutOff: true, cutOffs: call.cutOffs + 1 })
    }
  }

  'session.entered'({ state }) {
    this.phase = state
    if (state !== 'live') return
    this.#hasLooked = true
    this.#keepEdits(this.#cutOff.splice(0))
  }

  #keepEdits(attempts) {
    if (!this.keepsFiles) return
    for (const attempt of attempts) this.files = (attempt?.run?.edits.splice(0) ?? []).reduce(editTree, this.files)
  }

  'turn.submitted'({ turnId, input: program }) {
    ok(!this.turns.has(program.name), `${program.name} was submitted twice`)
    const turn = { turnId, program, calls: new Map(), spawns: [], heard: [], emits: 0 }
    this.turns.set(program.name, turn)
    this.queue.push(turn)
  }

  'turn.started'({ turnId, version }) {
    ok(!this.open && this.queue[0]?.turnId === turnId, `turn ${turnId} started out of order`)
    ok(
      this.isCarried ? version <= this.writer.version : version === this.writer.version,
      'a turn has the wrong version',
    )
    this.open = Object.assign(this.queue.shift(), { version })
  }

  'turn.emitted'({ stepId }) {
    if (stepId === undefined) this.open.emits++
  }

  'turn.told'({ value }) {
    ok(!this.#told.has(value), `${value} was told twice`)
    this.#told.add(value)
  }

  'turn.paused'({ paused }) {
    this.open.isPaused = paused
  }

  'turn.interrupted'({ turnId }) {
    ok(this.interrupts.has(turnId), `nobody asked to interrupt turn ${turnId}`)
    this.open.isInterrupted = true
  }

  /** An earlier version may end a turn that is interrupted, and do nothing else in it. */
  #checkVersion() {
    ok(this.writer.version >= this.open.version, `${this.writer.name} ran a turn that a later version began`)
  }

  #call({ turnId, stepId, name, type }) {
    const { open } = this
    ok(open?.turnId === turnId, `${type} came outside its turn`)
    // An answer that waited in the mailbox ahead of the interrupt is journaled first, and runs no code.
    if (type === 'step.started' || (!open.isInterrupted && type !== 'ask.answered')) this.#checkVersion()
    if (!open.calls.has(stepId)) {
      const action = this.#actionOf(name)
      ok(!name || ![...open.calls.values()].some((call) => call.action === action), `${name} was called twice`)
      open.calls.set(stepId, { turn: open, action, attempts: 0, failures: 0, cutOffs: 0 })
    }
    const call = open.calls.get(stepId)
    ok(!call.hasEnded, `${type} came after call ${stepId} of ${open.program.name} had its outcome`)
    return call
  }

  /** Belay's own steps for a child have a `role`. They belong to the latest spawn, since a program's come one by one. */
  #actionOf(name) {
    const { open } = this
    const actions = actionsIn(open.program, open.version)
    const role = /^(spawn|await|apply) /.exec(name)?.[1]
    if (!role) return actions.find((action) => action.name === name) ?? {}
    if (role === 'spawn') open.spawns.push({ ...actions.filter(({ type }) => type === 'spawn')[open.spawns.length] })
    const spawn = open.spawns.at(-1)
    ok(spawn.program, `${open.program.name} spawned a child too many`)
    return (spawn[role] ??= { role, spawn, files: role === 'await' ? 'none' : 'any', isUnawaited: role !== 'await' })
  }

  /** Checks the outcome of one of those steps. */
  #endOwnStep({ action: { role, spawn }, attempt, child }, { value, error, keeps, capture }) {
    const kept = keeps && this.#treeOf({ ref: keeps, capture })
    if (role === 'spawn') spawn.seed = kept
    if (role === 'await') spawn.result = kept
    if (this.isCarried || (error && (this.open.isInterrupted || this.#hasCrashLoop))) return
    if (role === 'await') {
      const { ending } = child.turns.get(spawn.program.name) ?? {}
      same(error ? gistOf({ error: error.cause ?? error }) : value.output, ending, `the result of ${child.id}`)
      if (kept) same(applyTree({}, kept, ''), applyTree({}, child.files, ''), `the last files of ${child.id}`)
      return
    }
    ok(!error, `the ${role} of ${spawn.name} failed: ${error?.message}`)
    if (role === 'spawn') same(kept, attempt.files, `the seed of ${spawn.name}`)
    else this.files = applyTree(this.files, spawn.result, `${spawn.program.name}-`)
  }

  #end(call, event) {
    const gist = gistOf(call.action.role === 'await' ? { ...event, value: event.value?.output } : event)
    Object.assign(call, { hasEnded: true, gist })
    if (!call.action.isUnawaited) this.open.heard.push(gist)
    if (gist === 'interrupted') ok(this.open.isInterrupted, 'a call was interrupted, and its turn was not')
    if (this.isCarried) same(gist, this.parent.turns.get(this.open.program.name).calls.get(event.stepId).gist)
  }

  'step.started'(event) {
    const call = this.#call(event)
    if (this.isCarried) return
    if (call.action.role === 'await') {
      same(event.input.id, (call.childId ??= event.input.id), 'the child that is waited for')
      this.children.set(call.childId, { files: call.action.spawn.seed, call })
    }
    same(event.attempt, ++call.attempts, `the attempt of ${event.name}`)
    ok(!call.attempt, `${event.name} was started while it was running`)
    ok(!(call.action.once && call.isCutOff), `the once step ${event.name} was started again`)
    const touchesFiles = ({ attempt, action }) => attempt && action.files !== 'none'
    ok(call.action.files === 'none' || ![...this.open.calls.values()].some(touchesFiles), 'two steps have the files')
    Object.assign(call, { isCutOff: false, attempt: { process: this.writer, files: this.files, leaders: [] } })
    this.#attempts.set(
      `${this.id}.${this.incarnation.toString(36)}.${event.turnId}.${event.stepId} ${event.attempt}`,
      call.attempt,
    )
  }

  'step.spawned'(event) {
    this.#call(event).attempt.leaders.push(event.leader.pid)
  }

  'step.completed'(event) {
    this['step.failed'](event)
  }

  'step.failed'(event) {
    const call = this.#call(event)
    const { action, attempt } = call
    const gist = gistOf(event)
    const isFinal = event.retryAt === undefined
    if (isFinal) this.#end(call, event)
    if (action.role) this.#endOwnStep(call, event)
    call.attempt = undefined
    if (this.isCarried || action.role) return
    this.files = (attempt?.run?.edits ?? []).reduce(editTree, this.files)

    const excuses = {
      interrupted: this.open.isInterrupted,
      cancelled: action.isUnawaited || this.#hasCrashLoop,
      crash_loop: this.#hasCrashLoop,
      step_timeout: action.timeout !== undefined,
      step_outcome_unknown: action.once && call.isCutOff,
    }
    ok(excuses[gist] || gist === attempt?.run?.gist, `${event.name} ended with "${gist}", which is not what happened`)
    if (!event.error || (excuses[gist] && gist !== 'step_timeout')) return
    const mayRetry = ++call.failures <= action.retry && !(action.once && gist === 'step_timeout')
    const mayBeCancelled = excuses.interrupted || excuses.cancelled
    ok(isFinal ? !mayRetry || mayBeCancelled : mayRetry, `${event.name} was not retried as often as it asked`)
  }

  get #hasCrashLoop() {
    return hasCrashLoop(this.open)
  }

  #beginWait(call, { at, until }) {
    Object.assign(call, { until, ms: until - at, waitingSince: this.isCarried ? undefined : this.#now })
  }

  /** A deadline may come early only by a clock that has jumped forward, and late only in another owner. */
  #checkDeadline({ until, ms, waitingSince }, { at }, what) {
    if (this.isCarried) return
    ok(at + this.writer.setBack >= until, `${what} early`)
    if (waitingSince === undefined || !this.writer.isCalmSince(waitingSince)) return
    ok(this.#now <= waitingSince + ms + LATENCY, `${what} late`)
  }

  'sleep.started'(event) {
    const call = this.#call(event)
    ok(call.until === undefined, 'a sleep started twice')
    this.#beginWait(call, event)
  }

  'sleep.ended'(event) {
    const call = this.#call(event)
    if (!event.error) this.#checkDeadline(call, event, 'a sleep ended')
    this.#end(call, event)
  }

  'ask.opened'(event) {
    const call = this.#call(event)
    ok(!call.askId, `${event.name} was asked twice`)
    call.askId = event.askId
    this.#beginWait(call, event)
  }

  'ask.answered'(event) {
    const call = this.#call(event)
    const isOffered = this.offers.has(event.value) || this.parent?.offers.has(event.value)
    ok(isOffered && event.value.includes(`${call.action.name} `), `${call.action.name} got the answer ${event.value}`)
    this.answers.set(event.askId, event)
    this.#end(call, event)
  }

  'ask.closed'(event) {
    const call = this.#call(event)
    if (event.error.kind === 'ask_timeout') this.#checkDeadline(call, event, 'a question timed out')
    this.#end(call, event)
  }

  'turn.completed'(event) {
    this['turn.failed'](event)
  }

  'turn.failed'({ turnId, output, error, memory: change }) {
    const turn = [this.open, ...this.queue].find((turn) => turn?.turnId === turnId)
    ok(turn, `turn ${turnId} ended twice`)
    turn.ending = error ? gistOf({ error }) : output
    if (turn !== this.open) {
      ok(turn.ending === 'interrupted' && this.interrupts.has(turnId), `turn ${turnId} ended before it began`)
      return this.queue.splice(this.queue.indexOf(turn), 1)
    }

    if (!turn.isInterrupted) this.#checkVersion()
    const { program, calls, heard } = turn
    const memories = [this.memory]
    for (const { type, name } of program.actions) {
      if (type === 'remember' || type === 'forget') memories.push(type === 'forget' ? [] : [...memories.at(-1), name])
    }
    const memory = change ? [...this.memory.slice(0, change.keep), ...change.add] : this.memory
    ok(
      [...calls.values()].every(({ hasEnded }) => hasEnded),
      `${program.name} left a call without an outcome`,
    )
    if (turn.isInterrupted || (turn.ending === 'crash_loop' && this.#hasCrashLoop)) {
      if (turn.isInterrupted) same(turn.ending, 'interrupted')
      ok(
        memories.some((one) => `${one}` === `${memory}`),
        `${program.name} never had the memory ${memory}`,
      )
    } else {
      const actions = actionsIn(program, turn.version)
      const expected = { memory: this.memory, heard }
      same(turn.ending, program.throws ? JSON.stringify(expected) : expected, `the output of ${program.name}`)
      same(memory, memories.at(-1), `the memory after ${program.name}`)
      same(
        heard.length,
        actions.filter(({ type, isUnawaited }) => ['step', 'sleep', 'ask', 'spawn'].includes(type) && !isUnawaited)
          .length,
      )
      same(
        turn.emits,
        actions.reduce((sum, { times = 0 }) => sum + times, 0),
        `the emits of ${program.name}`,
      )
    }
    this.memory = memory
    this.open = undefined
  }
}
