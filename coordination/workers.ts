import { holderOf, type SessionState } from '../events/state.js'
import { readEvents } from '../journal/read.js'
import { loadState } from '../journal/state-cache.js'
import type { Store } from '../store-adapters/store.js'
import { listHeartbeats } from './heartbeat.js'
import { isGone, judgeOwner, type Verdict } from './liveness.js'
import { isLaterThan, isTurnOfLater, type Versioned } from './versions.js'

// During a deploy, workers run different code for one loop. Their heartbeats say which, so that each can tell
// whether another could do what it cannot.

/** The supervisors of a loop that may be running, in this process or any other. */
async function supervisorsOf(store: Store, name: string) {
  const found = (await listHeartbeats(store)).flatMap((owner) =>
    (owner.supervises ?? []).filter((loop) => loop.name === name).map((loop) => ({ owner, loop })),
  )
  const verdicts = await Promise.all(found.map(({ owner }) => judgeOwner(store, owner)))
  return found.filter((_, index) => !isGone(verdicts[index] as Verdict))
}

/** Those whose version may run a session's open turn. */
export async function supervisorsFor(store: Store, state: SessionState) {
  const found = await supervisorsOf(store, state.loop)
  const areEarlier = await Promise.all(found.map(({ loop }) => isTurnOfLater(store, state, loop)))
  return found.filter((_, index) => !areEarlier[index])
}

/** Whether a process runs this session, or a supervisor is running that would resume it. */
export async function hasWorker(store: Store, id: string): Promise<boolean> {
  const state = await loadState(store, id)
  const owner = holderOf(state)
  if (owner && !isGone(await judgeOwner(store, owner, { sessionId: id, trustsReboot: true }))) return true
  return (await supervisorsFor(store, state)).length > 0
}

/** Whether a supervisor is running that could not take over the turns that this loop begins. */
export async function hasEarlierSupervisor(store: Store, { name, version = 1 }: Versioned): Promise<boolean> {
  for (const { loop } of await supervisorsOf(store, name)) if (await isLaterThan(store, version, loop)) return true
  return false
}

/** Whether a supervisor is running that may run the open turn, and has not yet stopped on it with an error. */
export async function hasUntriedSupervisor(store: Store, state: SessionState): Promise<boolean> {
  const failed: string[] = []
  let ownerId = ''
  for await (const event of readEvents(store, state.id, { after: state.turn?.seq ?? state.seq })) {
    if (event.type === 'session.claimed') ownerId = event.owner.id
    if (event.type === 'session.entered' && event.error) failed.push(ownerId)
  }
  for (const { owner } of await supervisorsFor(store, state)) {
    // A process can have several supervisors, so each failure stands for one.
    if (failed.includes(owner.id)) failed.splice(failed.indexOf(owner.id), 1)
    else if ((await judgeOwner(store, owner, { wait: true })) === 'alive') return true
  }
  return false
}
