import { messageOf } from '../errors.js'
import type { Owner } from '../events/types.js'
import { isProcessIdentity } from '../processes.js'
import { listRebuildable, randomSegment, writeRecord } from '../store-adapters/records.js'
import { perStore, type Store } from '../store-adapters/store.js'
import type { Versioned } from './versions.js'

// Each open store that owns sessions rewrites one record, again and again, to show that its process is alive.

export const OWNERS = 'owners/'
const BEATS_PER_LEASE = 10

/** `at` is when it was written, by the owner's clock. Belay 0.1.0 wrote neither field. */
type Heartbeat = Owner & { readonly at?: number; readonly supervises?: readonly Versioned[] }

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
  const supervised = new Set<Versioned>()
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
    async supervise(loop: Versioned, isOn: boolean): Promise<void> {
      if (isOn) supervised.add(loop)
      else supervised.delete(loop)
      await beating?.catch(() => {})
      await beatQuietly()
    },
  }
})

export const listHeartbeats = async (store: Store): Promise<Heartbeat[]> =>
  (await listRebuildable(store, OWNERS, isOwner)).flatMap(({ value }) => value ?? [])
