import { hasKind, SessionError } from '../errors.js'
import type { SessionState } from '../events/state.js'
import { foldJournal } from '../journal/read.js'
import type { Store } from '../store-adapters/store.js'
import type { Captured, Ledger } from '../workspace/index.js'

/** The way to a moment: a session and its forks, oldest first, each with the seq at which the way leaves it. */
export type Lineage = Ledger['lineage']

/** The seq of `session.created`, in a session that has files. */
const CREATED = 2

export function filesOf({ id, ref, capture }: SessionState): Captured {
  if (ref !== undefined) return { ref, capture }
  throw new SessionError('no_workspace', `Session ${id} has no files. See what it did with "belay log ${id}".`)
}

/** The session that one was forked from, as it was created. Undefined if there is none, or it has been removed. */
export async function parentOf(store: Store, { forkOf, createdAt }: SessionState): Promise<SessionState | undefined> {
  if (!forkOf) return undefined
  const parent = await foldJournal(store, forkOf.id, CREATED).catch((error: unknown) => {
    if (!hasKind(error, 'session_not_found')) throw error
  })
  // A parent that is younger than its fork is another session, which reuses the id of a removed one.
  return parent && parent.createdAt < createdAt ? parent : undefined
}

/** As far back as this store still goes. */
export async function lineageOf(
  store: Store,
  moment: SessionState,
): Promise<{ lineage: Lineage; missingParent?: string | undefined }> {
  const state = moment.seq < CREATED ? await foldJournal(store, moment.id, CREATED) : moment
  const own = { id: state.id, incarnation: state.incarnation, seq: moment.seq }
  const parent = await parentOf(store, state)
  if (!parent?.workspace || !state.forkOf)
    return { lineage: [own], missingParent: parent ? undefined : state.forkOf?.id }
  const earlier = await lineageOf(store, { ...parent, seq: state.forkOf.seq })
  return { ...earlier, lineage: [...earlier.lineage, own] }
}

/** The part that two ways have in common. It is empty if they are not related. */
export function sharedBy(a: Lineage, b: Lineage): Lineage {
  const [first, other] = [a[0], b[0]]
  if (!first || first.id !== other?.id || first.incarnation !== other.incarnation) return []
  const rest = first.seq === other.seq ? sharedBy(a.slice(1), b.slice(1)) : []
  return [{ ...first, seq: Math.min(first.seq, other.seq) }, ...rest]
}
