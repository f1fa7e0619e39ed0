import { messageOf, SnapshotError } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import { type Scan, scan } from '../capture/scan.js'
import type { Links } from '../capture/source.js'
import { type Change, type Edit, isFolder, isSame } from '../compare.js'
import { catalogOf } from '../content/catalog.js'
import type { GcLease } from '../content/gc-lease.js'
import { PackWriter } from '../content/pack-writer.js'
import { protectStored } from '../content/protect.js'
import { refuseToLock } from '../disk/locked.js'
import { pathsOf } from '../format/names.js'
import { EMPTY_REF, type SnapshotRef } from '../format/pages.js'
import { keepForUndo } from '../kept.js'
import { changesTo, rewrite } from '../restore/rewrite.js'
import { checkContent } from '../restore/write-files.js'
import { seenAt } from '../seen.js'
import { afterMove, type Ledger, writeLedger } from './ledger.js'
import { overlay } from './overlay.js'
import { additionsIn, type MergeInput, planMerge } from './plan.js'

export interface Merged {
  /** What was written. A path that already held the wanted result is not among it. */
  readonly changes: Change[]
  /** The files that were written with conflict markers. */
  readonly conflicts: string[]
  /** `applyChanges(store, ...undo, dir)` takes the changes back. */
  readonly undo: readonly [baseRef: SnapshotRef, ref: SnapshotRef]
}

export interface Merge extends Omit<MergeInput, 'look'> {
  readonly links: Links | undefined
  readonly dryRun: boolean | undefined
  readonly keepsUndo: boolean
  /** The ledger that is to record it, and what it does to that. */
  readonly entry?:
    | { readonly ledger: Ledger; readonly edits: readonly Edit[]; readonly toggles?: number | undefined }
    | undefined
}

const NO_UNDO = [EMPTY_REF, EMPTY_REF] as const

/** Reverts those of the edits that were carried out. What someone else has written meanwhile stays. */
async function revert(store: Store, root: string, edits: readonly Edit[], links: Links | undefined): Promise<void> {
  const { tree: seen } = await scan(root, { entries: pathsOf(edits), links })
  const back = edits.flatMap(({ path, before, after }) => {
    const found = seenAt(seen, path)
    const isOurs = !found || (isFolder(after) ? isFolder(found) : isSame(found, after))
    return isOurs && !isSame(found, before) ? [{ path, before: found, after: before }] : []
  })
  await rewrite(store, root, back, { seen, links, durable: true, lenient: true })
}

/** Additions go first, so that a kill in the middle of a rename leaves both files, and never neither. */
async function write(
  store: Store,
  { root, links }: Merge,
  edits: readonly Edit[],
  seen: Scan['tree'],
  saved: SnapshotRef,
) {
  const first = new Set(additionsIn(edits))
  try {
    for (const some of [[...first], edits.filter((edit) => !first.has(edit))])
      if (some.length > 0) await rewrite(store, root, some, { seen, links, durable: true })
  } catch (cause) {
    await revert(store, root, edits, links).catch(() => {
      const left = `Some changes could not be taken back. What they replaced is in snapshot ${saved}.`
      throw new SnapshotError('write_failed', `${messageOf(cause)} ${left}`, { cause })
    })
    throw cause
  }
}

/** Merges changes into a folder. What they replace is stored first. */
export async function mergeInto(gcLease: GcLease, merge: Merge): Promise<Merged> {
  const { store } = gcLease
  const { root, wanted, links, contents, entry } = merge
  const replacesFolder = ({ before, after }: Edit) => isFolder(before) && after && !isFolder(after)
  const scopeWith = (more: readonly string[]) => ({
    entries: [...pathsOf(wanted), ...more],
    trees: pathsOf(wanted.filter(replacesFolder)),
  })
  const look = (more: readonly string[]) => scan(root, { ...scopeWith(more), links })
  const { edits, marked: conflicts, found, more } = await planMerge({ ...merge, look })
  refuseToLock(edits)
  await checkContent(
    store,
    edits.filter(({ after }) => !contents.holds(after)),
  )
  const changes = await changesTo(root, edits)
  if (merge.dryRun) return { changes, conflicts, undo: NO_UNDO }

  /** Stores what the edited paths hold now, as one end of the undo. */
  async function save(earlier?: SnapshotRef): Promise<Scan['tree']> {
    await catalogOf(store).refresh()
    const sink = new PackWriter(gcLease)
    const { tree } = await scan(root, { ...scopeWith(more), sink }).finally(sink.settled)
    await sink.finish(tree.id)
    await protectStored(gcLease, [tree.id])
    if (merge.keepsUndo) await keepForUndo(store, tree.id, root, earlier)
    return tree
  }

  await protectStored(gcLease, [merge.ref])
  const files = edits.flatMap(({ path, after }) =>
    after && !isFolder(after) ? { path, before: undefined, after } : [],
  )
  const written = await overlay(gcLease, EMPTY_REF, files, contents)
  const base = entry && (await overlay(gcLease, entry.ledger.base, entry.edits))
  let undo: Merged['undo'] = NO_UNDO
  if (edits.length > 0) {
    const saved = await save()
    if (entry && base) await writeLedger(store, root, { ...entry.ledger, pending: { base, written } })
    const seen = links ? (await scan(root, { ...scopeWith(more), links, before: found.tree })).tree : saved
    await write(store, merge, edits, seen, saved.id)
    undo = [(await save(saved.id)).id, saved.id]
  }
  if (entry && base) {
    const { ledger, toggles } = entry
    await writeLedger(store, root, afterMove(ledger, { undo, from: ledger.base, to: base, toggles }))
  }
  return { changes, conflicts, undo }
}
