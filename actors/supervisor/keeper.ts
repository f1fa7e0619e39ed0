import { messageOf, SessionError } from '../../errors.js'
import { isAtRest, type SessionState } from '../../events/state.js'
import type { WardPolicy } from '../../machines/supervisor.js'
import { FolderCache, strategyOf } from '../../placement/index.js'
import type { RigOptions, SessionHooks } from '../parts.js'
import { opener } from '../rig.js'
import { readMailOf } from '../session/inbox.js'
import { evictFolder } from '../tending.js'
import type { Locals } from './handle.js'
import { adopt, recordParked } from './requests.js'
import { Scout } from './scout.js'
import { Ward, type Warden, type WardState } from './ward.js'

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
  grace: number | undefined
  isStopping = false
  /** Each in the order of arrival, so the first idle ward is the one that has been idle longest. */
  readonly wards = Object.fromEntries(
    ['waiting', 'opening', 'busy', 'idle', 'closing', 'backingOff', 'parking'].map((state) => [state, new Set<Ward>()]),
  ) as Record<Exclude<WardState, 'parked' | 'gone'>, Set<Ward>>
  readonly parked = new Set<string>()
  private readonly byId = new Map<string, Ward>()
  private isAdmitting = false

  constructor(
    private readonly rig: RigOptions,
    private readonly settings: KeeperSettings,
  ) {
    this.policy = settings.policy
    if (rig.workspace && strategyOf(rig.workspace).isOwn)
      this.folders = new FolderCache(settings.maxFolders, (root) => evictFolder(rig.store, root))
    this.scout = new Scout(rig.store, rig.loop, {
      hasRoom: () => this.hasRoom,
      found: (id) => this.isHandled(id, false) || this.add(id),
      isHandled: (id, isMail) => this.isHandled(id, isMail),
      isParked: (id, state) => this.isParked(id, state),
      failed: (error) =>
        process.emitWarning(`The supervisor can no longer find work: ${messageOf(error)}`, 'BelayWarning'),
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

  /** A session stays parked only until its journal shows that someone has got further with it. */
  private isParked(id: string, state: SessionState | undefined): boolean {
    if (!state?.error || !isAtRest(state)) this.parked.delete(id)
    return this.parked.has(id)
  }

  add(id: string | undefined, options?: readonly unknown[]): Ward {
    const ward = new Ward(this, id, options)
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
      process.emitWarning(`onFault threw: ${messageOf(error)}`, 'BelayWarning')
    }
  }

  private release(ward: Ward) {
    const { id, state, root, error, hasNews } = ward
    if (this.isStopping) ward.opened.reject(supervisorStopped())
    if (!id) return
    if (this.byId.get(id) === ward) this.byId.delete(id)
    if (root) this.folders?.keep(root)
    // Only mail, which may be an interrupt or a new input, is a reason to try a parked session again.
    if (state === 'parked' && !ward.hasUnreadMail) this.parked.add(id)
    else if (error) this.scout.lookSoon(id)
    else if (hasNews) this.scout.look(id)
  }

  private admit() {
    if (this.isAdmitting || this.isStopping) return
    this.isAdmitting = true
    const { waiting, opening, idle, closing } = this.wards
    for (const ward of waiting) {
      if (this.places <= 0 || opening.size >= this.settings.maxStarting) break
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

  park(id: string, error: unknown) {
    return recordParked(this.rig, id, error)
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

  async handOver(grace: number | undefined): Promise<void> {
    this.grace = grace
    this.isStopping = true
    const wards = Object.values(this.wards).flatMap((some) => [...some])
    for (const ward of wards) ward.send('putAway')
    await Promise.all([this.scout.stop(), this.folders?.stop(), ...wards.map(({ done }) => done.promise)])
  }
}
