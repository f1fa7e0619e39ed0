import { setTimeout as sleep } from 'node:timers/promises'
import { messageOf } from '../errors.js'
import type { Owner, Version } from '../events/types.js'
import { isProcessIdentity, isSameBoot, type ProcessIdentity } from '../processes.js'
import { listRebuildable, randomSegment, readRebuildable, writeRecord } from '../store-adapters/records.js'
import { perStore, type Store } from '../store-adapters/store.js'

// One heartbeat for each open store that owns sessions. Clocks of different machines are never compared.

const OWNERS = 'owners/'
const BEATS_PER_LEASE = 10

type Supervised = { readonly name: string; readonly version?: Version | undefined }

/** `at` is when it was written, by the owner's clock. Belay 0.1.0 wrote neither field. */
type Heartbeat = Owner & { readonly at?: number; readonly supervises?: readonly Supervised[] }

export function isOwner(value: unknown): value is Heartbeat {
  const { id, store, process, supervises = [] } = Object(value) as Record<string, unknown>
  const areLoops = Array.isArray(supervises) && supervises.every((loop) => typeof loop?.name === 'string')
  return (
    typeof id === 'string' && /^\w+$/.test(id) && typeof store === 'string' && isProcessIdentity(process) && areLoops
  )
}

export const heartbeatOf = perStore((store) => {
  const owner: Owner = { id: randomSegment(), store: store.id, process: store.processes.self, keepsTimes: true }
  const name = OWNERS + owner.id
  const running = new Map<string, () => unknown>()
  const supervised = new Set<Supervised>()
  let revision: number | undefined
  let beating: Promise<void> | undefined
  let timer: NodeJS.Timeout | undefined

  async function beatOnce() {
    const heartbeat: Heartbeat = { ...owner, at: Date.now(), supervises: [...supervised] }
    const renewed = revision && (await writeRecord(store, name, heartbeat, revision))
    const hasLapsed = revision !== undefined && !renewed
    revision = renewed || (await writeRecord(store, name, heartbeat))
    if (hasLapsed) for (const onLapse of running.values()) onLapse()
  }
  const beat = () => (beating ??= beatOnce().finally(() => (beating = undefined)))

  let isFailing = false
  /** Of a run of failures, only the first is reported. */
  async function beatQuietly() {
    try {
      await beat()
      isFailing = false
    } catch (cause) {
      const message = `This process could not write its heartbeat, so others may take over its sessions: ${messageOf(cause)}`
      if (!isFailing && !store.isClosing()) store.warn('heartbeat_failed', message, { cause })
      isFailing = true
    }
  }

  async function leave() {
    clearInterval(timer)
    await beating?.catch(() => {})
    if (timer) await store.records.remove(name)
  }
  store.onClose(leave, { last: true })

  return {
    owner,
    /** The sessions that this owner runs now, and what each does if others may have taken the owner for gone. */
    running,
    /** Resolves once others can see this owner, which must be before it claims anything. */
    async announce(): Promise<void> {
      timer ??= setInterval(() => void beatQuietly(), store.lease / BEATS_PER_LEASE).unref()
      if (revision === undefined) await beat()
    },
    /** Tells others whether this process takes on a loop's sessions. */
    async supervise(loop: Supervised, isOn: boolean): Promise<void> {
      if (isOn) supervised.add(loop)
      else supervised.delete(loop)
      await beating?.catch(() => {})
      await beatQuietly()
    },
  }
})

/** Whether the machine that a process ran on has restarted since. It is proof only about that machine's own disk. */
export const hasRebootedSince = (store: Store, other: ProcessIdentity): boolean =>
  other.host === store.processes.self.host && !isSameBoot(other, store.processes.self)

/** Whether a process can no longer touch the files of this machine. */
export const isDeadHere = (store: Store, other: ProcessIdentity): boolean =>
  store.processes.isProvablyDead(other) || hasRebootedSince(store, other)

/** Watches one owner. Each look tells what is known so far. */
export function observe(store: Store, owner: Owner): () => Promise<'alive' | 'unsure' | 'gone'> {
  let seen: { revision: number; at: number; silence: number } | undefined
  return async () => {
    if (owner.store !== store.id || store.processes.isProvablyDead(owner.process)) return 'gone'
    const record = await store.records.get(OWNERS + owner.id)
    if (!record) return 'gone'
    const [before, at] = [seen, performance.now()]
    seen = { revision: record.revision, at, silence: 0 }
    if (before?.revision !== record.revision) return before ? 'alive' : 'unsure'
    // While the observer could not look, the owner may have been just as unable to beat.
    seen.silence = before.silence + Math.min(at - before.at, store.lease / 4)
    if (seen.silence < store.lease) return 'unsure'
    // Removing the heartbeat spares other observers the wait, and tells the owner if it wakes.
    return (await store.records.remove(record.name, record.revision)) ? 'gone' : 'unsure'
  }
}

/** Waits until an owner's heartbeat shows it to be alive, or has been silent for the lease. */
export async function isAlive(store: Store, owner: Owner, signal?: AbortSignal): Promise<boolean> {
  for (const look = observe(store, owner); ; await sleep(store.lease / BEATS_PER_LEASE / 10, undefined, { signal })) {
    const verdict = await look()
    if (verdict !== 'unsure') return verdict === 'alive'
  }
}

/** Whether an owner is still on a session. This process knows for itself, and `isThere` judges any other. */
export async function isOn(
  store: Store,
  id: string,
  owner: Owner,
  isThere = (other: Owner) => isAlive(store, other),
): Promise<boolean> {
  const heartbeat = heartbeatOf(store)
  return owner.id === heartbeat.owner.id ? heartbeat.running.has(id) : isThere(owner)
}

/** Has an owner check that it still has a session, which it would otherwise learn only when it next wrote. */
export async function alertOwner(store: Store, id: string, owner: Owner): Promise<void> {
  const { owner: self, running } = heartbeatOf(store)
  if (owner.id !== self.id) {
    // Its next beat finds the record changed, and takes that for a lapse.
    const beat = await store.records.get(OWNERS + owner.id)
    if (beat) await store.records.put(beat.name, beat.value, beat.revision)
    return
  }
  await running.get(id)?.()
  // The id is free in this process only once the session has unwound.
  for (const deadline = performance.now() + store.lease; running.has(id) && performance.now() < deadline; )
    await sleep(5)
}

/** Whether a heartbeat's process is known to have ended, without waiting for its silence. */
function hasEnded(store: Store, { process, at = 0 }: Heartbeat): boolean {
  if (store.processes.isProvablyDead(process)) return true
  // Another machine can have this one's name, but cannot use a store on this one's disk.
  const mayBeElsewhere = store.folders.data === undefined && Date.now() - at < store.lease
  return hasRebootedSince(store, process) && !mayBeElsewhere
}

/** For listings: whether an owner that has not let go is known to be gone. */
export async function hasCrashed(store: Store, owner: Owner): Promise<boolean> {
  if (store.processes.isProvablyDead(owner.process)) return true
  if (owner.store !== store.id) return false
  const heartbeat = await readRebuildable(store, OWNERS + owner.id, isOwner)
  return !heartbeat || (!!heartbeat.value && hasEnded(store, heartbeat.value))
}

export const listHeartbeats = async (store: Store): Promise<Heartbeat[]> =>
  (await listRebuildable(store, OWNERS, isOwner)).flatMap(({ value }) => value ?? [])

/** Removes the heartbeats of processes that ended without closing the store. A live owner writes a damaged one anew. */
export async function sweepOwners(store: Store): Promise<void> {
  for (const { name, value, revision } of await listRebuildable(store, OWNERS, isOwner)) {
    if (!value || hasEnded(store, value)) await store.records.remove(name, revision)
  }
}
