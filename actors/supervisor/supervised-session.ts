import { type Actor, createActor } from 'xstate'
import { deferred, ignore } from '../../async/waiting.js'
import { hasKind, isCausedBy, isOutage, SessionOptionError } from '../../errors.js'
import { parkingTime, supervisedSessionMachine } from '../../machines/supervisor.js'
import { Hosts } from '../hosts.js'
import type { Controller } from '../session/controller.js'
import type { SessionPool } from './session-pool.js'

export type SupervisedState =
  'waiting' | 'opening' | 'busy' | 'idle' | 'closing' | 'backingOff' | 'parking' | 'parked' | 'gone'

const hosts = new Hosts<SupervisedSession>()
const machine = supervisedSessionMachine.provide({
  actions: {
    open: (args) => void hosts.of(args).open(),
    shutDown: (args) => hosts.of(args).shutDown(),
    park: (args) => void hosts.of(args).park(),
  },
})

/** A session that another has, or nobody, is not ours to restart. */
const isNotOurs = (error: unknown) =>
  hasKind(error, 'session_lost', 'session_busy', 'session_not_found', 'session_failed') ||
  hasKind((error as Error).cause, 'session_exists')

function faultOf(error: unknown) {
  if (isOutage(error)) return 'outage'
  const isHopeless =
    error instanceof SessionOptionError || isCausedBy(error, 'replay_mismatch', 'rig_mismatch', 'newer_format')
  return isHopeless ? 'hopeless' : 'fault'
}

/** One session in a supervisor's care. */
export class SupervisedSession {
  session: Controller | undefined
  /** The last folder that the session had here. */
  root: string | undefined
  /** Whether its index entry or mailbox changed while it was here, so that it must be reviewed once it has gone. */
  hasNews = false
  /** Whether mail has come since it last tried to open the session. */
  hasUnreadMail = false
  /** The outcome of the first try to open the session. */
  readonly opened = deferred<Controller>()
  readonly done = deferred()
  error: unknown
  /** Once it is parked: the milliseconds after which it is worth another try, if it ever is. */
  retryIn: number | undefined
  private readonly actor: Actor<typeof machine>

  /** A new session has `options`, and no id until it has started. */
  constructor(
    private readonly pool: SessionPool,
    public id: string | undefined,
    readonly options: readonly unknown[] | undefined,
    faults: number,
  ) {
    this.actor = createActor(machine, { input: { ...pool.policy, faults } })
    hosts.set(this.actor, this)
    this.actor.subscribe(({ status }) => {
      pool.moved(this)
      if (status === 'done') this.done.resolve()
    })
  }

  get state(): SupervisedState {
    const { value } = this.actor.getSnapshot()
    return typeof value === 'string' ? value : value.watching
  }

  get faults(): number {
    return this.actor.getSnapshot().context.faults
  }

  start(): void {
    this.actor.start()
  }

  send(type: 'admit' | 'putAway'): void {
    this.actor.send({ type })
  }

  async open(): Promise<void> {
    const { actor } = this
    let hasProgressed = false
    this.hasUnreadMail = false
    try {
      const onActivity = (isIdle: boolean) => {
        if (this.state === (isIdle ? 'busy' : 'idle')) actor.send({ type: isIdle ? 'idle' : 'busy' })
      }
      const session = await this.pool.open(this, { onActivity, onProgress: () => (hasProgressed = true) })
      Object.assign(this, { session, id: session.id, root: session.root })
      actor.send({ type: 'opened' })
      this.opened.resolve(session)
      session.idle().catch(ignore)
      this.error = (await session.closed).error
    } catch (error) {
      this.error = error
      this.opened.reject(error)
    }
    const { error } = this
    this.session = undefined
    // Without an id, it is a start that failed, which its caller hears of.
    if (!error || !this.id || isNotOurs(error)) return actor.send({ type: 'ended' })
    actor.send({ type: 'failed', fault: faultOf(error), hasProgressed })
  }

  shutDown(): void {
    // What goes wrong in a shutdown is in the journal, and the next owner takes it as a crash.
    if (this.session) this.pool.shutDown(this.session).catch(ignore)
  }

  async park(): Promise<void> {
    const isJournaled = await this.pool.park(this.id as string, this.error)
    // The same code would fail again. But if the session was left to others, they may go before they get to it.
    const isFinal = isJournaled && this.actor.getSnapshot().context.isHopeless
    this.retryIn = isFinal ? undefined : parkingTime(this.pool.policy, this.faults)
    this.actor.send({ type: 'parked' })
  }
}
