import { messageOf } from '../errors.js'
import { isAtRest, type SessionState } from '../events/state.js'
import type { Placement, Workspace } from '../events/types.js'
import { isDeadHere } from '../processes.js'
import type { Store } from '../store-adapters/store.js'
import { isHere, type SeedOptions } from '../workspace/index.js'

export interface WorkspaceOptions {
  readonly placement: Placement
  readonly dir: string
  /** Whether checkpoints also leave out what git ignores. */
  readonly gitignore?: boolean
  /** With false, commands run as they are, although the files may point at an earlier folder of theirs. */
  readonly cover?: boolean
}

/** The session that a folder is taken for. */
export interface Holder {
  readonly store: Store
  readonly sessionId: string
  /** Notes something to give back when the session unwinds, however far it got. The newest goes first. */
  onRelease(release: (how: Release) => unknown): void
}

export interface Release {
  /** A first start that did not reach `live`. */
  readonly isFailedStart: boolean
  /** Another owner has the session now. */
  readonly isLost: boolean
  /** Whether the session got as far as opening its files. */
  readonly wasOpened: boolean
  /** A step that was told to stop and has not, so it may still write. */
  readonly straggler: Promise<unknown> | undefined
}

export interface Acquired {
  readonly root: string
  readonly onStaged?: SeedOptions['onStaged']
  /** Call it once the session's first append is durable. */
  readonly onCommitted?: () => Promise<void>
}

export interface Recovered {
  readonly root: string
  /** Whether the folder holds none of the session's files yet. */
  readonly isBare: boolean
}

/** One way to give sessions a folder. Every `dir` that it is given is a real path, and exists. */
export interface Strategy {
  /** Belay made the folder, so it may roll the files back and remove them. Otherwise they are a person's. */
  readonly isOwn: boolean
  /** Other sessions write there too, so a checkpoint may be torn, and nothing can be restored. */
  readonly isShared: boolean
  /** Whether every owner works at the same path, and has it to itself. A last owner may then be in the way. */
  readonly isExclusive: boolean

  /** Refuses a seed that could not be written. Here `dir` may not exist yet. */
  checkSeed?(store: Store, dir: string): Promise<void>
  /** Refuses to resume a session whose last owner may still be writing where the next would. */
  checkTakeover?(store: Store, last: SessionState): Promise<void>
  /** Takes a folder for a new session. */
  acquire(holder: Holder, dir: string, seed: string | undefined): Promise<Acquired>
  /** Takes a folder for a stored session: the one that it had, if that is safe. */
  recover(holder: Holder, dir: string, last: SessionState, force: boolean): Promise<Recovered>
  /** Gives up a folder that a removed session once had. Resolves to true if the folder went too. */
  release(store: Store, sessionId: string, workspace: Workspace): Promise<boolean>
}

/** Whether the very folder that the session last used is here. An imported session's never is. */
export const hasFolderHere = (store: Store, { owner, workspace }: SessionState): boolean =>
  workspace !== undefined && owner?.store === store.id && isHere(workspace)

/** Whether the last owner, who is gone as far as the journal goes, is also sure to write no more files. */
export function hasStoppedWriting(store: Store, last: SessionState): boolean {
  const { owner, filesLeft } = last
  return !owner || (isAtRest(last) && filesLeft !== 'busy') || isDeadHere(store.processes, owner.process)
}

export const warnOfLeftover = (store: Store, root: string) => (cause: unknown) =>
  store.warn('cleanup_failed', `${root} could not be given up: ${messageOf(cause)}`, { cause })
