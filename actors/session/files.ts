import { isAbsolute, relative, resolve } from 'node:path'
import { SessionError, StepError } from '../../errors.js'
import type { CheckpointCause, Fact, FilesLeft, Workspace } from '../../events/types.js'
import { patiently } from '../../journal/patience.js'
import type { Journal } from '../../journal/writer.js'
import type { Store } from '../../store-adapters/store.js'
import { type Folder, openFolder } from '../../workspace/index.js'
import type { Telemetry } from '../telemetry.js'
import { Lock } from '../waiting.js'

type Place = { turnId?: string; stepId?: number }

export const noWorkspace = (id: string) =>
  new SessionError('no_workspace', `Session ${id} has no files. Give its rig a workspace.`)

/** A session's folder, kept in agreement with its journal. Whoever captures or changes it holds `lock`. */
export class SessionFiles {
  readonly lock = new Lock()
  readonly folder: Folder
  /** Someone other than a step may have changed the files since the last full scan. */
  mayHaveDrifted = true
  /** A step has run that the last full scan did not see. */
  hasUnscannedStep = false
  /** A step that may touch files has started, and its outcome is not recorded. */
  isMidStep = false
  /** A step's function that was told to stop and has not. It still holds the lock. */
  straggler: Promise<unknown> | undefined

  constructor(
    private readonly store: Store,
    private readonly journal: Journal,
    readonly workspace: Workspace,
    private readonly telemetry: Telemetry | undefined,
  ) {
    const { root, placement, gitignore } = workspace
    this.folder = openFolder(store, root, { personal: placement !== 'per-session', gitignore })
  }

  /** Turns a step's `files` into paths relative to the root. */
  resolve(paths: readonly string[]): string[] {
    const { root } = this.workspace
    return paths.map((path) => {
      const inside = relative(root, resolve(root, path))
      if (inside !== '..' && !inside.startsWith('../') && !isAbsolute(inside)) return inside
      throw new StepError('path_outside_workspace', `${path} is outside the workspace. List only paths within it.`)
    })
  }

  async capture(paths?: readonly string[], signal?: AbortSignal): Promise<string> {
    const only = paths?.includes('') ? undefined : paths
    const began = performance.now()
    const kept = this.journal.state.ref
    const ref = await patiently(this.store, () => this.folder.capture({ paths: only, kept, signal }), { signal })
    this.telemetry?.took('captures', performance.now() - began)
    if (!only) this.mayHaveDrifted = this.hasUnscannedStep = false
    return ref
  }

  checkpointOf(ref: string, cause: CheckpointCause, place?: Place): Fact {
    const torn = this.workspace.placement === 'shared' || undefined
    return { type: 'workspace.checkpointed', ref, cause, torn, ...place }
  }

  /** Captures, and returns the checkpoint for the caller to record, unless nothing changed. */
  async changes(cause: CheckpointCause, place?: Place, paths?: readonly string[]): Promise<Fact[]> {
    const ref = await this.capture(paths)
    return ref === this.journal.state.ref ? [] : [this.checkpointOf(ref, cause, place)]
  }

  /**
   * Plans to make the files, just captured as `found`, equal a ref. Committing first journals what is there and the
   * target, with any other facts, so that it can be undone, and finished after a crash.
   */
  async planRestore(target: Fact<'workspace.restoring'>, found: string) {
    const { store, journal, folder } = this
    const plan = await patiently(store, () => folder.planRestore(target.ref))
    const commit = async (...facts: Fact[]) => {
      journal.record(this.checkpointOf(found, 'salvage'), target, ...facts)
      const undo = journal.state.seq - facts.length - 1
      await journal.durable()
      journal.record(this.checkpointOf(await patiently(store, () => plan.apply()), 'restore'))
      await journal.durable()
      return undo
    }
    return { changes: plan.changes, commit }
  }

  /** Journals the files as they are left. What a step that was cut off did is saved, and marked to be rolled back. */
  async leave(discard: boolean): Promise<FilesLeft | undefined> {
    const { journal, folder } = this
    const isOwn = this.workspace.placement === 'per-session'
    return this.lock.hold(async () => {
      const { ref, restoring } = journal.state
      const rollsBack = this.isMidStep && isOwn
      const facts = await this.changes(rollsBack || restoring ? 'salvage' : 'shutdown')
      if (rollsBack && ref && facts.length > 0) facts.push({ type: 'workspace.restoring', ref, cause: 'rollback' })
      journal.recordAll(facts)
      await journal.durable()
      if (!discard || !isOwn) return 'saved'
      await folder.clear()
      return undefined
    })
  }
}
