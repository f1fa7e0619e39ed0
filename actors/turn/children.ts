import { handled, ignore, settlesWithin } from '../../async/waiting.js'
import { hasKind, isCausedBy, isOutage, StoreError, TurnError } from '../../errors.js'
import { rootsBehind } from '../../events/state.js'
import { copyValue } from '../../events/value.js'
import { newSessionId } from '../../journal/ids.js'
import { loadState } from '../../journal/state-cache.js'
import { perSessionWorkspace } from '../../placement/index.js'
import { segmentOf } from '../../store-adapters/records.js'
import { applyToSaved, type Change } from '../../workspace/index.js'
import { connect } from '../handle.js'
import { type ChildSession, checkLoop, type Loop, type Turn } from '../loop.js'
import type { RigOptions } from '../rig.js'
import {
  readOptions,
  resolveOptions,
  type SessionOption,
  withLabels,
  withParent,
  withSeedSnapshot,
  withSessionId,
} from '../session/options.js'
import type { Session } from '../session.js'
import type { Attempt } from './attempt.js'
import type { TurnRun } from './run.js'
import { callStep } from './step.js'

const KEY = 'task'
/** How often a parent checks whether the process that has its child has let go of it. */
const OWNER_CHECK_MS = 250

type Spawned = { id: string; seed: string | undefined; capture: string | undefined; parent: string }

/**
 * Runs a child in the process that runs its parent, so that children need no supervisor and cannot starve for one.
 * Its id is recorded and its input's key is fixed, so doing any of this again after a crash finds what was done before.
 */
export class Child {
  private opening: Promise<Session | undefined> | undefined
  private isReleased = false

  constructor(
    private readonly run: TurnRun,
    private readonly rig: RigOptions,
    private readonly id: string,
  ) {}

  /** Undefined if another process has the child, or if it does not exist and there is nothing to start it with. */
  private open(options?: SessionOption[]): Promise<Session | undefined> {
    const { rig, id } = this
    const { opener } = this.run.session
    const start = (error: unknown) => {
      if (!hasKind(error, 'session_not_found')) throw error
      return options && opener.start(rig, options, { isOwed: true })
    }
    // A former owner of the parent may start the child at the same moment.
    const unlessTaken = (error: unknown) => {
      if (!hasKind(error, 'session_busy') && !isCausedBy(error, 'session_exists')) throw error
      return undefined
    }
    return (this.opening ??= opener.resume(rig, id).catch(start).catch(unlessTaken))
  }

  /** Undefined if the wait for it was called off. */
  private async finish(options: SessionOption[], input: unknown, attempt: Attempt) {
    const { store } = this.rig
    let byMailbox: Promise<unknown> | undefined
    for (; !this.isReleased && !attempt.reason; this.opening = undefined) {
      const session = await this.open(options)
      try {
        if (session) return { output: await session.send(input, { key: KEY }), ref: session.view.get().context.ref }
      } catch (error) {
        if (!hasKind(error, 'session_lost')) throw error
      }
      // Whoever has it may finish it, or let go with nobody else to take it up.
      byMailbox ??= connect(store, this.id).send(input, { key: KEY })
      if (await settlesWithin(byMailbox, OWNER_CHECK_MS))
        return { output: await byMailbox, ref: (await store.retry(() => loadState(store, this.id))).ref }
    }
    return undefined
  }

  /** Has the step that waits for the child end with the child's outcome, and with nothing else. */
  async outcome(options: SessionOption[], input: unknown, attempt: Attempt) {
    try {
      const ended = await this.finish(options, input, attempt).finally(() => this.isReleased || this.close())
      attempt.keeps = ended?.ref
      return ended ?? (this.isReleased ? attempt.void() : undefined)
    } catch (error) {
      if (error instanceof TurnError || hasKind(error, 'session_failed')) throw error
      // A start that the store's outage cut short can be made again.
      if (hasKind(error, 'loop_failed') && !isOutage(error)) throw error
      return attempt.void(this.isReleased ? undefined : error)
    }
  }

  async interrupt(): Promise<void> {
    const session = await this.open().catch(ignore)
    const handle = session ?? connect(this.rig.store, this.id)
    await handle.interrupt().catch((error: unknown) => {
      if (!hasKind(error, 'session_not_found', 'session_failed')) throw error
    })
    await this.close()
  }

  /** Lets go of it, leaving its turn open. */
  async release(grace: number): Promise<void> {
    this.isReleased = true
    const session = await this.opening
    await session?.shutdown({ grace })
  }

  /** Its files are all in the journal, so its folder goes. */
  private async close() {
    const session = await this.opening?.catch(ignore)
    await session?.shutdown({ discard: true })
  }
}

export async function spawnChild<Input, Output>(
  run: TurnRun,
  loop: Loop<Input, Output>,
  given: Input,
  { labels = {} }: Parameters<Turn['spawn']>[2] = {},
): Promise<ChildSession<Output>> {
  const { rig, files, journal } = run.session
  const { store, workspace } = rig
  checkLoop(loop)
  const input = copyValue(given, "child's input")
  const childRig = { ...rig, loop, workspace: workspace && perSessionWorkspace(store, workspace) }

  const identity = `${journal.state.id}.${journal.state.incarnation}`
  // As a step that may touch files, it begins with the files checkpointed and no other step changing them.
  const { id, seed, capture, parent } = await callStep<Spawned>(run, {
    name: `spawn ${loop.name}`,
    input,
    async fn(_, attempt) {
      await resolveOptions(childRig, readOptions([withLabels(labels)]))
      attempt.keeps = journal.state.ref
      return { id: newSessionId(), seed: attempt.keeps, capture: journal.state.capture, parent: identity }
    },
  })
  // A fork replays its original's step, but a child that it still has to wait for must be its own.
  const ownId = parent === identity ? id : segmentOf(id + identity).slice(0, id.length)
  const options = [withSessionId(ownId), withParent(journal.state.id, rootsBehind(journal.state)), withLabels(labels)]
  if (seed !== undefined) options.push(withSeedSnapshot(seed, { capture }))

  const child = new Child(run, childRig, ownId)
  run.children.add(child)
  const ended = callStep<{ output: Output; ref: string | undefined }>(run, {
    name: `await ${loop.name}`,
    input: { id: ownId },
    files: false,
    isBystander: true,
    fn: (_, attempt) => child.outcome(options, input, attempt),
  })
  // A child whose outcome is a cancellation is still running, and is interrupted when the turn ends.
  void ended.then(() => run.children.delete(child), ignore)

  async function apply(): Promise<Change[]> {
    const { ref } = await ended
    if (!files || seed === undefined || ref === undefined) return []
    const write = async () => (await applyToSaved(store, seed, ref, files.workspace.root, files.folder)).changes
    return callStep(run, {
      name: `apply ${loop.name}`,
      input: { id },
      fn: (_, attempt) =>
        store.retry(write).catch((error: unknown) => {
          if (error instanceof StoreError) return attempt.void(error)
          throw error
        }),
    })
  }

  return { id, result: handled(ended.then(({ output }) => output)), apply: () => handled(apply()) }
}
