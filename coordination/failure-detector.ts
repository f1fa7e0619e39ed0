import type { Owner } from '../events/types.js'
import type { Store } from '../store-adapters/store.js'
import { heartbeatOf } from './heartbeat.js'
import { isGone, judgeOwner } from './liveness.js'

/** Milliseconds between looks at each owner. */
export const CHECK_INTERVAL = 200

/** Watches the owners that a supervisor has met, and tells of those that go. */
export class FailureDetector {
  private readonly owners = new Map<string, Owner>()
  private timer: NodeJS.Timeout | undefined
  private isStopped = false

  /** `onGone` is given all who went since the last look. If it rejects, it is given them again. */
  constructor(
    private readonly store: Store,
    private readonly onGone: (ownerIds: ReadonlySet<string>) => Promise<void>,
  ) {}

  /** Its timer is also what keeps the process of a supervisor alive. */
  scheduleCheck(delay = Math.min(CHECK_INTERVAL, this.store.lease / 10)): void {
    clearTimeout(this.timer)
    if (this.isStopped) return
    this.timer = setTimeout(() => {
      this.timer = undefined
      void this.checkAll().then(() => this.scheduleCheck())
    }, delay)
  }

  stop(): void {
    this.isStopped = true
    clearTimeout(this.timer)
  }

  watch(owner: Owner): void {
    if (this.owners.has(owner.id) || owner.id === heartbeatOf(this.store).owner.id) return
    this.owners.set(owner.id, owner)
    if (this.timer) this.scheduleCheck(0)
  }

  private async checkAll() {
    const gone: typeof this.owners = new Map()
    await Promise.allSettled(
      Array.from(this.owners, async ([id, owner]) => {
        if (isGone(await judgeOwner(this.store, owner))) gone.set(id, owner)
      }),
    )
    if (gone.size === 0) return
    // Forgotten first, so that one who is met again in the meantime is looked at afresh.
    for (const id of gone.keys()) this.owners.delete(id)
    await this.onGone(new Set(gone.keys())).catch(() => gone.forEach((owner, id) => this.owners.set(id, owner)))
  }
}
