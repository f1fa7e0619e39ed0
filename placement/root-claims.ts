import { sep } from 'node:path'
import { ignoreFull, SessionError } from '../errors.js'
import type { Owner } from '../events/types.js'
import { patiently } from '../journal/patience.js'
import { isDeadHere, presenceOf } from '../journal/presence.js'
import { randomSegment, segmentOf, updateRecord } from '../store-adapters/records.js'
import { perStore, type Store } from '../store-adapters/store.js'

// One record holds all the exclusive roots of a host, so that claims on nested roots contend.

type RootClaim = { token: string; root: string; sessionId: string; owner: Owner }

const rootsOf = (store: Store) => `roots/${segmentOf(store.processes.self.host)}`
const heldBy = perStore(() => new Set<string>())

const asFolder = (path: string) => (path.endsWith(sep) ? path : path + sep)
const overlap = (a: string, b: string) => asFolder(a).startsWith(asFolder(b)) || asFolder(b).startsWith(asFolder(a))

function changeClaims(store: Store, change: (claims: RootClaim[]) => RootClaim[]) {
  return updateRecord<RootClaim[]>(store, rootsOf(store), (before = []) => {
    const after = change(before)
    return after.length > 0 ? after : undefined
  })
}

/** In a full store they may stay, but a claim counts only while its owner lives. */
export const dropRootClaims = (store: Store, sessionId: string) =>
  changeClaims(store, (claims) => claims.filter((claim) => claim.sessionId !== sessionId)).catch(ignoreFull)

/** Claims a real path. `displaced` are sessions whose owners died on it, and whose processes may still be there. */
export async function claimRoot(store: Store, root: string, sessionId: string) {
  const { owner } = presenceOf(store)
  const held = heldBy(store)
  const token = randomSegment()
  const isOver = (claim: RootClaim) =>
    claim.owner.id === owner.id ? !held.has(claim.token) : isDeadHere(store, claim.owner.process)
  const release = async () => {
    held.delete(token)
    await patiently(store, () => changeClaims(store, (claims) => claims.filter((claim) => claim.token !== token)))
  }

  let displaced: string[] = []
  held.add(token)
  try {
    await changeClaims(store, (claims) => {
      const overlapping = claims.filter((claim) => overlap(claim.root, root))
      const rival = overlapping.find((claim) => !isOver(claim))
      if (rival) {
        const who = `session ${rival.sessionId} (pid ${rival.owner.process.pid})`
        throw new SessionError('root_busy', `${rival.root} is in use by ${who}. Shut that session down first.`)
      }
      displaced = overlapping.map((claim) => claim.sessionId)
      return [...claims.filter((claim) => !overlapping.includes(claim)), { token, root, sessionId, owner }]
    })
  } catch (error) {
    held.delete(token)
    // A write that failed may have been stored all the same.
    if (!(error instanceof SessionError)) await release().catch(() => {})
    throw error
  }
  return { displaced, release }
}
