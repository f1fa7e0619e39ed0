import { captureKey } from '../../store-adapters/capture-key.js'
import { hasFields, listRecords, segmentOf, writeRecord } from '../../store-adapters/records.js'
import type { Store } from '../../store-adapters/store.js'
import { entryAt } from '../browse.js'
import { scan } from '../capture/scan.js'
import { compareRefs, type Edit, isFolder, isSameContent, type Pair } from '../compare.js'
import type { GcLease } from '../content/gc-lease.js'
import { identityOf } from '../disk/folders.js'
import { pathsOf } from '../format/names.js'
import type { SnapshotRef } from '../format/pages.js'
import { seenAt } from '../seen.js'
import { overlay } from './overlay.js'

// A ledger records what one folder has had of one session's work, so that the next merge goes on from there.

export const LEDGERS = 'applied/'
const MAX_MOVES = 100

/** A write to the folder, which moved the ledger's base. */
export interface Move {
  /** The snapshots that take the write back. */
  readonly undo: Pair<SnapshotRef>
  readonly from: SnapshotRef
  readonly to: SnapshotRef
  /** The seq of a change that the write took back, or brought back after that. */
  readonly toggles?: number | undefined
}

export interface Ledger {
  readonly id: string
  readonly incarnation: number
  /** The session's seed, with each path that the folder has had as the session then had it. */
  readonly base: SnapshotRef
  /** The files that were applied last, when that was, and how the session came to them. */
  readonly ref: SnapshotRef
  readonly at: number
  readonly lineage: readonly { readonly id: string; readonly incarnation: number; readonly seq: number }[]
  /** Whether that apply took only some paths. */
  readonly isPartial?: boolean
  /** Set during a write: the base that it leads to, and what it puts into the folder. */
  readonly pending?: { readonly base: SnapshotRef; readonly written: SnapshotRef } | undefined
  readonly moves: readonly Move[]
  /** The seqs of the changes that have been taken back. */
  readonly reverted: readonly number[]
}

export const isLedger = (value: unknown): value is Ledger =>
  hasFields(value, {
    id: 'string',
    base: 'string',
    ref: 'string',
    lineage: 'object',
    moves: 'object',
    reverted: 'object',
  })

/** By the folder's identity, so that it may move, and a new clone in its place starts afresh. */
const prefixOf = (root: string) => `${LEDGERS}${segmentOf(identityOf(root) ?? root)}/`

/** Those of one folder, or of all. */
export const listLedgers = async (store: Store, root?: string) =>
  listRecords(store, root === undefined ? LEDGERS : prefixOf(root), isLedger)

export async function writeLedger(store: Store, root: string, ledger: Ledger): Promise<void> {
  // Once this key exists, the gc of Belay 0.1.0, which knows no ledgers, frees nothing.
  await captureKey(store)
  await writeRecord(store, prefixOf(root) + ledger.id, ledger)
}

/** All that must be kept from gc for it. */
export const treesIn = ({ base, pending, moves }: Ledger): SnapshotRef[] => [
  base,
  ...Object.values(pending ?? {}),
  ...moves.flatMap(({ from, to }) => [from, to]),
]

export function afterMove(ledger: Ledger, move: Move): Ledger {
  const { reverted, moves } = ledger
  const { toggles, undo } = move
  const others = reverted.filter((seq) => seq !== toggles)
  return {
    ...ledger,
    base: move.to,
    pending: undefined,
    moves: undo[0] === undo[1] ? moves : [...moves, move].slice(-MAX_MOVES),
    reverted: toggles === undefined || reverted.includes(toggles) ? others : [...others, toggles],
  }
}

/** The base, with what a write that was killed had done. A file that is not as it was written will be merged again. */
export async function settledBase(gcLease: GcLease, root: string, { base, pending }: Ledger): Promise<SnapshotRef> {
  if (!pending) return base
  const { store } = gcLease
  const edits = (await compareRefs(store, base, pending.base, {})).filter(({ after }) => !isFolder(after))
  const { tree } = await scan(root, { entries: pathsOf(edits) })
  const isGone = ({ path }: Edit) => !seenAt(tree, path) || isFolder(seenAt(tree, path))
  const removals = edits.filter(({ after }) => !after)
  const done = removals.filter(isGone)
  const isAmongRemovals = done.length < removals.length
  for (const edit of edits) {
    const written = edit.after && (await entryAt(store, pending.written, edit.path))
    // A renamed file that took the user's edits along counts only together with the removal of the old one.
    const isHalfDone = isAmongRemovals && !edit.before && !isSameContent(written, edit.after)
    if (written && !isHalfDone && isSameContent(seenAt(tree, edit.path), written)) done.push(edit)
  }
  return overlay(gcLease, base, done)
}
