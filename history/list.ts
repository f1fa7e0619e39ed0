import { dirname } from 'node:path'
import { collect, groupInto, mapAhead } from '../async/iterables.js'
import { judgeOwner } from '../coordination/liveness.js'
import { addresseeOf, allMessages, mailboxOf, typeOfMessage } from '../coordination/mailbox.js'
import { hasKind } from '../errors.js'
import { blankState, holderOf, type SessionState } from '../events/state.js'
import { storeError } from '../events/stored-error.js'
import type { Labels, Phase } from '../events/types.js'
import { isSessionId } from '../journal/ids.js'
import { findState } from '../journal/state-cache.js'
import { checkOptions, is, type Rules } from '../options.js'
import { strategyOf } from '../placement/index.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { holdsSessions, readCapture } from '../workspace/index.js'

export interface SessionFilter {
  state?: Phase | 'damaged'
  loop?: string
  parent?: string
  /** Sessions that have all of these. */
  labels?: Labels
  /** The `cursor` of the last session of the page before. */
  after?: string
  limit?: number
}

/** A session whose journal cannot be read is listed as `damaged`, with the reason as its `error`. */
export type ListedSession = Omit<SessionState, 'state'> & {
  readonly state: Phase | 'damaged'
  /** Whether its owner is known to have gone without stopping it. */
  readonly crashed: boolean
  /** What has been sent to it that no owner has read yet. The `others` are answers, things told and interrupts. */
  readonly mail: { readonly inputs: number; readonly others: number }
  readonly cursor: string
}

/** Up to this many messages in a store, one list of them all is quicker than asking for each session's. */
const FEW_MESSAGES = 256

/** The names of a session's messages. */
type ListMessages = (session: SessionState) => Promise<readonly string[]>

const messagesOfOne =
  (store: Store): ListMessages =>
  async (session) =>
    session.loop ? (await collect(store.records.list(mailboxOf(session)))).map(({ name }) => name) : []

async function messagesOfAll(store: Store): Promise<ListMessages> {
  const names: string[] = []
  for await (const { name } of allMessages(store)) if (names.push(name) > FEW_MESSAGES) return messagesOfOne(store)
  const bySession = new Map<string, string[]>()
  for (const name of names) groupInto(bySession, addresseeOf(name), name)
  return async ({ id }) => bySession.get(id) ?? []
}

function countMessages(names: readonly string[]): ListedSession['mail'] {
  const types = names.map(typeOfMessage).filter((type) => type !== 'spawn')
  const inputs = types.filter((type) => type === 'input').length
  return { inputs, others: types.length - inputs }
}

async function hasCrashed(store: Store, state: SessionState): Promise<boolean> {
  const owner = holderOf(state)
  const verdict = owner && (await judgeOwner(store, owner, { trustsReboot: true }))
  // An imported session's owner has no heartbeat in this store, so its silence proves nothing.
  return verdict === 'dead' || (verdict === 'silent' && owner?.store === store.id)
}

/** One session as a list shows it, or undefined if there is none. */
export const describeSession = (store: Store, id: string) => describeWith(store, id, messagesOfOne(store))

async function describeWith(
  store: Store,
  id: string,
  listMessages: ListMessages,
): Promise<Omit<ListedSession, 'cursor'> | undefined> {
  try {
    const state = await findState(store, id)
    if (!state) return undefined
    const crashed = await hasCrashed(store, state)
    return { ...state, crashed, mail: countMessages(await listMessages(state)) }
  } catch (error) {
    if (!hasKind(error, 'damaged', 'newer_format')) throw error
    const blank = blankState(id)
    return {
      ...blank,
      state: 'damaged',
      error: storeError(error),
      crashed: false,
      mail: countMessages(await listMessages(blank)),
    }
  }
}

const matches = (session: ListedSession, filter: SessionFilter) =>
  (['state', 'loop', 'parent'] as const).every(
    (field) => filter[field] === undefined || filter[field] === session[field],
  ) && Object.entries(filter.labels ?? {}).every(([name, value]) => session.labels[name] === value)

const FILTER: Rules<SessionFilter> = {
  state: is.oneOf(
    'resolvingOptions',
    'allocating',
    'materializing',
    'checkpointing',
    'startingLoop',
    'live',
    'unwinding',
    'stopped',
    'failed',
    'damaged',
  ),
  loop: is.string,
  parent: is.string,
  labels: is.labels,
  after: is.string,
  limit: is.atLeast(0),
}

/** The sessions of a store, newest first, each with its latest state. */
export async function* listSessions(store: Store, filter: SessionFilter = {}): AsyncGenerator<ListedSession> {
  checkStore(store)
  let { limit = Infinity } = checkOptions('listSessions', filter, FILTER)
  if (limit <= 0) return
  const listMessages = await messagesOfAll(store)
  const describe = ({ id, cursor }: { id: string; cursor: string }) =>
    describeWith(store, id, listMessages).then((session) => session && { ...session, cursor })
  for await (const session of mapAhead(store.logs.list(filter.after), describe)) {
    if (!session || !matches(session, filter)) continue
    yield session
    if (--limit <= 0) return
  }
}

/** The folder that a session works in, if that is a person's, or else the one that its seed came from, if any. */
export async function sourceFolder(store: Store, session: Omit<SessionState, 'state'>): Promise<string | undefined> {
  checkStore(store)
  const { workspace, formerRoots, ref, capture } = session
  if (workspace && !strategyOf(workspace).isOwn) return workspace.root
  if (ref === undefined || capture === undefined) return undefined
  const [path] = (await readCapture(store, ref, capture)).source.paths
  // Files that had no seed began in a folder that Belay made.
  const isSessions =
    path === workspace?.root || (formerRoots.includes(path) && (await holdsSessions(store, dirname(path))))
  return isSessions ? undefined : path
}

/** The ids that begin with these characters, or just the one that equals them. */
export async function findSessions(store: Store, start: string, limit = 10): Promise<string[]> {
  checkStore(store)
  if (!isSessionId(start)) return []
  return (await store.logs.last(start)) > 0 ? [start] : store.logs.find(start, limit)
}
