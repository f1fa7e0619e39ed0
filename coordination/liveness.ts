import { setTimeout as sleep } from 'node:timers/promises'
import { Lru } from '../async/lru.js'
import type { Owner } from '../events/types.js'
import { hasRebootedSince } from '../processes.js'
import type { StoredRecord } from '../store-adapters/port.js'
import { listRebuildable, parseRebuildable } from '../store-adapters/records.js'
import { perStore, type Store } from '../store-adapters/store.js'
import { heartbeatOf, isOwner, OWNERS } from './heartbeat.js'

// Whether an owner is alive. Another machine's clock is never trusted for that: silence is timed by the observer.

/**
 * - `alive`: it has just been seen to run.
 * - `unsure`: it has a heartbeat, which has not yet moved, nor been still for the lease.
 * - `silent`: it may be replaced. But it may only be frozen, and wake.
 * - `dead`: its process has ended.
 */
export type Verdict = 'alive' | 'unsure' | 'silent' | 'dead'

export const isGone = (verdict: Verdict) => verdict === 'silent' || verdict === 'dead'

export interface Judging {
  /** This process is `silent` about a session that it does not run. */
  readonly sessionId?: string
  /** Watches the heartbeat for as long as it takes not to be `unsure`. */
  readonly wait?: boolean
  /** Takes an owner from before this machine's restart to be `silent` at once. A hostname is no proof, so never for a takeover. */
  readonly trustsReboot?: boolean
  readonly signal?: AbortSignal | undefined
}

/** What this process has seen of a heartbeat. It last moved after `movedAfter`, and was last looked at `at`. */
type Observation = { revision: number; at: number; movedAfter: number; silence: number }

const REMEMBERED = 10_000
const LOOKS_PER_LEASE = 100
const observationsIn = perStore(() => new Lru<Observation>(REMEMBERED))

export async function judgeOwner(store: Store, owner: Owner, judging: Judging = {}): Promise<Verdict> {
  const { sessionId, wait, trustsReboot, signal } = judging
  const { owner: self, running } = heartbeatOf(store)
  if (owner.id === self.id) return sessionId === undefined || running.has(sessionId) ? 'alive' : 'silent'

  for (const since = performance.now(); ; await sleep(store.lease / LOOKS_PER_LEASE, undefined, { signal })) {
    if (store.processes.isProvablyDead(owner.process)) return 'dead'
    // The owner of an imported session belongs to the original.
    const record = owner.store === store.id ? await store.records.get(OWNERS + owner.id) : undefined
    if (!record || (trustsReboot && isFromBeforeReboot(store, record))) return 'silent'
    const { movedAfter, silence } = observe(store, record)
    if (movedAfter >= since) return 'alive'
    // Removing the heartbeat spares other observers the wait, and tells the owner if it wakes.
    if (silence >= store.lease && (await store.records.remove(record.name, record.revision))) return 'silent'
    if (!wait) return 'unsure'
  }
}

function observe(store: Store, { name, revision }: StoredRecord): Observation {
  const [before, at] = [observationsIn(store).get(name), performance.now()]
  // While the observer could not look, the owner may have been just as unable to beat.
  const seen =
    before?.revision === revision
      ? { ...before, at, silence: before.silence + Math.min(at - before.at, store.lease / 4) }
      : { revision, at, movedAfter: before?.at ?? -Infinity, silence: 0 }
  observationsIn(store).set(name, seen)
  return seen
}

function isFromBeforeReboot(store: Store, record: StoredRecord): boolean {
  const heartbeat = parseRebuildable(store, record, isOwner).value
  if (!heartbeat || !hasRebootedSince(store.processes, heartbeat.process)) return false
  // Another machine can have this one's name, but cannot use a store on this one's disk.
  return store.folders.data !== undefined || Date.now() - (heartbeat.at ?? 0) >= store.lease
}

/** Removes the heartbeats of processes that ended without closing the store. A live owner writes a damaged one anew. */
export async function sweepOwners(store: Store): Promise<void> {
  for (const { name, value, revision } of await listRebuildable(store, OWNERS, isOwner)) {
    if (!value || isGone(await judgeOwner(store, value, { trustsReboot: true })))
      await store.records.remove(name, revision)
  }
}
