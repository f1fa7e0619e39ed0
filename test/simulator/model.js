// What one session must be, worked out from its programs and from what its steps were seen to do.
// It is given each append as it lands, and shares no code with Belay's fold.
import { ok, deepStrictEqual as same } from 'node:assert'
import { actionsIn, gistOf } from './programs.js'
import { editTree } from './trees.js'

const MAX_CRASHES = 5

export class Model {
  seq = 0
  /** The process that may append. */
  writer
  phase
  /** The ref that the journal says the files are, or are about to be. */
  ref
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
  #told = new Set()
  #attempts = new Map()
  #isRestoring = false
  #hasLooked = true
  #boundary

  /**
   * `files` is undefined in a session without any. A fork names its `parent` and the seq `at`.
   * With `keepsFiles`, what a step had done when it was cut off stays.
   */
  constructor(id, { files, parent, at, keepsFiles }) {
    const start = parent?.moments[at] ?? { files, memory: [] }
    Object.assign(this, { id, parent, keepsFiles, files: start.files, memory: start.memory })
  }

  append(process, events, treeOf) {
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
      this[event.type]?.(event)
      const now = { files: this.files && treeOf(this.ref), memory: this.memory }
      if (!this.open) this.#boundary = now
      this.moments[event.seq] = { ...now, boundary: this.#boundary }
    }
    for (const { cause, seq } of events) if (cause === 'step') this.moments[seq] = this.moments[seq + 1]
    // Where files stay as found, the journal catches up with them before the session is live.
    const mayLag = this.keepsFiles && !this.#hasLooked
    if (this.files && !mayLag) same(treeOf(this.ref), this.files, `the files of ${this.id} at seq ${this.seq}`)
  }

  /** A step's function is running. Returns where it writes down what it does. */
  began(process, key, number, sees) {
    const attempt = this.#attempts.get(`${key} ${number}`)
    ok(attempt?.process === process, `${key} ran in ${process.name} before its attempt ${number} was durable`)
    ok(!attempt.run, `attempt ${number} of ${key} ran twice`)
    if (sees && process === this.writer) same(sees, attempt.files, `the files that attempt ${number} of ${key} sees`)
    return (attempt.run = { edits: [] })
  }

  'workspace.checkpointed'({ ref, cause }) {
    if (cause === 'shutdown') this.#keepEdits()
    if (cause === 'restore') this.#isRestoring = false
    if (!this.#isRestoring) this.ref = ref
  }

  'workspace.restoring'({ ref, cause }) {
    this.ref = ref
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
    this.#keepEdits()
    for (const call of this.open?.calls.values() ?? []) {
      if (call.attempt) Object.assign(call, { attempt: undefined, isCutOff: true, cutOffs: call.cutOffs + 1 })
    }
  }

  'session.entered'({ state }) {
    this.phase = state
    if (state === 'live') this.#hasLooked = true
  }

  #keepEdits() {
    if (!this.keepsFiles) return
    for (const { attempt } of this.open?.calls.values() ?? [])
      this.files = (attempt?.run?.edits.splice(0) ?? []).reduce(editTree, this.files)
  }

  'turn.submitted'({ turnId, input: program }) {
    ok(!this.turns.has(program.name), `${program.name} was submitted twice`)
    const turn = { turnId, program, calls: new Map(), heard: [], emits: 0 }
    this.turns.set(program.name, turn)
    this.queue.push(turn)
  }

  'turn.started'({ turnId }) {
    ok(!this.open && this.queue[0]?.turnId === turnId, `turn ${turnId} started out of order`)
    this.open = this.queue.shift()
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

  #call({ turnId, stepId, name, type }) {
    const { open } = this
    ok(open?.turnId === turnId, `${type} came outside its turn`)
    if (!open.calls.has(stepId)) {
      const action = actionsIn(open.program).find((action) => action.name === name) ?? {}
      ok(!name || ![...open.calls.values()].some((call) => call.action === action), `${name} was called twice`)
      open.calls.set(stepId, { action, attempts: 0, failures: 0, cutOffs: 0 })
    }
    const call = open.calls.get(stepId)
    ok(!call.hasEnded, `${type} came after call ${stepId} of ${open.program.name} had its outcome`)
    return call
  }

  #end(call, event) {
    const gist = gistOf(event)
    Object.assign(call, { hasEnded: true, gist })
    if (!call.action.isUnawaited) this.open.heard.push(gist)
    if (gist === 'interrupted') ok(this.open.isInterrupted, 'a call was interrupted, and its turn was not')
    if (this.isCarried) same(gist, this.parent.turns.get(this.open.program.name).calls.get(event.stepId).gist)
  }

  'step.started'(event) {
    const call = this.#call(event)
    if (this.isCarried) return
    same(event.attempt, ++call.attempts, `the attempt of ${event.name}`)
    ok(!call.attempt, `${event.name} was started while it was running`)
    ok(!(call.action.once && call.isCutOff), `the once step ${event.name} was started again`)
    const touchesFiles = ({ attempt, action }) => attempt && action.files !== 'none'
    ok(call.action.files === 'none' || ![...this.open.calls.values()].some(touchesFiles), 'two steps have the files')
    Object.assign(call, { isCutOff: false, attempt: { process: this.writer, files: this.files } })
    this.#attempts.set(
      `${this.id}.${this.incarnation.toString(36)}.${event.turnId}.${event.stepId} ${event.attempt}`,
      call.attempt,
    )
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
    if (this.isCarried) return
    call.attempt = undefined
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
    return [...this.open.calls.values()].some(({ cutOffs }) => cutOffs >= MAX_CRASHES)
  }

  'sleep.started'(event) {
    const call = this.#call(event)
    ok(call.until === undefined, 'a sleep started twice')
    call.until = event.until
  }

  'sleep.ended'(event) {
    const call = this.#call(event)
    ok(event.error || event.at >= call.until, 'a sleep ended early')
    this.#end(call, event)
  }

  'ask.opened'(event) {
    const call = this.#call(event)
    ok(!call.askId, `${event.name} was asked twice`)
    Object.assign(call, { askId: event.askId, until: event.until })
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
    ok(event.error.kind !== 'ask_timeout' || event.at >= call.until, 'a question timed out early')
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
      const actions = actionsIn(program)
      const expected = { memory: this.memory, heard }
      same(turn.ending, program.throws ? JSON.stringify(expected) : expected, `the output of ${program.name}`)
      same(memory, memories.at(-1), `the memory after ${program.name}`)
      same(
        heard.length,
        actions.filter(({ type, isUnawaited }) => ['step', 'sleep', 'ask'].includes(type) && !isUnawaited).length,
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
