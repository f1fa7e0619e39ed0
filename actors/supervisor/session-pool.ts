import { type Countdown, countdownOf } from '../../async/waiting.js'
import { Reconciler } from '../../coordination/reconciler.js'
import { hasEarlierSupervisor } from '../../coordination/workers.js'
import { messageOf, SessionError } from '../../errors.js'
import { isAtRest, type SessionState } from '../../events/state.js'
import { DEFAULT_GRACE } from '../../machines/session.js'
import type { RestartPolicy } from '../../machines/supervisor.js'
import { FolderCache, strategyOf, warnOfLeftover } from '../../placement/index.js'
import type { RigOptions, SessionHooks } from '../rig.js'
import { opener } from '../rig.js'
import type { Controller } from '../session/controller.js'
import { readMailboxOf } from '../session/inbox.js'
import { evictFolder } from '../stopped-sessions.js'
import { adopt, recordParked } from './requests.js'
import { SupervisedSession, type SupervisedState } from './supervised-session.js'

export interface SessionFault {
  readonly id: string
  readonly error: unknown
  /** False if the session is going to be restarted. */
  readonly parked: boolean
}

export interface PoolSettings {
  readonly policy: RestartPolicy
  readonly maxLive: number
  readonly maxStarting: number
  readonly maxWaiting: number
  readonly maxFolders: number
  readonly onFault: (fault: SessionFault) => void
}

export const supervisorStopped = () =>
  new SessionError('session_closed', 'The supervisor has stopped. Spawn the session on another.')

/** Decides which sessions run, within the limits. What happens to each is up to its own statechart. */
export class SessionPool {
  readonly policy: RestartPolicy
  readonly reconciler: Reconciler
  /** Only where the folders are Belay's own. */
  readonly folders: FolderCache | undefined
  /** Each in the order of arrival, so the first idle session is the one that has been idle longest. */
  readonly sessions = Object.fromEntries(
    ['waiting', 'opening', 'busy', 'idle', 'closing', 'backingOff', 'parking'].map((state) => [
      state,
      new Set<SupervisedSession>(),
    ]),
  ) as Record<Exclude<SupervisedState, 'parked' | 'gone'>, Set<SupervisedSession>>
  /** With the faults of each, and the time until it is tried again. */
  readonly parked = new Map<string, { faults: number; left: Countdown }>()
  private readonly byId = new Map<string, SupervisedSession>()
  private isAdmitting = false
  private handingOver: { grace: number; left: Countdown; mustFinishTurns: Promise<boolean> | false } | undefined

  constructor(
    private readonly rig: RigOptions,
    private readonly settings: PoolSettings,
  ) {
    this.policy = settings.policy
    const evict = (root: string) => evictFolder(rig.store, root).catch(warnOfLeftover(rig.store, root))
    if (rig.workspace && strategyOf(rig.workspace).isOwn)
      this.folders = new FolderCache(settings.maxFolders, evict, () => this.admit())
    this.reconciler = new Reconciler(rig.store, rig.loop, {
      hasRoom: () => this.hasRoom,
      found: (id) => this.isHandled(id, false) || this.add(id),
      isHandled: (id, isMail) => this.isHandled(id, isMail),
      isExclusive: (workspace) => strategyOf(workspace).isExclusive,
      isParked: (id, state) => this.isParked(id, state),
    })
  }

  get isStopping(): boolean {
    return this.handingOver !== undefined
  }

  private get places() {
    const { opening, busy, idle, closing } = this.sessions
    return this.settings.maxLive - opening.size - busy.size - idle.size - closing.size
  }

  private get hasRoom() {
    const { waiting, idle, closing } = this.sessions
    return waiting.size < this.settings.maxWaiting + this.places + idle.size + closing.size
  }

  private isHandled(id: string, isMail: boolean): boolean {
    if (isMail) this.parked.delete(id)
    const supervised = this.byId.get(id)
    if (supervised) supervised.hasNews = true
    if (supervised && isMail) supervised.hasUnreadMail = true
    return supervised !== undefined
  }

  /** A session stays parked until its time is up, or its journal shows that someone has got further with it. */
  private isParked(id: string, state: SessionState | undefined): boolean {
    if ((this.parked.get(id)?.left() ?? 0) <= 0) return false
    if (!state?.error || !isAtRest(state)) this.parked.delete(id)
    return this.parked.has(id)
  }

  add(id: string | undefined, options?: readonly unknown[]): SupervisedSession {
    const supervised = new SupervisedSession(this, id, options, this.parked.get(id ?? '')?.faults ?? 0)
    this.parked.delete(id ?? '')
    supervised.start()
    return supervised
  }

  /** Told whenever a session has moved to another state. */
  moved(supervised: SupervisedSession): void {
    const { id, state, root, error } = supervised
    for (const [other, sessions] of Object.entries(this.sessions)) if (other !== state) sessions.delete(supervised)
    if (state === 'backingOff' || state === 'parked') this.report({ id: id ?? '', error, parked: state === 'parked' })
    if (state === 'parked' || state === 'gone') this.release(supervised)
    else {
      this.sessions[state].add(supervised)
      if (id) this.byId.set(id, supervised)
      if (root) this.folders?.take(root)
    }
    this.admit()
  }

  private report(fault: SessionFault) {
    try {
      this.settings.onFault(fault)
    } catch (error) {
      this.rig.store.warn('callback_threw', `onFault threw: ${messageOf(error)}`, { cause: error, sessionId: fault.id })
    }
  }

  private release(supervised: SupervisedSession) {
    const { id, state, root, error, hasNews } = supervised
    if (this.isStopping) supervised.opened.reject(supervisorStopped())
    if (!id) return
    if (this.byId.get(id) === supervised) this.byId.delete(id)
    if (root) this.folders?.keep(root)
    // Mail, which may be an interrupt or a new input, is a reason to try a parked session again at once.
    if (state === 'parked' && !supervised.hasUnreadMail) {
      const left = countdownOf(supervised.retryIn ?? Infinity)
      this.parked.set(id, { faults: supervised.faults, left })
      if (supervised.retryIn !== undefined) this.reconciler.look(id, left)
    } else if (error) this.reconciler.lookSoon(id)
    else if (hasNews) this.reconciler.look(id)
  }

  private admit() {
    if (this.isAdmitting || this.isStopping) return
    this.isAdmitting = true
    const { waiting, opening, idle, closing } = this.sessions
    // Folders must go as fast as they come, so those that are due to go take the places of starts, all but one.
    const maxStarting = Math.max(this.settings.maxStarting - (this.folders?.excess ?? 0), 1)
    for (const supervised of waiting) {
      if (this.places <= 0 || opening.size >= maxStarting) break
      supervised.send('admit')
    }
    for (const supervised of idle) {
      if (waiting.size <= this.places + closing.size) break
      supervised.send('putAway')
    }
    this.isAdmitting = false
    this.reconciler.reviewMore()
  }

  open({ id, options = [] }: SupervisedSession, hooks: SessionHooks) {
    return id ? adopt(this.rig, id, hooks) : opener.start(this.rig, options, hooks)
  }

  /** Resolves to whether the journal now says so. */
  async park(id: string, error: unknown): Promise<boolean> {
    try {
      return await recordParked(this.rig, id, error)
    } catch (cause) {
      const message = `Session ${id} is parked, but that could not be recorded, so its callers keep waiting`
      this.rig.store.warn('session_parked', `${message}: ${messageOf(cause)}`, { cause, sessionId: id })
      return false
    }
  }

  /** No step starts in the second half of the grace, so that one which started in the first has time to finish. */
  async shutDown(session: Controller): Promise<void> {
    if (!this.handingOver) return session.shutdown()
    const { grace, left, mustFinishTurns } = this.handingOver
    if (await mustFinishTurns) await session.finishTurn(left() - grace / 2)
    await session.shutdown({ grace: Math.max(left(), 0) })
  }

  /** The session, if it is live here. */
  live(id: string) {
    const supervised = this.byId.get(id)
    return supervised?.state === 'busy' || supervised?.state === 'idle' ? supervised.session : undefined
  }

  /** Throws if there is no room for one more session to wait for a place. */
  checkRoom(id?: string): void {
    if (this.hasRoom || this.isStopping || (id && this.byId.has(id))) return
    const { maxLive, maxWaiting } = this.settings
    throw new SessionError(
      'overloaded',
      `${maxLive} sessions are busy and ${maxWaiting} are waiting. Try again later, or add a worker.`,
    )
  }

  /** A message has been posted to a session. Resolves once it has been read, if the session is live here. */
  posted(id: string) {
    if (!this.isHandled(id, true)) this.reconciler.look(id)
    return this.readMailbox(id)
  }

  readMailbox(id: string) {
    return readMailboxOf(this.rig, id)
  }

  async handOver(grace = DEFAULT_GRACE): Promise<void> {
    const { store, loop } = this.rig
    // In a rollback, the workers that stay cannot take over the turns that this one began.
    const mustFinishTurns =
      grace > 0 && loop.version !== undefined && hasEarlierSupervisor(store, loop).catch(() => false)
    this.handingOver = { grace, left: countdownOf(grace), mustFinishTurns }
    const sessions = Object.values(this.sessions).flatMap((some) => [...some])
    for (const supervised of sessions) supervised.send('putAway')
    await Promise.all([this.reconciler.stop(), this.folders?.stop(), ...sessions.map(({ done }) => done.promise)])
  }
}
