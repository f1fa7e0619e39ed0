import type { Cancellation } from '../../async/waiting.js'
import { isGone, judgeOwner } from '../../coordination/liveness.js'
import { needsLaterVersion } from '../../coordination/versions.js'
import { SessionError } from '../../errors.js'
import { filesOf, holderOf, isAtRest, leadersOf, type SessionState } from '../../events/state.js'
import { StateCache } from '../../journal/state-cache.js'
import { dueAt } from '../../machines/reconcile.js'
import { canMove, recover, strategyOf } from '../../placement/index.js'
import { killTrees } from '../../process/index.js'
import { hasRebootedSince } from '../../processes.js'
import type { Capture } from '../../workspace/index.js'
import { failedSession } from '../results.js'
import type { Resumption } from '../rig.js'
import type { Opening } from './lifecycle.js'
import type { SessionResources } from './resources.js'

/** What the states before `startingLoop` do for a stored session. */
export class Resuming implements Opening {
  readonly isResume = true
  readonly mayHaveMail = true
  /** The session as its last owner left it. Set by `resolveOptions`. */
  private cache!: StateCache
  private before!: SessionState
  /** Whether the folder holds none of the session's files yet. */
  private isBare = false
  private found: Capture | undefined

  constructor(
    private readonly session: SessionResources,
    private readonly id: string,
    private readonly options: Resumption,
  ) {}

  get dueAt(): number | undefined {
    return dueAt(this.before)
  }

  resolveOptions(start: Cancellation): Promise<void> {
    return this.session.rig.store.retry(() => this.loadAndCheck(start), start)
  }

  private async loadAndCheck({ signal }: Cancellation): Promise<void> {
    const { store, workspace } = this.session.rig
    const judging = { sessionId: this.id, wait: !this.options.refusesAtOnce, signal }
    for (;;) {
      this.cache = await StateCache.load(store, this.id)
      this.before = this.cache.state
      if (this.before.state === 'failed') throw failedSession(this.id, this.before.error)
      this.checkRig()
      const owner = holderOf(this.before)
      if (owner && !isGone(await judgeOwner(store, owner, judging))) {
        const { pid, host } = owner.process
        throw new SessionError(
          'session_busy',
          `Session ${this.id} is live in pid ${pid} on ${host}. Shut it down there, or send to it without resuming it.`,
        )
      }
      await this.checkVersion()
      // Watching a heartbeat takes time, in which its owner may have written more, or let go.
      if (isAtRest(this.before) || (await store.logs.last(this.id)) === this.before.seq) break
    }
    if (workspace && !this.options.force) await strategyOf(workspace).checkTakeover?.(store, this.before)
  }

  private checkRig() {
    const { loop, workspace } = this.session.rig
    const { before } = this
    const mismatch = (has: string) =>
      new SessionError('rig_mismatch', `Session ${this.id} has ${has}. Resume it with a matching rig, or fork it.`)
    if (before.loop !== loop.name) throw mismatch(`the loop "${before.loop}"`)
    if (canMove(before.workspace, workspace)) return
    throw mismatch(before.workspace ? `the ${before.workspace.placement} placement` : 'no workspace')
  }

  private async checkVersion() {
    const { store, loop } = this.session.rig
    if (this.options.isPassive || !(await needsLaterVersion(store, this.before, loop))) return
    throw new SessionError(
      'rig_mismatch',
      `Session ${this.id} is in a turn of version ${this.before.turn?.version}, which is later than this loop's ` +
        `${loop.version ?? 1}. Resume it with that version, or first end the turn with "belay interrupt ${this.id}".`,
    )
  }

  async allocate(start: Cancellation): Promise<void> {
    const { session } = this
    const { store, workspace: wanted } = session.rig
    const ownership = await session.open(this.cache, start)
    const recovered =
      wanted && (await store.retryEach(() => recover(session.holder, wanted, this.before, this.options.force), start))
    const workspace = recovered?.workspace
    this.isBare = !!recovered?.isBare
    const { journal } = session
    // The fence: from here on, the last owner's appends name the wrong seq.
    journal.record(
      { type: 'session.claimed', owner: ownership.owner, workspace },
      { type: 'session.entered', state: 'allocating' },
    )
    await journal.durable()
    ownership.register()
    await killTrees(leadersOf(journal.state))
    for (const { name } of journal.state.services) journal.record({ type: 'service.ended', name })
    if (workspace) session.openFiles(workspace, journal.state.formerRoots)
  }

  async materialize({ signal }: Cancellation): Promise<void> {
    const { files, journal, rig } = this.session
    const { ref, capture, restoring, filesLeft, owner } = this.before
    const wanted = filesOf(this.before)
    if (!files || !wanted) return
    const target = { type: 'workspace.restoring', ...wanted, cause: 'rollback' } as const
    const { isOwn } = files.strategy

    if (this.isBare) {
      // A person's folder is otherwise taken as found, so a crash from here on must leave word to finish the job.
      if (!isOwn) {
        journal.record(target)
        await journal.durable()
      }
      await files.folder.seed(target.ref, { capture: target.capture, signal, onProgress: rig.onProgress })
      if (journal.state.restoring) journal.record(files.checkpointOf(files.seeded(target.ref), 'restore'))
      return
    }
    // Belay's own folders are not fsynced, so after a reboot they are trusted no more than after a crash.
    const isTrusted = filesLeft === 'saved' && !(owner && hasRebootedSince(rig.store.processes, owner.process))
    const found = (this.found = await files.capture(undefined, signal))
    const stays = !restoring && (!isOwn || isTrusted || files.isJournaled(found))
    const hasTrueTimes = !isOwn || (capture !== undefined && owner?.keepsTimes)
    if (stays && hasTrueTimes) return
    // In a folder that Belay 0.1.0 left, even the files that stay need their recorded times, or else guessed ones.
    const rollback = await files.planRestore(
      stays && found.ref !== ref ? { ...target, ref: found.ref, capture: undefined } : target,
      hasTrueTimes ? found : { ...found, capture: undefined },
    )
    await rollback.commit()
    this.found = undefined
  }

  async checkpoint(): Promise<void> {
    const { files, journal } = this.session
    if (files && this.found && !files.isJournaled(this.found)) journal.record(files.checkpointOf(this.found, 'found'))
  }
}
