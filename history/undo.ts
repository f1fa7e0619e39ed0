import { groupInto } from '../async/iterables.js'
import { SessionError } from '../errors.js'
import type { SessionState } from '../events/state.js'
import { foldJournal } from '../journal/read.js'
import { checkOptions, is } from '../options.js'
import type { Store } from '../store-adapters/store.js'
import {
  type Applied,
  diff,
  MERGE_OPTIONS,
  type MergeOptions,
  revertChanges,
  targetFolder,
} from '../workspace/index.js'
import { findLedger, newLedger, stateAt } from './apply.js'
import { type Checkpoint, lineTo, readRevisions } from './checkpoints.js'
import { lineageOf } from './lineage.js'

export interface UndoOptions extends MergeOptions {
  /** Any event of a step, or any other of a turn. By default, the last turn that changed files and is not undone. */
  readonly at?: number | undefined
}

/** A turn or a step that changed files. */
export interface Undoable {
  readonly turnId: string
  /** Set for a step. */
  readonly stepId?: number | undefined
  /** Its last checkpoint. */
  readonly seq: number
  /** When its changes came into the folder. */
  readonly at: number
}

type Step = readonly [before: Checkpoint, after: Checkpoint]

/** The changes that the loop made, newest first, without those that a rewind or rollback has taken back. */
async function stepsOf(store: Store, id: string, to: number | undefined): Promise<Step[]> {
  const line = lineTo((await store.retry(() => readRevisions(store, id, to))).latest)
  const steps = line.slice(1).map((after, index): Step => [line[index] as Checkpoint, after])
  return steps
    .filter(([before, { cause, ref }]) => (cause === 'step' || cause === 'turn') && ref !== before.ref)
    .reverse()
}

/** Steps that follow each other are one change. */
function merged(steps: readonly Step[]): Step[] {
  const runs: Step[] = []
  for (const [before, after] of steps) {
    const later = runs.at(-1)
    if (later?.[0].ref === after.ref) runs[runs.length - 1] = [before, later[1]]
    else runs.push([before, after])
  }
  return runs
}

async function changesFiles(store: Store, steps: readonly Step[]) {
  for (const [{ ref: from, capture: baseCapture }, { ref, capture }] of merged(steps))
    if ((await diff(store, from, ref, { hideIgnored: true, baseCapture, capture })).length > 0) return true
  return false
}

type Found = { readonly steps: readonly Step[]; readonly what: Undoable } | undefined

async function lastTurn(store: Store, state: SessionState, root: string): Promise<Found> {
  const ledger = await findLedger(store, state, root)
  const isInPlace = state.workspace?.root === root
  if (!isInPlace && !ledger) return undefined
  const turns = new Map<string | undefined, Step[]>()
  const to = isInPlace ? undefined : ledger?.lineage.at(-1)?.seq
  for (const step of await stepsOf(store, state.id, to)) groupInto(turns, step[1].turnId, step)
  for (const [turnId = '', steps] of turns) {
    const { seq, at } = (steps[0] as Step)[1]
    if (ledger?.reverted.includes(seq) || !(await changesFiles(store, steps))) continue
    return { steps, what: { turnId, seq, at: isInPlace ? at : (ledger?.at ?? at) } }
  }
  return undefined
}

async function named(store: Store, id: string, at: number): Promise<Found> {
  let place: { turnId?: string; stepId?: number } = {}
  await store.retry(() => foldJournal(store, id, at, (event) => (place = event as typeof place)))
  const { turnId = '', stepId } = place
  const steps = (await stepsOf(store, id, undefined)).filter(
    ([, after]) => after.turnId === turnId && (stepId === undefined || after.stepId === stepId),
  )
  const last = steps[0]?.[1]
  return last && { steps, what: { turnId, stepId, seq: last.seq, at: last.at } }
}

/** What `undoChange` would take back in this folder, which the session works in or has been applied to. */
export async function findUndoable(store: Store, id: string, dir: string): Promise<Undoable | undefined> {
  return (await lastTurn(store, await stateAt(store, id, undefined), targetFolder(dir)))?.what
}

/** Takes one turn or step back out of a folder, and keeps all that came after it, as `git revert` does. */
export async function undoChange(
  store: Store,
  id: string,
  dir: string,
  options: UndoOptions = {},
): Promise<Applied & { undone: Undoable }> {
  const { at, ...rest } = checkOptions('undoChange', options, { ...MERGE_OPTIONS, at: is.whole(1) })
  const root = targetFolder(dir)
  const state = await stateAt(store, id, undefined)
  const found = await (at === undefined ? lastTurn(store, state, root) : named(store, id, at))
  if (!found) {
    const why =
      at === undefined ? `has no turn left to undo in ${JSON.stringify(root)}` : `has no change to undo at ${at}`
    throw new SessionError(
      'seq_not_found',
      `Session ${id} ${why}. Give a seq of a step that changed files, from "belay log ${id}".`,
    )
  }
  const { steps, what } = found
  const ledger =
    (await findLedger(store, state, root)) ?? (await newLedger(store, state, (await lineageOf(store, state)).lineage))
  const seq = what.stepId === undefined ? what.seq : undefined
  return { ...(await revertChanges(store, merged(steps), root, { ...rest, ledger, seq })), undone: what }
}
