import { type Actor, createActor } from 'xstate'
import { type Deferred, deferred, keepAlive, Lock } from '../../async/waiting.js'
import type { OpenTurn } from '../../events/state.js'
import { outcomeOf, Timeline, type TurnRecord } from '../../events/timeline.js'
import type { SessionEvent } from '../../events/types.js'
import { copyValue } from '../../events/value.js'
import { readRuns } from '../../journal/read.js'
import { nextWorkAt } from '../../machines/reconcile.js'
import { turnMachine } from '../../machines/turn.js'
import { perStore } from '../../store-adapters/store.js'
import { Hosts } from '../hosts.js'
import type { SessionResources } from '../session/resources.js'
import { createTurn } from './api.js'
import { TurnRun } from './run.js'
import { runAs } from './stray-errors.js'

const hosts = new Hosts<Turns>()
const machine = turnMachine.provide({
  actions: {
    replayTurn: (args) => hosts.of(args).replay(),
    beginTurn: (args) => hosts.of(args).begin(),
    releaseSteps: (args) => hosts.of(args).run?.replayer.goLive(),
    finishSteps: (args) => void hosts.of(args).run?.drain(args.context.grace ?? 0),
    closeTurn: (args) => hosts.of(args).close(),
    abandonTurn: (args) => hosts.of(args).abandon(),
  },
})

/** An actor costs 4 KB to keep and time to make, so only the sessions that last had a turn keep theirs. */
const MAX_RESTING = 256
const restingIn = perStore(() => new Set<Turns>())

/** Runs a live session's turns, as the turn statechart directs. */
export class Turns {
  run: TurnRun | undefined
  /** After `stop`: when the next owner will have something to do. */
  wakeAt: number | undefined
  private actor: Actor<typeof machine> | undefined
  private earlier: TurnRecord | undefined
  private holds = 0
  private readonly interludes = new Lock()
  private isStarted = false
  private isLastTurn = false
  private stopped: Deferred | undefined

  constructor(
    private readonly session: SessionResources,
    private readonly resources: unknown,
    private readonly onActivity: () => void,
  ) {}

  get isIdle(): boolean {
    const { turn, queue } = this.session.journal.state
    return this.holds === 0 && (turn ? this.run?.isWaiting === true : queue.length === 0)
  }

  /** Reads what earlier owners recorded of the open turn. */
  async recall(): Promise<void> {
    const { rig, journal } = this.session
    const { id, turn } = journal.state
    if (!turn) return
    this.earlier = await rig.store.retry(async () => {
      const timeline = new Timeline()
      for await (const events of readRuns(rig.store, id, { after: turn.seq - 1 })) {
        for (const event of events) timeline.add(event)
      }
      return timeline.turns.get(turn.turnId)
    })
  }

  start(): void {
    this.isStarted = true
    this.changed()
  }

  beginNoMore(): void {
    this.isLastTurn = true
  }

  /** Runs `work` by itself: no turn begins meanwhile, and stopping waits for it. */
  async between<T>(work: () => Promise<T>): Promise<T> {
    this.holds++
    try {
      return await this.interludes.hold(work)
    } finally {
      this.holds--
      this.changed()
      this.onActivity()
    }
  }

  /** Without `grace`, or if called again, running steps are cut off at once. */
  stop(grace?: number): Promise<void> {
    this.stopped ??= deferred()
    if (this.actor) this.actor.send(grace === undefined ? { type: 'halt' } : { type: 'drain', grace })
    else this.abandon()
    return this.stopped.promise
  }

  recorded(event: SessionEvent): void {
    const { files } = this.session
    const outcome = outcomeOf(event)
    if (outcome) this.run?.replayer.deliver(outcome)
    if (outcome && !this.run) this.endEarlier(outcome, event)
    if (outcome && files && !event.type.startsWith('step.')) files.mayHaveDrifted = true
    if (event.type === 'turn.submitted' || event.type === 'turn.interrupted') this.changed()
    if (event.type === 'turn.paused') this.run?.advance()
  }

  /** An answer that came between reading the open turn and replaying it. */
  private endEarlier(outcome: { stepId: number; value?: unknown }, { seq }: SessionEvent) {
    const step = this.earlier?.steps.find(({ stepId }) => stepId === outcome.stepId)
    if (step) Object.assign(step, { value: outcome.value, endSeq: seq })
  }

  private changed() {
    const { rig, journal } = this.session
    if (!this.isStarted || this.stopped) return
    if (this.actor) return this.actor.send({ type: 'changed' })
    if (this.isIdle) return
    const input = { folded: () => journal.state, isHeld: () => this.holds > 0 || this.isLastTurn }
    this.actor = createActor(machine, { input, inspect: rig.inspect })
    hosts.set(this.actor, this)
    this.actor.subscribe({
      error: (error) => {
        this.session.suspend(error)
        this.abandon()
      },
    })
    this.actor.start()
  }

  begin(): void {
    const { rig, journal } = this.session
    const turnId = journal.state.queue[0]?.turnId as string
    journal.record({ type: 'turn.started', turnId, version: rig.loop.version ?? 1 })
    this.runCode()
  }

  replay(): void {
    this.runCode(this.earlier).replayer.pump()
    this.earlier = undefined
  }

  private runCode(earlier?: TurnRecord): TurnRun {
    const { session } = this
    const turn = session.journal.state.turn as OpenTurn
    const isDraining = () => this.actor?.getSnapshot().context.grace !== undefined
    const run: TurnRun = new TurnRun(session, turn, earlier, isDraining, (type) => {
      if (this.run !== run) return
      if (type === 'closed') this.forgetRun()
      // Replay catches up once. After that it only means that the turn may now be waiting.
      if (type !== 'caughtUp' || !run.replayer.isLive) this.actor?.send({ type })
      if (type === 'caughtUp' && run.isWaiting) this.onActivity()
      if (type === 'closed' && !this.stopped) this.rest()
    })
    this.run = run
    // A turn may be waiting for nothing but another process's answer.
    keepAlive(1)
    if (session.files) session.files.mayHaveDrifted = true
    const api = createTurn(run, this.resources)
    run.start(() => runAs({ session, run }, () => session.rig.loop.turn(api, copyValue(turn.input))))
    return run
  }

  private rest() {
    const resting = restingIn(this.session.rig.store)
    resting.delete(this)
    resting.add(this)
    const [oldest] = resting.size > MAX_RESTING ? resting : []
    if (!oldest) return
    resting.delete(oldest)
    if (!oldest.actor?.getSnapshot().matches('idle')) return
    oldest.actor.stop()
    oldest.actor = undefined
  }

  private forgetRun() {
    if (this.run) keepAlive(-1)
    this.run = undefined
  }

  close(): void {
    this.run?.close().catch((error: unknown) => this.session.suspend(error))
  }

  abandon(): void {
    const stopped = (this.stopped ??= deferred())
    restingIn(this.session.rig.store).delete(this)
    this.wakeAt = nextWorkAt(this.session.journal.state, this.isIdle)
    if (this.run)
      void this.run
        .abandon()
        .then(stopped.resolve)
        .then(() => this.forgetRun())
    else void this.interludes.hold(async () => stopped.resolve())
  }
}
