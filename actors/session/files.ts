import { isAbsolute, relative, resolve } from 'node:path'
import { Lock } from '../../async/waiting.js'
import { hasKind, messageOf, SessionError, SnapshotError, StepError } from '../../errors.js'
import type { CheckpointCause, Fact, FilesLeft, Workspace } from '../../events/types.js'
import type { Journal } from '../../journal/writer.js'
import { folderOptionsOf, type Strategy, strategyOf } from '../../placement/index.js'
import type { Store } from '../../store-adapters/store.js'
import { type Capture, type Captured, type Folder, openFolder } from '../../workspace/index.js'
import type { Telemetry } from '../telemetry.js'

/** An event must stay small, whatever is going on in the folder. */
const MAX_TORN_FILES = 100

type Place = { turnId?: string; stepId?: number }

export const noWorkspace = (id: string) =>
  new SessionError('no_workspace', `Session ${id} has no files. Give its rig a workspace.`)

/** Mending the files is not enough if the step, which counts as cut off, then does the same again. */
const failedAfterStep = (id: string, cause: unknown) =>
  new SnapshotError(
    'capture_failed',
    `${messageOf(cause)} The last step runs again on a resume, unless you first run "belay interrupt ${id}".`,
    { cause },
  )

/** A session's folder, kept in agreement with its journal. Whoever captures or changes it holds `lock`. */
export class SessionFiles {
  readonly lock = new Lock()
  readonly folder: Folder
  readonly strategy: Strategy
  /** Someone other than a step may have changed the files since the last full scan. */
  mayHaveDrifted = true
  /** A step has run that the last full scan did not see. */
  hasUnscannedStep = false
  /** How many services are running. Each may change the files at any time. */
  services = 0
  /** The steps that may touch files, have started and have no outcome, and whether each has run beside another. */
  private readonly steps = new Map<number, boolean>()
  /** A step's function that was told to stop and has not. It still holds the lock. */
  straggler: Promise<unknown> | undefined

  constructor(
    private readonly store: Store,
    private readonly journal: Journal,
    readonly workspace: Workspace,
    private readonly telemetry: Telemetry | undefined,
    formerRoots: readonly string[],
  ) {
    this.strategy = strategyOf(workspace)
    const { ref, capture } = journal.state
    const last = ref === undefined ? undefined : { ref, capture }
    this.folder = openFolder(store, workspace.root, { ...folderOptionsOf(workspace), formerRoots, last })
  }

  get isMidStep(): boolean {
    return this.steps.size > 0
  }

  stepStarted(stepId: number): void {
    this.steps.set(stepId, false)
    if (this.steps.size > 1) for (const each of this.steps.keys()) this.steps.set(each, true)
  }

  stepEnded(stepId: number): void {
    this.steps.delete(stepId)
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

  async capture(paths?: readonly string[], signal?: AbortSignal): Promise<Capture> {
    const only = paths?.includes('') ? undefined : paths
    const began = performance.now()
    const isBesideService = this.services > 0
    const kept = this.journal.state.ref
    const capturing = this.store.retry(() => this.folder.capture({ paths: only, kept, signal }), { signal })
    await capturing.catch((error: unknown) => {
      throw this.isMidStep && hasKind(error, 'capture_failed') ? failedAfterStep(this.journal.state.id, error) : error
    })
    this.telemetry?.took('captures', performance.now() - began)
    if (!only) [this.mayHaveDrifted, this.hasUnscannedStep] = [isBesideService || this.services > 0, false]
    return this.folder.captured
  }

  /** What was just seeded from `ref`. If the rules here exclude some of it, its guessed times have no capture. */
  seeded(ref: string): Capture {
    const { captured } = this.folder
    return captured.ref === ref ? captured : { ref, tornFiles: [] }
  }

  checkpointOf({ ref, capture, tornFiles: all }: Capture, cause: CheckpointCause, place?: Place): Fact {
    const tornFiles = all.length > 0 ? all.slice(0, MAX_TORN_FILES) : undefined
    const torn = this.strategy.isShared || all.length > 0 || undefined
    const overlapped = this.steps.get(place?.stepId ?? 0) || undefined
    return { type: 'workspace.checkpointed', ref, capture, cause, torn, tornFiles, overlapped, ...place }
  }

  /** Whether these are the files of the last checkpoint, times included. */
  isJournaled({ ref, capture }: Captured): boolean {
    return ref === this.journal.state.ref && capture === this.journal.state.capture
  }

  /** Captures, and returns the checkpoint for the caller to record, unless nothing changed. */
  async changes(cause: CheckpointCause, place?: Place, paths?: readonly string[]): Promise<Fact[]> {
    const found = await this.capture(paths)
    return this.isJournaled(found) ? [] : [this.checkpointOf(found, cause, place)]
  }

  /**
   * Plans to make the files, just captured as `found`, equal a ref. Committing first journals what is there and the
   * target, with any other facts, so that it can be undone, and finished after a crash.
   */
  async planRestore(target: Fact<'workspace.restoring'>, found: Capture) {
    const { store, journal, folder } = this
    const plan = await store.retry(() => folder.planRestore(target.ref, target.capture))
    const commit = async (...facts: Fact[]) => {
      journal.record(this.checkpointOf(found, 'salvage'), target, ...facts)
      const undo = journal.state.seq - facts.length - 1
      await journal.durable()
      await store.retry(() => plan.apply())
      journal.record(this.checkpointOf(folder.captured, 'restore'))
      await journal.durable()
      return undo
    }
    return { changes: plan.changes, tornFiles: plan.tornFiles, commit }
  }

  /** Journals the files as they are left. What a step that was cut off did is saved, and marked to be rolled back. */
  async leave(discard: boolean): Promise<FilesLeft | undefined> {
    const { journal, folder } = this
    const { isOwn } = this.strategy
    return this.lock.hold(async () => {
      const { ref, capture, restoring } = journal.state
      const rollsBack = this.isMidStep && isOwn
      const facts = await this.changes(rollsBack || restoring ? 'salvage' : 'shutdown')
      if (rollsBack && ref && facts.length > 0)
        facts.push({ type: 'workspace.restoring', ref, capture, cause: 'rollback' })
      journal.recordAll(facts)
      await journal.durable()
      if (!discard || !isOwn) return 'saved'
      await folder.remove()
      return undefined
    })
  }
}
