import { existsSync } from 'node:fs'
import { blankState } from '../../events/state.js'
import type { EarlyPhase, Fact } from '../../events/types.js'
import { newIncarnation, newSessionId, sessionExists } from '../../journal/ids.js'
import { presenceOf } from '../../journal/presence.js'
import { type StartNote, startNotes, sweepStarts } from '../../journal/starts.js'
import { Summary } from '../../journal/summary.js'
import {
  ensureFolder,
  excludeFolder,
  type Filling,
  identityOf,
  removeIfEmpty,
  type SeedOptions,
  undoFilling,
} from '../../workspace/index.js'
import type { WorkspaceOptions } from '../parts.js'
import { type Cancellation, ignore } from '../waiting.js'
import { folderNames, makeFolder } from './folders.js'
import type { Opening } from './lifecycle.js'
import { checkRootIsEmpty, resolveOptions, type StartPlan, type Wishes } from './options.js'
import type { Tenure } from './tenure.js'

/** What the states before `startingLoop` do for a new session. */
export class FirstStart implements Opening {
  readonly isResume = false
  private plan: StartPlan = { labels: {} }
  private dropNote: (() => Promise<unknown>) | undefined
  private onStaged: SeedOptions['onStaged']

  constructor(
    private readonly tenure: Tenure,
    private readonly wishes: Wishes,
  ) {}

  get mayHaveMail(): boolean {
    return this.plan.id !== undefined
  }

  async resolveOptions(): Promise<void> {
    this.plan = await resolveOptions(this.tenure.rig, this.wishes)
  }

  async allocate(): Promise<void> {
    const { tenure, plan } = this
    const { store, workspace } = tenure.rig
    const id = plan.id ?? newSessionId()
    await tenure.open(new Summary(store, blankState(id)))
    if (!workspace) return
    // The first append would refuse it too, but only after all the files had been written.
    if (plan.id !== undefined && (await store.logs.last(id)) > 0) {
      throw sessionExists(id)
    }
    await sweepStarts(store, undoFilling)
    await this.takeFolder(id, workspace)
  }

  private async takeFolder(sessionId: string, { placement, dir, gitignore = false }: WorkspaceOptions) {
    const { tenure } = this
    const { store } = tenure.rig
    const { seed } = this.plan
    const { root: real, made } = ensureFolder(dir)
    if (made && placement !== 'per-session') tenure.hold(({ isFailedStart }) => isFailedStart && removeIfEmpty(real))
    if (placement === 'exclusive') await tenure.holdRoot(real)
    if (placement === 'exclusive' && seed !== undefined) checkRootIsEmpty(real)

    let root = real
    if (placement === 'per-session' || seed !== undefined) {
      const notes = startNotes<Filling>(store)
      let note: StartNote<Filling> | undefined
      this.dropNote = notes.remove
      tenure.hold(async ({ isFailedStart }) => {
        if (isFailedStart && note && tenure.journal.failure?.kind !== 'session_lost')
          await undoFilling(store, note, { isRecent: true })
        await this.dropNote?.()
      })
      if (placement === 'per-session') {
        await excludeFolder(store, real)
        for (root of folderNames(real, sessionId)) {
          if (existsSync(root)) continue
          await notes.write({ sessionId, isOwn: true, root })
          if (makeFolder(root)) break
        }
      }
      note = { sessionId, isOwn: placement === 'per-session', root, identity: identityOf(root), seed: seed?.ref }
      await notes.write(note)
      const begun = note
      if (!note.isOwn) this.onStaged = (written) => notes.write({ ...begun, written })
    }
    tenure.holdFiles({ placement, root, identity: identityOf(root) ?? '', gitignore }, this.plan.formerRoots ?? [])
  }

  async materialize(start: Cancellation): Promise<void> {
    const { seed } = this.plan
    if (seed !== undefined)
      await this.tenure.files?.folder.seed(seed.ref, {
        capture: seed.capture,
        signal: start.signal,
        onProgress: this.tenure.rig.onProgress,
        onStaged: this.onStaged,
      })
  }

  async checkpoint(start: Cancellation, entered: Readonly<Record<EarlyPhase, number>>): Promise<void> {
    const { tenure } = this
    const { journal, files, rig } = tenure
    const { seed, fork, parent, labels, formerRoots } = this.plan
    const opening: Fact[] = []
    if (files) {
      const found = seed ? files.seeded(seed.ref) : await files.capture(undefined, start.signal)
      opening.push(files.checkpointOf(found, seed ? 'seed' : 'baseline'))
    }
    if (start.reason) throw start.reason
    const { owner } = presenceOf(rig.store)
    const workspace = files?.workspace
    opening.push({
      type: 'session.created',
      incarnation: newIncarnation(),
      loop: rig.loop.name,
      labels,
      entered,
      owner,
      workspace,
      parent,
      forkOf: fork?.of,
      formerRoots,
    })
    opening.push({ type: 'session.entered', state: 'startingLoop' })
    tenure.hasClaimed = true
    journal.recordAll(opening.concat(fork?.facts ?? []))
    // With nothing to start, entering `live` follows in this tick and shares the append.
    if (!rig.loop.start && !files && !fork) return
    await journal.durable()
    // Left behind, the note is dropped at unwinding or by a sweep.
    await this.dropNote?.().then(() => (this.dropNote = undefined), ignore)
  }
}
