import type { SessionState } from '../events/state.js'
import { stillExists } from '../journal/batches.js'
import { foldJournal } from '../journal/read.js'
import { loadState } from '../journal/state-cache.js'
import { checkOptions, is, isObject, rule } from '../options.js'
import type { Store } from '../store-adapters/store.js'
import {
  type Applied,
  applyOnward,
  type Captured,
  type Ledger,
  listLedgers,
  MERGE_OPTIONS,
  type MergeOptions,
  provenanceOf,
  targetFolder,
} from '../workspace/index.js'
import { filesOf, type Lineage, lineageOf, sharedBy } from './lineage.js'

export interface ApplySessionOptions extends MergeOptions {
  /** The seq whose files to bring. By default, the last. */
  readonly to?: number | undefined
  /** Brings the changes since these files, whatever the folder has had before. */
  readonly from?: Captured | undefined
}

export interface AppliedSession extends Applied {
  /** Whether it went on from an earlier apply to this folder. */
  readonly continues: boolean
  /** The parent of a fork, if the store no longer has it. What that changed before the fork is left out. */
  readonly missingParent: string | undefined
}

export const stateAt = (store: Store, id: string, to: number | undefined) =>
  store.retry(() => (to === undefined ? loadState(store, id) : foldJournal(store, id, to)))

/** The folder that a session's files first came from. Undefined if this store did not capture it, or it has gone. */
export async function homeOf(store: Store, id: string): Promise<string | undefined> {
  const seed = filesOf(await stateAt(store, id, 1))
  return (await store.retry(() => provenanceOf(store, seed))).folder
}

/** What a folder has had of a session, if anything. */
export async function findLedger(store: Store, { id, incarnation }: Pick<Ledger, 'id' | 'incarnation'>, root: string) {
  const ledgers = (await store.retry(() => listLedgers(store, root))).map(({ value }) => value)
  return ledgers.find((ledger) => ledger.id === id && ledger.incarnation === incarnation)
}

/** The sessions whose work this folder has had some of. */
export async function appliedSessions(store: Store, dir: string): Promise<string[]> {
  const ids: string[] = []
  for (const { value } of await store.retry(() => listLedgers(store, targetFolder(dir))))
    if (await store.retry(() => stillExists(store, value))) ids.push(value.id)
  return ids
}

export async function newLedger(store: Store, state: SessionState, lineage: Lineage): Promise<Ledger> {
  const { ref: base } = filesOf(await stateAt(store, lineage[0]?.id ?? state.id, 1))
  const { id, incarnation } = lineage.at(-1) ?? state
  return { id, incarnation, base, ref: filesOf(state).ref, at: Date.now(), lineage, moves: [], reverted: [] }
}

/** A first apply goes on from the latest moment that the session shares with a relative that the folder has had. */
async function findRelative(store: Store, lineage: Lineage, root: string) {
  const depthOf = (shared: Lineage) => shared.length * 2 ** 32 + (shared.at(-1)?.seq ?? 0)
  const [nearest] = (await store.retry(() => listLedgers(store, root)))
    .map(({ value: ledger }) => ({ ledger, shared: sharedBy(ledger.lineage, lineage) }))
    .sort((a, b) => depthOf(b.shared) - depthOf(a.shared))
  const moment = nearest?.shared.at(-1)
  if (!nearest || !moment) return undefined
  const { base, pending, ref } = nearest.ledger
  return { had: { base, pending }, back: [ref, filesOf(await stateAt(store, moment.id, moment.seq)).ref] as const }
}

/** Merges a session's work into a folder: all since its seed, or since the last call for that folder. */
export async function applySession(
  store: Store,
  id: string,
  dir: string,
  options: ApplySessionOptions = {},
): Promise<AppliedSession> {
  const { to, ...rest } = checkOptions('applySession', options, {
    ...MERGE_OPTIONS,
    to: is.whole(1),
    from: rule('an object with a ref', isObject),
  })
  const root = targetFolder(dir)
  const state = await stateAt(store, id, to)
  const { lineage, missingParent } = await store.retry(() => lineageOf(store, state))
  const fresh = await newLedger(store, state, lineage)
  const own = await findLedger(store, fresh, root)
  const relative = own ? undefined : await findRelative(store, lineage, root)
  // A turn that was undone when only a part of it had come is about to be there again.
  const reverted = own && !own.isPartial ? own.reverted : []
  const latest = { ref: fresh.ref, at: fresh.at, lineage, reverted, isPartial: !!options.paths }
  const ledger = { ...fresh, ...relative?.had, ...own, ...latest }
  const applied = await applyOnward(store, ledger, filesOf(state), root, { ...rest, back: relative?.back })
  return { ...applied, continues: ledger.base !== fresh.base, missingParent }
}
