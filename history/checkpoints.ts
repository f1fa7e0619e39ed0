import { groupInto } from '../async/iterables.js'
import { SessionError } from '../errors.js'
import type { CheckpointCause, SessionEvent } from '../events/types.js'
import { foldJournal } from '../journal/read.js'
import type { Store } from '../store-adapters/store.js'

/** A state of a session's files, and what brought it about. */
export interface Checkpoint {
  readonly sessionId: string
  readonly seq: number
  readonly at: number
  readonly ref: string
  /** The files' times and source, unless Belay 0.1.0 wrote it. */
  readonly capture: string | undefined
  /** `step` comes with `stepId` and `step`. `turn` is a change that no step listed. Others are not the loop's. */
  readonly cause: CheckpointCause
  readonly turnId: string | undefined
  readonly stepId: number | undefined
  /** The step's name. */
  readonly step: string | undefined
  /** The step ran beside another, whose changes may be among these. */
  readonly overlapped?: true
}

/** A checkpoint in the tree that rewinds make of a history. */
export interface Revision {
  readonly checkpoint: Checkpoint
  readonly previous: Revision | undefined
  /** What a restore, rewind or rollback went back to, if the session had been there. */
  readonly restored: Revision | undefined
}

/** The checkpoints that led to a revision, oldest first, without those that were taken back. */
export function lineTo(revision: Revision): Checkpoint[] {
  const line: Checkpoint[] = []
  for (let each: Revision | undefined = revision; each; each = each.restored ?? each.previous)
    line.push(each.checkpoint)
  return line.reverse()
}

/** The checkpoints of one session. */
class Revisions {
  latest: Revision | undefined
  private readonly byRef = new Map<string, Revision[]>()
  private readonly names = new Map<number, string>()
  private target: { ref: string; revision: Revision | undefined } | undefined

  /** The last time, up to `seq`, that the files were `ref`. */
  find(ref: string, seq = Infinity): Revision | undefined {
    return this.byRef.get(ref)?.findLast(({ checkpoint }) => checkpoint.seq <= seq)
  }

  add(event: SessionEvent): void {
    if (event.type === 'step.started') this.names.set(event.stepId, event.name)
    if (event.type === 'step.completed') this.names.delete(event.stepId)
    // A resume finishes a rewind that was cut off with a rollback to the same ref. Keep the rewind's target then.
    if (event.type === 'workspace.restoring' && (event.cause !== 'rollback' || this.target?.ref !== event.ref))
      this.target = { ref: event.ref, revision: this.find(event.ref, event.to) }
    if (event.type !== 'workspace.checkpointed') return

    const { sessionId, seq, at, ref, capture, cause, turnId, stepId, overlapped } = event
    const step = stepId === undefined ? undefined : this.names.get(stepId)
    const checkpoint = {
      sessionId,
      seq,
      at,
      ref,
      capture,
      cause,
      turnId,
      stepId,
      step,
      ...(overlapped && { overlapped }),
    }
    this.latest = {
      checkpoint,
      previous: this.latest,
      restored: cause === 'restore' ? this.target?.revision : undefined,
    }
    if (cause === 'restore') this.target = undefined
    groupInto(this.byRef, ref, this.latest)
  }
}

export async function readRevisions(store: Store, id: string, to: number | undefined) {
  const revisions = new Revisions()
  const state = await foldJournal(store, id, to, (event) => revisions.add(event))
  if (revisions.latest) return { revisions, latest: revisions.latest, state }
  throw new SessionError('no_workspace', `Session ${id} has no files. Give its rig a workspace to keep their history.`)
}
