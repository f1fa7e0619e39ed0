import { heartbeatOf, isOwner } from '../coordination/heartbeat.js'
import { judgeOwner } from '../coordination/liveness.js'
import { ignoreFull, SessionError } from '../errors.js'
import type { Owner } from '../events/types.js'
import { isWithin } from '../process/index.js'
import { isSameBoot } from '../processes.js'
import { listRebuildable, randomSegment, segmentOf, updateRebuildable } from '../store-adapters/records.js'
import { perStore, type Store } from '../store-adapters/store.js'
import { identityOf } from '../workspace/index.js'
import type { FolderLock } from './folder-lock.js'

// A lock on the folder keeps out every process of this kernel. A claim in the store names the holder, and keeps out
// those whom the lock cannot reach. One record has all the claims of a host, so that those on nested roots contend.

interface RootClaim {
  readonly token: string
  readonly root: string
  readonly sessionId: string
  readonly owner: Owner
  /** Belay 0.1.0 noted no identity, and took no lock. */
  readonly identity?: string | undefined
  readonly isLocked?: boolean
}

const ROOTS = 'roots/'
const rootsOf = (store: Store) => ROOTS + segmentOf(store.processes.self.host)
const heldBy = perStore(() => new Set<string>())

const areClaims = (value: unknown): value is RootClaim[] =>
  Array.isArray(value) && value.every((claim) => typeof claim?.root === 'string' && isOwner(claim.owner))

const changeClaims = (
  store: Store,
  name: string,
  change: (claims: RootClaim[]) => Promise<RootClaim[]> | RootClaim[],
) =>
  updateRebuildable(store, name, areClaims, async (before = []) => {
    const after = await change(before)
    return after.length > 0 ? after : undefined
  })

/** The claims of all hosts, each with the name of its record. */
async function findClaims(store: Store, matches: (claim: RootClaim) => boolean) {
  const records = await listRebuildable(store, ROOTS, areClaims)
  return records.flatMap(({ name, value = [] }) => value.filter(matches).map((claim) => ({ name, claim })))
}

const dropClaim = (store: Store, name: string, token: string) =>
  changeClaims(store, name, (claims) => claims.filter((claim) => claim.token !== token))

/** In a full store they may stay, but a claim counts only while its owner lives. */
export async function dropRootClaims(store: Store, sessionId: string): Promise<void> {
  for (const { name, claim } of await findClaims(store, (claim) => claim.sessionId === sessionId))
    await dropClaim(store, name, claim.token).catch(ignoreFull)
}

/** Its library is loaded only by those who need it. */
const tryLock = async (store: Store, root: string) =>
  store.processes.locksFolders ? (await import('./folder-lock.js')).lockFolder(root) : undefined

/** Whether having the lock proves that this claim's holder has lost it, and so has ended. */
const isDisproved = (store: Store, { isLocked, owner }: RootClaim, lock: FolderLock | undefined) =>
  !!isLocked && !!lock && (lock.isLocal || isSameBoot(owner.process, store.processes.self))

/** Whether an owner that had this root has certainly ended, even where its process cannot be seen. */
export async function hasLeftRoot(store: Store, root: string, { id }: Owner): Promise<boolean> {
  const identity = identityOf(root)
  const [found] = await findClaims(store, (claim) => claim.owner.id === id && claim.identity === identity)
  const lock = found && identity ? await tryLock(store, root) : undefined
  if (!found || !lock || lock === 'busy') return false
  lock.release()
  return isDisproved(store, found.claim, lock)
}

function rootBusy(root: string, rival: RootClaim | undefined) {
  const { pid, host } = rival?.owner.process ?? {}
  const message = rival
    ? `${rival.root} is in use by session ${rival.sessionId} (pid ${pid} on ${host}). Shut that session down first.`
    : `${root}, or a folder around or in it, is in use by a session of another store or container. Shut that down first.`
  return new SessionError('root_busy', message)
}

/**
 * Claims a real path. `displaced` are sessions whose owners died on it, and whose processes may still be there.
 * `force` overrides the session's own earlier claims, but not a lock, which proves that its holder lives.
 */
export async function claimRoot(store: Store, root: string, sessionId: string, force: boolean) {
  const { owner } = heartbeatOf(store)
  const { self } = store.processes
  const identity = identityOf(root)

  function isInTheWay(claim: RootClaim): boolean {
    if (identity && claim.identity === identity) return true
    const overlaps =
      claim.owner.process.host === self.host && (isWithin(root, claim.root) || isWithin(claim.root, root))
    // Two machines or containers can have one hostname, and each its own folder at that path.
    return (
      overlaps &&
      (claim.owner.process.space === self.space || !claim.identity || claim.identity === identityOf(claim.root))
    )
  }

  const lock = await tryLock(store, root)
  if (lock === 'busy') throw rootBusy(root, (await findClaims(store, isInTheWay))[0]?.claim)
  const held = heldBy(store)
  const own: RootClaim = { token: randomSegment(), root, sessionId, owner, identity, isLocked: !!lock }
  const displaced: string[] = []

  const displace = async (claim: RootClaim) => {
    // A silent holder under this kernel may only be frozen. For one under another, silence is all there is to go by.
    const isElsewhere = !isSameBoot(claim.owner.process, self)
    const hasEnded = async () => {
      const verdict = await judgeOwner(store, claim.owner, { wait: isElsewhere })
      return verdict === 'dead' || (verdict === 'silent' && isElsewhere)
    }
    const isOver =
      claim.owner.id === owner.id ? !held.has(claim.token) : isDisproved(store, claim, lock) || (await hasEnded())
    if (!isOver) throw rootBusy(root, claim)
    displaced.push(claim.sessionId)
  }
  const release = async () => {
    held.delete(own.token)
    lock?.release()
    await store.retry(() => dropClaim(store, rootsOf(store), own.token))
  }

  held.add(own.token)
  try {
    if (force) await dropRootClaims(store, sessionId)
    await changeClaims(store, rootsOf(store), async (claims) => {
      for (const claim of claims.filter(isInTheWay)) if (claim.token !== own.token) await displace(claim)
      return [...claims.filter((claim) => !isInTheWay(claim)), own]
    })
    // Only now, so that of two hosts that claim at once, at least one sees the other.
    for (const { name, claim } of await findClaims(store, (claim) => claim.token !== own.token && isInTheWay(claim))) {
      await displace(claim)
      await dropClaim(store, name, claim.token)
    }
  } catch (error) {
    // A write that failed may have been stored all the same.
    await release().catch(() => {})
    throw error
  }
  return { displaced, release }
}
