import { isDeepStrictEqual } from 'node:util'
import { SessionError } from '../../errors.js'
import { currentTurn, filesOf, type SessionState } from '../../events/state.js'
import type { Fact } from '../../events/types.js'
import { suspended } from '../../journal/writer.js'
import { strategyOf } from '../../placement/index.js'
import { holdSnapshot, treesOf } from '../../workspace/index.js'
import type { Restored, RestoreOptions } from '../session.js'
import { findCapture } from './bare-refs.js'
import { readBoundary } from './moments.js'
import type { SessionResources } from './resources.js'

export function checkCanRestore(state: SessionState, isStepRunning = false): void {
  const { id, workspace } = state
  if (currentTurn(state) || isStepRunning)
    throw new SessionError(
      'turn_open',
      `Session ${id} is in a turn. Wait for it to end, or interrupt it. If nobody runs it, the turn ends at its next resume.`,
    )
  if (workspace && strategyOf(workspace).isShared) {
    throw new SessionError(
      'restore_on_shared_root',
      `Session ${id} shares its root with others, so it cannot restore it.`,
    )
  }
}

/** Makes the files equal the target's ref, journaling `facts` in the same append as the intent. */
async function restore(
  session: SessionResources,
  target: Fact<'workspace.restoring'> | undefined,
  facts: Fact[],
  { dryRun }: RestoreOptions,
): Promise<Restored> {
  const { journal, files, rig } = session
  if (!dryRun) await session.services.stopAll()
  if (!files || !target) {
    const undo = dryRun ? undefined : journal.state.seq
    if (!dryRun) journal.recordAll(facts)
    await journal.durable()
    return { changes: [], tornFiles: [], undo }
  }
  return files.lock.hold(async () => {
    const held = await holdSnapshot(rig.store, treesOf(target))
    try {
      const { commit, ...planned } = await files.planRestore(target, await files.capture())
      if (dryRun) return { ...planned, undo: undefined }
      const undo = await commit(...facts).catch((cause: unknown) => {
        // The files are part of the way there, and only a resume can finish the job.
        session.suspend(cause)
        throw journal.failure ?? suspended(journal.state.id, cause)
      })
      return { ...planned, undo }
    } finally {
      await held.release()
    }
  })
}

export async function restoreRef(session: SessionResources, ref: string, options: RestoreOptions) {
  const { journal, rig } = session
  const capture = await findCapture(rig.store, ref, journal.state.id)
  return restore(session, { type: 'workspace.restoring', ref, capture, cause: 'restore' }, [], options)
}

export async function rewind(session: SessionResources, seq: number, options: RestoreOptions) {
  const { journal, rig } = session
  const { id, memory } = journal.state
  await journal.durable()
  const then = await readBoundary(rig.store, id, seq)

  const differs = memory.findIndex(
    (item, index) => index >= then.memory.length || !isDeepStrictEqual(item, then.memory[index]),
  )
  const keep = differs < 0 ? memory.length : differs
  const files = filesOf(then)
  const target = files && ({ type: 'workspace.restoring', ...files, cause: 'rewind', to: then.seq } as const)
  const change: Fact = { type: 'memory.changed', memory: { keep, add: then.memory.slice(keep) } }
  return { ...(await restore(session, target, [change], options)), to: then.seq }
}
