import { heartbeatOf } from '../coordination/heartbeat.js'
import { SessionError, SessionOptionError } from '../errors.js'
import { isAtRest, leadersOf } from '../events/state.js'
import { findState } from '../journal/state-cache.js'
import { killTrees } from '../process/index.js'
import { identityOf, isEmpty } from '../workspace/index.js'
import { claimRoot, dropRootClaims, hasLeftRoot } from './root-claims.js'
import { StartNote, sweepStarts } from './start-notes.js'
import { type Holder, hasFolderHere, hasStoppedWriting, type Strategy, warnOfLeftover } from './strategy.js'

function checkIsEmpty(root: string): void {
  if (isEmpty(root)) return
  throw new SessionOptionError(
    'seed_root_not_empty',
    `${root} is not empty, so it cannot be seeded. Choose an empty folder.`,
  )
}

async function holdRoot(holder: Holder, root: string, force = false): Promise<void> {
  const { store, sessionId } = holder
  const { displaced, release } = await claimRoot(store, root, sessionId, force)
  holder.onRelease(({ straggler }) => {
    if (!straggler) return release()
    // The root stays claimed for as long as a step may write to it, but unwinding does not wait for that.
    straggler.then(release).catch(warnOfLeftover(store, root))
    return undefined
  })
  for (const other of displaced.filter((other) => other !== sessionId)) {
    const state = await findState(store, other)
    if (state) await killTrees(leadersOf(state))
  }
}

/** A person's folder, in which one session works at a time. */
export const exclusive: Strategy = {
  isOwn: false,
  isShared: false,
  isExclusive: true,

  async checkSeed(store, dir) {
    await sweepStarts(store)
    checkIsEmpty(dir)
  },

  async checkTakeover(store, last) {
    const { id, owner, workspace } = last
    if (!owner || hasStoppedWriting(store, last)) return
    // In these cases the claim on the root tells whether it is still in use.
    if (isAtRest(last) || owner.id === heartbeatOf(store).owner.id || owner.store !== store.id) return
    if (workspace && (await hasLeftRoot(store, workspace.root, owner))) return
    throw new SessionError(
      'session_busy',
      `Session ${id} may still be changing its files in pid ${owner.process.pid} on ${owner.process.host}. ` +
        'End that process, or if it has ended, resume with force.',
    )
  },

  async acquire(holder, root, seed) {
    await holdRoot(holder, root)
    if (seed === undefined) return { root }
    checkIsEmpty(root)
    const note = new StartNote(holder)
    const filling = { isOwn: false, root, identity: identityOf(root), seed }
    await note.write(filling)
    return { root, onStaged: (written) => note.write({ ...filling, written }), onCommitted: () => note.drop() }
  },

  async recover(holder, root, last, force) {
    await holdRoot(holder, root, force)
    // If the session has been live in this very folder, then it is empty because someone emptied it.
    const wasInUse = hasFolderHere(holder.store, last) && last.workspace?.root === root && last.hasBeenLive
    return { root, isBare: isEmpty(root) && !wasInUse }
  },

  async release(store, sessionId) {
    await dropRootClaims(store, sessionId)
    return false
  },
}
