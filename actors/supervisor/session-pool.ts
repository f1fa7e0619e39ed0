import { type Countdown, countdownOf } from '../../async/waiting.js'
import { hasEarlierSupervisor } from '../../coordination/workers.js'
import { messageOf, SessionError } from '../../errors.js'
import { isAtRest, type SessionState } from '../../events/state.js'
import type { WardPolicy } from '../../machines/supervisor.js'
import { FolderCache, strategyOf, warnOfLeftover } from '../../placement/index.js'
import type { RigOptions, SessionHooks } from '../parts.js'
import { opener } from '../rig.js'
import type { Controller } from '../session/controller.js'
import { readMailOf } from '../session/inbox.js'
import { DEFAULT_GRACE } from '../session/lifecycle.js'
import { evictFolder } from '../stopped-sessions.js'
import type { Locals } from './handle.js'
import { Scout } from './reconciler.js'
import { adopt, recordParked } from './requests.js'
import { Ward, type Warden, type WardState } from './supervised-session.js'

export interface SessionFault {
  readonly id: string
  readonly error: unknown
  /** False if the session is going to be restarted. */
  readonly parked: boolean
}

export interface KeeperSettings {
  readonly policy: WardPolicy
  readonly maxLive: number
  readonly maxStarting: number
  readonly maxWaiting: number
  readonly maxFolders: number
  readonly onFault: (fault: SessionFault) => void
}

export const supervisorStopped = () =>
  new SessionError('session_closed', 'The supervisor has stopped. Spawn the session on another.')

/** Gives sessions their places, within the limits. Each one's own story is its ward's. */
export class Keeper implements Warden, Locals {
  readonly policy: WardPolicy
  readonly scout: Scout
  /** Only where the folders are Belay's own. */
  readonly folders: FolderCache | undefined
  isStopping = false
  /** Each in the order of arrival, so the first idle ward is the one that has been idle longest. */
  readonly wards = Object.fromEntries(
    ['waiting', 'opening', 'busy', 'idle', 'closing', 'backingOff', 'parking'].map((state) => [state, new Set<Ward>()]),
  ) as Record<Exclude<WardState, 'parked' | 'gone'>, Set<Ward>>
  /** With the faults of each, and the time until it is tried again. */
  readonly parked = new Map<string, { faults: number; left: Countdown }>()
  private readonly byId = new Map<string, Ward>()
  private isAdmitting = false
  private grace = 0
  private graceLeft: Countdown | undefined
  private mustFinishTurns: Promise<boolean> | undefined

  constructor(
    private readonly rig: RigOptions,
    private readonly settings: KeeperSettings,
  ) {
    this.policy = settings.policy
    const evict = (root: string) => evictFolder(rig.store, root).catch(warnOfLeftover(rig.store, root))
    if (rig.workspace && strategyOf(rig.workspace).isOwn)
      this.folders = new FolderCache(settings.maxFolders, evict, () => this.admit())
    this.scout = new Scout(rig.store, rig.loop, {
      hasRoom: () => this.hasRoom,
      found: (id) => this.isHandled(id, false) || this.add(id),
      isHandled: (id, isMail) => this.isHandled(id, isMail),
      isParked: (id, state) => this.isParked(id, state),
    })
  }

  private get places() {
    const { opening, busy, idle, closing } = this.wards
    return this.settings.maxLive - opening.size - busy.size - idle.size - closing.size
  }

  private get hasRoom() {
    const { waiting, idle, closing } = this.wards
    return waiting.size < this.settings.maxWaiting + this.places + idle.size + closing.size
  }

  private isHandled(id: string, isMail: boolean): boolean {
    if (isMail) this.parked.delete(id)
    const ward = this.byId.get(id)
    if (ward) ward.hasNews = true
    if (ward && isMail) ward.hasUnreadMail = true
    return ward !== undefined
  }

  /** A session stays parked until its time is up, or its journal shows that someone has got further with it. */
  private isParked(id: string, state: SessionState | undefined): boolean {
    if ((this.parked.get(id)?.left() ?? 0) <= 0) return false
    if (!state?.error || !isAtRest(state)) this.parked.delete(id)
    return this.parked.has(id)
  }

  add(id: string | undefined, options?: readonly unknown[]): Ward {
    const ward = new Ward(this, id, options, this.parked.get(id ?? '')?.faults ?? 0)
    this.parked.delete(id ?? '')
    ward.start()
    return ward
  }

  moved(ward: Ward): void {
    const { id, state, root, error } = ward
    for (const [other, wards] of Object.entries(this.wards)) if (other !== state) wards.delete(ward)
    if (state === 'backingOff' || state === 'parked') this.report({ id: id ?? '', error, parked: state === 'parked' })
    if (state === 'parked' || state === 'gone') this.release(ward)
    else {
      this.wards[state].add(ward)
      if (id) this.byId.set(id, ward)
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

  private release(ward: Ward) {
    const { id, state, root, error, hasNews } = ward
    if (this.isStopping) ward.opened.reject(supervisorStopped())
    if (!id) return
    if (this.byId.get(id) === ward) this.byId.delete(id)
    if (root) this.folders?.keep(root)
    // Mail, which may be an interrupt or a new input, is a reason to try a parked session again at once.
    if (state === 'parked' && !ward.hasUnreadMail) {
      const left = countdownOf(ward.retryIn ?? Infinity)
      this.parked.set(id, { faults: ward.faults, left })
      if (ward.retryIn !== undefined) this.scout.look(id, left)
    } else if (error) this.scout.lookSoon(id)
    else if (hasNews) this.scout.look(id)
  }

  private admit() {
    if (this.isAdmitting || this.isStopping) return
    this.isAdmitting = true
    const { waiting, opening, idle, closing } = this.wards
    // Folders must go as fast as they come, so those that are due to go take the places of starts, all but one.
    const maxStarting = Math.max(this.settings.maxStarting - (this.folders?.excess ?? 0), 1)
    for (const ward of waiting) {
      if (this.places <= 0 || opening.size >= maxStarting) break
      ward.send('admit')
    }
    for (const ward of idle) {
      if (waiting.size <= this.places + closing.size) break
      ward.send('putAway')
    }
    this.isAdmitting = false
    this.scout.reviewMore()
  }

  open({ id, options = [] }: Ward, hooks: SessionHooks) {
    return id ? adopt(this.rig, id, hooks) : opener.start(this.rig, options, hooks)
  }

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
    const { graceLeft } = this
    if (graceLeft && (await this.mustFinishTurns)) await session.finishTurn(graceLeft() - this.grace / 2)
    await session.shutdown({ grace: graceLeft && Math.max(graceLeft(), 0) })
  }

  live(id: string) {
    const ward = this.byId.get(id)
    return ward?.state === 'busy' || ward?.state === 'idle' ? ward.session : undefined
  }

  checkRoom(id?: string): void {
    if (this.hasRoom || this.isStopping || (id && this.byId.has(id))) return
    const { maxLive, maxWaiting } = this.settings
    throw new SessionError(
      'overloaded',
      `${maxLive} sessions are busy and ${maxWaiting} are waiting. Try again later, or add a worker.`,
    )
  }

  posted(id: string) {
    if (!this.isHandled(id, true)) this.scout.look(id)
    return this.readMail(id)
  }

  readMail(id: string) {
    return readMailOf(this.rig, id)
  }

  async handOver(grace = DEFAULT_GRACE): Promise<void> {
    const { store, loop } = this.rig
    this.grace = grace
    this.graceLeft = countdownOf(grace)
    // In a rollback, the workers that stay cannot take over the turns that this one began.
    if (grace > 0 && loop.version !== undefined)
      this.mustFinishTurns = hasEarlierSupervisor(store, loop).catch(() => false)
    this.isStopping = true
    const wards = Object.values(this.wards).flatMap((some) => [...some])
    for (const ward of wards) ward.send('putAway')
    await Promise.all([this.scout.stop(), this.folders?.stop(), ...wards.map(({ done }) => done.promise)])
  }
}
