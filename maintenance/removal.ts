import { collect, inLanes } from '../async/iterables.js'
import { judgeOwner } from '../coordination/liveness.js'
import { addresseeOf, MAILBOXES, mailboxOf, typeOfMessage } from '../coordination/mailbox.js'
import { alertOwner, fence } from '../coordination/ownership.js'
import { indexEntryOf, WORK_INDEX } from '../coordination/work-index.js'
import { ignoreFull, SessionError } from '../errors.js'
import { fold } from '../events/fold.js'
import { blankState, holderOf, leadersOf, type SessionState } from '../events/state.js'
import type { Workspace } from '../events/types.js'
import { incarnationAt } from '../journal/batches.js'
import { valuesOf } from '../journal/envelope.js'
import { checkSessionId, sessionNotFound } from '../journal/ids.js'
import { salvage } from '../journal/salvage.js'
import { cacheOf, foldRecordOf } from '../journal/state-cache.js'
import { checkOptions, is } from '../options.js'
import { release, strategyOf, sweepStarts } from '../placement/index.js'
import { killTrees } from '../process/index.js'
import { checkStore, makingRoom, type Store } from '../store-adapters/store.js'
import { isHere } from '../workspace/index.js'

export interface RemoveOptions {
  /** Also removes a live session, whose owner then stops, one that has inputs waiting, and one in a newer format. */
  force?: boolean | undefined
  /** Refuses a session that has gone on past this seq, such as the one at which it was exported. */
  upTo?: number | undefined
  /** Removes nothing, but refuses and resolves as a removal would. */
  dryRun?: boolean | undefined
}

const namesOf = async (items: AsyncIterable<{ name: string }>) => (await collect(items)).map(({ name }) => name)

/** As much of a session as can be read, and the folders that it has had in this store. */
async function readWhatIsLeft(store: Store, id: string) {
  let state = blankState(id)
  const folders: Workspace[] = []
  const damage = await salvage(store, id, (event) => {
    // Memory is of no use here, and folding it event by event would copy it each time.
    state = fold(state, ['memory' in event ? { ...event, memory: { keep: 0, add: [] } } : event])
    if (event.type !== 'session.created' && event.type !== 'session.claimed') return
    const { workspace, owner } = event
    if (workspace && owner?.store === store.id) folders.push(workspace)
  })
  return {
    state,
    folders,
    isWhole: damage.length === 0,
    newer: damage.find(({ error }) => error.kind === 'newer_format')?.error,
  }
}

/** A session's messages and its entry in the work index. Without the name of its loop, they must be looked for. */
async function pendingRecordsOf(store: Store, state: SessionState): Promise<string[]> {
  if (state.loop) return [...(await namesOf(store.records.list(mailboxOf(state)))), indexEntryOf(state)]
  const all = [...(await namesOf(store.records.list(MAILBOXES))), ...(await namesOf(store.records.list(WORK_INDEX)))]
  return all.filter((name) => addresseeOf(name) === state.id)
}

/** The sender of an input was told that it is durable, so dropping one needs `force`. */
async function checkNoInputWaits(store: Store, { state, isWhole }: { state: SessionState; isWhole: boolean }) {
  const sent = (await pendingRecordsOf(store, state)).filter((name) => typeOfMessage(name) === 'input')
  const waiting = sent.length + (isWhole ? state.queue.length : 0)
  if (waiting === 0) return
  const inputs = waiting === 1 ? 'an input that has' : `${waiting} inputs that have`
  const message = `Session ${state.id} has ${inputs} not run. Resume it first, or pass --force (force).`
  throw new SessionError('session_busy', message)
}

/** Throws if the session may not be removed. Resolves to what is left of it, and where its journal ends. */
async function checkCanRemove(store: Store, id: string, { force, upTo = Infinity }: RemoveOptions) {
  const last = await store.logs.last(id)
  const found = await readWhatIsLeft(store, id)
  const { state, newer } = found
  if (newer && !force) throw newer
  if (last === 0 && (await pendingRecordsOf(store, state)).length === 0) throw sessionNotFound(id)
  const owner = holderOf(state)
  if (!force && owner && (await judgeOwner(store, owner, { sessionId: id, wait: true })) === 'alive') {
    const { pid, host } = owner.process
    throw new SessionError(
      'session_busy',
      `Session ${id} is live in pid ${pid} on ${host}. Shut it down, or pass --force (force).`,
    )
  }
  const incarnation = await incarnationAt(store, id, last)
  // A failed session runs nothing more. That includes one whose removal was cut off.
  if (state.state !== 'failed') {
    if (last > upTo) throw new SessionError('session_busy', `Session ${id} has gone on to seq ${last}, past ${upTo}.`)
    if (!force) await checkNoInputWaits(store, found)
  }
  return { ...found, owner, last, incarnation }
}

/**
 * Ends the journal in `failed`, so that no owner, old or new, can go on with a session that is partly gone.
 * A store with no room for that is left as it is, and `unfencedAt` says where the journal ended.
 */
async function markFailed(store: Store, id: string, options: RemoveOptions) {
  for (;;) {
    const { owner, last, incarnation, ...found } = await checkCanRemove(store, id, options)
    const error = { name: 'Error', message: `It is being removed. If that was cut off, run "belay rm ${id}" again.` }
    const end = { id, seq: last, incarnation }
    const isFenced = await fence(store, end, { type: 'session.entered', state: 'failed', error }).catch(ignoreFull)
    if (isFenced === false) continue
    if (options.force && owner) await alertOwner(store, id, owner).catch(ignoreFull)
    return { ...found, incarnation, unfencedAt: isFenced ? undefined : last }
  }
}

/**
 * Removes a session and its per-session folders on this machine, and resolves to those. `gc` then frees its snapshots.
 * If it is cut off, calling it again finishes it.
 */
export async function removeSession(store: Store, id: string, options: RemoveOptions = {}) {
  checkStore(store)
  checkOptions('removeSession', options, { force: is.boolean, upTo: is.whole(), dryRun: is.boolean })
  checkSessionId(id)
  if (options.dryRun) {
    const { folders } = await store.retryEach(() => checkCanRemove(store, id, options))
    const own = folders.filter((folder) => strategyOf(folder).isOwn && isHere(folder))
    return { folders: [...new Set(own.map(({ root }) => root))] }
  }
  return { folders: await makingRoom(store, () => remove(store, id, options)) }
}

/** Even without a fence, each step leaves a session that could be resumed: its folder and caches can be rebuilt. */
async function remove(store: Store, id: string, options: RemoveOptions): Promise<string[]> {
  // Clean up after crashed starts first. Once this journal is gone, a leftover note of its start would look like a
  // start that failed, and the seed would be taken out of the user's folder.
  await sweepStarts(store)
  const { state, folders, incarnation, unfencedAt } = await markFailed(store, id, options)
  // The processes of an imported session belong to the original.
  if (state.owner?.store === store.id) await killTrees(leadersOf(state))
  const roots = await release(store, id, folders)

  // Removing its folders may have made room for someone to take the session up.
  if (unfencedAt !== undefined && (await store.logs.last(id)) > unfencedAt)
    return [...roots, ...(await remove(store, id, options))]

  // Remove the cached state first: while it exists, readers trust the cached keys to be complete.
  await store.records.remove(foldRecordOf(id))
  const records = [...(await pendingRecordsOf(store, state)), ...(await namesOf(store.records.list(cacheOf(id))))]
  await inLanes(records, 64, (name) => store.records.remove(name))
  // List the values before the id is free, so that none can belong to a new session with that id.
  const values = await namesOf(store.blobs.list(valuesOf(id)))
  await store.retry(
    async () => {
      // An earlier try may have succeeded unheard, and a new session may have taken the id since.
      const isReused = (await store.logs.last(id)) > 0 && (await store.logs.last(id, incarnation)) === 0
      if (!isReused) await store.logs.remove(id)
    },
    { unlessFull: true },
  )
  await inLanes(values, 8, (name) => store.blobs.remove(name))
  return roots
}
