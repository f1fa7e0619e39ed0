import { type Cancellation, ignore } from '../../async/waiting.js'
import { heartbeatOf } from '../../coordination/heartbeat.js'
import { blankState } from '../../events/state.js'
import type { EarlyPhase, Fact } from '../../events/types.js'
import { newIncarnation, newSessionId, sessionExists } from '../../journal/ids.js'
import { StateCache } from '../../journal/state-cache.js'
import { type Acquired, acquire } from '../../placement/index.js'
import type { Opening } from './lifecycle.js'
import { type ParsedOptions, resolveOptions, type StartPlan } from './options.js'
import type { SessionResources } from './resources.js'

/** What the states before `startingLoop` do for a new session. */
export class FirstStart implements Opening {
  readonly isResume = false
  private plan: StartPlan = { labels: {} }
  private acquired: Acquired | undefined

  constructor(
    private readonly session: SessionResources,
    private readonly parsed: ParsedOptions,
  ) {}

  get mayHaveMail(): boolean {
    return this.plan.id !== undefined
  }

  async resolveOptions(start: Cancellation): Promise<void> {
    const { rig } = this.session
    this.plan = await rig.store.retry(() => resolveOptions(rig, this.parsed), start)
  }

  async allocate(start: Cancellation): Promise<void> {
    const { session, plan } = this
    const { store, workspace } = session.rig
    const id = plan.id ?? newSessionId()
    await session.open(new StateCache(store, blankState(id)), start)
    if (!workspace) return
    // The first append would refuse it too, but only after all the files had been written.
    if (plan.id !== undefined && (await store.retry(() => store.logs.last(id), start)) > 0) throw sessionExists(id)
    const acquired = await store.retryEach(() => acquire(session.holder, workspace, plan.seed?.ref), start)
    this.acquired = acquired
    session.openFiles(acquired.workspace, plan.formerRoots ?? [])
  }

  async materialize(start: Cancellation): Promise<void> {
    const { seed } = this.plan
    if (seed !== undefined)
      await this.session.files?.folder.seed(seed.ref, {
        capture: seed.capture,
        signal: start.signal,
        onProgress: this.session.rig.onProgress,
        onStaged: this.acquired?.onStaged,
      })
  }

  async checkpoint(start: Cancellation, entered: Readonly<Record<EarlyPhase, number>>): Promise<void> {
    const { session } = this
    const { journal, files, rig } = session
    const { seed, fork, parent, labels, formerRoots } = this.plan
    const opening: Fact[] = []
    if (files) {
      const found = seed ? files.seeded(seed.ref) : await files.capture(undefined, start.signal)
      opening.push(files.checkpointOf(found, seed ? 'seed' : 'baseline'))
    }
    if (start.reason) throw start.reason
    const { owner } = heartbeatOf(rig.store)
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
    journal.recordAll(opening.concat(fork?.facts ?? []))
    // With nothing to start, entering `live` follows in this tick and shares the append.
    if (rig.loop.start || files || fork) await journal.durable()
  }

  /** What this fails to tidy is tidied at unwinding, or by a sweep. */
  async tidy(): Promise<void> {
    await this.acquired?.onCommitted?.().catch(ignore)
  }
}
