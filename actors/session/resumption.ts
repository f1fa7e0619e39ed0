import { dirname } from 'node:path'
import { SessionError } from '../../errors.js'
import { dueAt, filesOf, holderOf, isAtRest, type SessionState } from '../../events/state.js'
import type { Owner, Workspace } from '../../events/types.js'
import { hasRebootedSince, isAlive, isDeadHere, isOn, observe, presenceOf } from '../../journal/presence.js'
import { dropRootClaims } from '../../journal/roots.js'
import { Summary } from '../../journal/summary.js'
import { needsLaterVersion } from '../../journal/versions.js'
import {
  type Capture,
  ensureFolder,
  excludeFolder,
  identityOf,
  isEmpty,
  isHere,
  removeIfEmpty,
} from '../../workspace/index.js'
import type { Resumption, WorkspaceOptions } from '../parts.js'
import { failedSession } from '../results.js'
import { killOrphans } from '../turn/process-groups.js'
import type { Cancellation } from '../waiting.js'
import { folderNames, folderNumber, makeFolder } from './folders.js'
import type { Opening } from './lifecycle.js'
import type { Tenure } from './tenure.js'

const busy = (id: string, why: string) => new SessionError('session_busy', `Session ${id} ${why}`)
const describe = ({ process }: Owner) => `pid ${process.pid} on ${process.host}`

/** What the states before `startingLoop` do for a stored session. */
export class Resuming implements Opening {
  readonly isResume = true
  readonly mayHaveMail = true
  /** The session as its last owner left it. Set by `resolveOptions`. */
  private summary!: Summary
  private before!: SessionState
  /** Whether the folder holds none of the session's files yet. */
  private isBare = false
  private found: Capture | undefined

  constructor(
    private readonly tenure: Tenure,
    private readonly id: string,
    private readonly options: Resumption,
  ) {}

  get dueAt(): number | undefined {
    return dueAt(this.before)
  }

  async resolveOptions({ signal }: Cancellation): Promise<void> {
    const { store } = this.tenure.rig
    const isThere = async (owner: Owner) =>
      this.options.isImpatient ? (await observe(store, owner)()) !== 'gone' : isAlive(store, owner, signal)
    for (;;) {
      this.summary = await Summary.load(store, this.id)
      this.before = this.summary.state
      if (this.before.state === 'failed') throw failedSession(this.id, this.before.error)
      this.checkRig()
      const owner = holderOf(this.before)
      if (owner && (await isOn(store, this.id, owner, isThere)))
        throw busy(this.id, `is live in ${describe(owner)}. Shut it down there, or send to it without resuming it.`)
      await this.checkVersion()
      // Watching a heartbeat takes time, in which its owner may have written more, or let go.
      const isCurrent = isAtRest(this.before) || (await store.logs.last(this.id)) === this.before.seq
      if (isCurrent) return this.checkExclusiveRoot()
    }
  }

  private checkRig() {
    const { loop, workspace } = this.tenure.rig
    const { before } = this
    const mismatch = (has: string) =>
      new SessionError('rig_mismatch', `Session ${this.id} has ${has}. Resume it with a matching rig, or fork it.`)
    if (before.loop !== loop.name) throw mismatch(`the loop "${before.loop}"`)
    // Any files can be rebuilt in a folder of Belay's own, but a person's folder cannot stand in for other files.
    if (
      before.workspace?.placement === workspace?.placement ||
      (before.workspace && workspace?.placement === 'per-session')
    )
      return
    throw mismatch(before.workspace ? `the ${before.workspace.placement} placement` : 'no workspace')
  }

  private async checkVersion() {
    const { store, loop } = this.tenure.rig
    if (this.options.isPassive || !(await needsLaterVersion(store, this.before, loop))) return
    throw new SessionError(
      'rig_mismatch',
      `Session ${this.id} is in a turn of version ${this.before.turn?.version}, which is later than this loop's ` +
        `${loop.version ?? 1}. Resume it with that version, or first end the turn with "belay interrupt ${this.id}".`,
    )
  }

  /** Whether the last owner, who is gone as far as the journal goes, is also sure to write no more files. */
  private get isOwnerQuiet(): boolean {
    const { owner, filesLeft } = this.before
    return !owner || (isAtRest(this.before) && filesLeft !== 'busy') || isDeadHere(this.tenure.rig.store, owner.process)
  }

  private checkExclusiveRoot() {
    const { store, workspace } = this.tenure.rig
    const { owner } = this.before
    if (workspace?.placement !== 'exclusive' || !owner || this.options.force || this.isOwnerQuiet) return
    // In these cases the claim on the root tells whether it is still in use.
    if (isAtRest(this.before) || owner.id === presenceOf(store).owner.id || owner.store !== store.id) return
    throw busy(
      this.id,
      `may still be changing its files in ${describe(owner)}. End that process, or if it has ended, resume with force.`,
    )
  }

  async allocate(): Promise<void> {
    const { tenure } = this
    const { store, workspace: wanted } = tenure.rig
    await tenure.open(this.summary)
    const workspace = wanted && (await this.takeFolder(wanted))
    const { journal } = tenure
    // The fence: from here on, the last owner's appends name the wrong seq.
    journal.record(
      { type: 'session.claimed', owner: presenceOf(store).owner, workspace },
      { type: 'session.entered', state: 'allocating' },
    )
    tenure.hasClaimed = true
    await journal.durable()
    tenure.enlist()
    await killOrphans(journal.state)
    if (workspace) tenure.holdFiles(workspace, journal.state.formerRoots)
  }

  private async takeFolder({ placement, dir, gitignore = false }: WorkspaceOptions): Promise<Workspace> {
    const { tenure, before, id } = this
    const { store } = tenure.rig
    const last = before.workspace as Workspace
    const { root: real } = ensureFolder(dir)
    const isSame = before.owner?.store === store.id && isHere(last)
    let root = real
    if (placement === 'exclusive') {
      if (this.options.force) await dropRootClaims(store, id)
      await tenure.holdRoot(real)
      this.isBare = isEmpty(real) && !(isSame && last.root === real && before.hasBeenLive)
    } else if (placement === 'per-session') {
      await excludeFolder(store, real)
      this.isBare = !(isSame && last.placement === placement && dirname(last.root) === real && this.isOwnerQuiet)
      root = last.root
      if (this.isBare) {
        // The number never falls. An owner that wakes writes to its old path, even if that folder was cleared away.
        const from = last.placement === placement ? folderNumber(last.root) + Number(!this.isOwnerQuiet) : 1
        for (root of folderNames(real, id, from)) if (makeFolder(root)) break
        tenure.hold(() => tenure.files || removeIfEmpty(root))
      }
    }
    return { placement, root, identity: identityOf(root) ?? '', gitignore }
  }

  async materialize({ signal }: Cancellation): Promise<void> {
    const { files, journal, rig } = this.tenure
    const { ref, capture, restoring, filesLeft, owner } = this.before
    const wanted = filesOf(this.before)
    if (!files || !wanted) return
    const target = { type: 'workspace.restoring', ...wanted, cause: 'rollback' } as const
    const isOwn = files.workspace.placement === 'per-session'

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
    const isTrusted = filesLeft === 'saved' && !(owner && hasRebootedSince(rig.store, owner.process))
    this.found = await files.capture(undefined, signal)
    const isSame = this.found.ref === ref && (capture === undefined || this.found.capture === capture)
    if (!restoring && (!isOwn || isTrusted || isSame)) return
    const rollback = await files.planRestore(target, this.found)
    await rollback.commit()
    this.found = undefined
  }

  async checkpoint(): Promise<void> {
    const { files, journal } = this.tenure
    if (files && this.found && !files.isJournaled(this.found)) journal.record(files.checkpointOf(this.found, 'found'))
  }
}
