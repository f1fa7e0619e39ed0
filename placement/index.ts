import { existsSync } from 'node:fs'
import { dirname } from 'node:path'
import type { SessionState } from '../events/state.js'
import type { Placement, Workspace } from '../events/types.js'
import { checkOptions, is, type Rules } from '../options.js'
import type { Store } from '../store-adapters/store.js'
import { ensureFolder, type FolderOptions, identityOf, removeIfEmpty } from '../workspace/index.js'
import { exclusive } from './exclusive.js'
import { defaultSessionsDir, perSession } from './per-session.js'
import { shared } from './shared.js'
import { sweepStarts } from './start-notes.js'
import type { Holder, Strategy, WorkspaceOptions } from './strategy.js'

// Where a session's files live. Other code asks a strategy what it allows, and never which one it is.

export { FolderCache } from './folder-cache.js'
export { canSpareFolder, compareFolder, hasLeftFolder, isFullySaved } from './left-folders.js'
export { clearFormerFolder, defaultSessionsDir, sessionIdOf } from './per-session.js'
export { sweepStarts } from './start-notes.js'
export {
  type Acquired,
  type Holder,
  hasFolderHere,
  type Strategy,
  type WorkspaceOptions,
  warnOfLeftover,
} from './strategy.js'

const STRATEGIES: Record<Placement, Strategy> = { 'per-session': perSession, exclusive, shared }

export const WORKSPACE_OPTIONS: Rules<WorkspaceOptions> = {
  placement: is.required(is.oneOf(...(Object.keys(STRATEGIES) as Placement[]))),
  dir: is.required(is.filledString),
  gitignore: is.boolean,
  cover: is.boolean,
}

type Placed = { readonly placement: Placement }

export const strategyOf = ({ placement }: Placed): Strategy => STRATEGIES[placement]

const workspaceAt = (root: string, { placement, gitignore = false }: WorkspaceOptions): Workspace => ({
  placement,
  root,
  identity: identityOf(root) ?? '',
  gitignore,
})

/** Takes a folder for a new session. */
export async function acquire(holder: Holder, options: WorkspaceOptions, seed: string | undefined) {
  const strategy = strategyOf(options)
  await sweepStarts(holder.store)
  const { root: dir, made } = ensureFolder(options.dir)
  // Other starts may be about to use a folder for sessions' folders, so that one stays.
  if (made && !strategy.isOwn) holder.onRelease(({ isFailedStart }) => isFailedStart && removeIfEmpty(dir))
  const acquired = await strategy.acquire(holder, dir, seed)
  return { ...acquired, workspace: workspaceAt(acquired.root, options) }
}

/** Takes a folder for a stored session. */
export async function recover(holder: Holder, options: WorkspaceOptions, last: SessionState, force = false) {
  const { root, isBare } = await strategyOf(options).recover(holder, ensureFolder(options.dir).root, last, force)
  return { workspace: workspaceAt(root, options), isBare }
}

/** Gives up the folders that a removed session has had, and resolves to those that went with it. */
export async function release(store: Store, sessionId: string, workspaces: readonly Workspace[]): Promise<string[]> {
  const removed: string[] = []
  for (const workspace of new Map(workspaces.map((each) => [`${each.identity} ${each.root}`, each])).values()) {
    if (await strategyOf(workspace).release(store, sessionId, workspace)) removed.push(workspace.root)
  }
  return removed
}

/** Any files can be rebuilt in a folder of Belay's own, but a person's folder cannot stand in for other files. */
export const canMove = (from: Placed | undefined, to: Placed | undefined): boolean =>
  from?.placement === to?.placement || (!!from && !!to && strategyOf(to).isOwn)

export function folderOptionsOf(workspace: Workspace): FolderOptions {
  const { isOwn } = strategyOf(workspace)
  return { own: isOwn, personal: !isOwn, gitignore: workspace.gitignore }
}

/** The options with which a rig would find a stored session's folder again, or undefined if that is not here. */
export function findWorkspace(store: Store, { workspace, owner }: SessionState): WorkspaceOptions | undefined {
  // An imported session's paths are another machine's, whatever is at them here.
  if (!workspace || owner?.store !== store.id || !existsSync(workspace.root)) return undefined
  const { placement, root, gitignore } = workspace
  return { placement, dir: strategyOf(workspace).isOwn ? dirname(root) : root, gitignore }
}

/** The same options, but with a folder for each session: in their `dir` if that is what it is for, else with the store. */
export const perSessionWorkspace = (store: Store, options?: WorkspaceOptions): WorkspaceOptions => ({
  ...(options && checkOptions('perSessionWorkspace', options, WORKSPACE_OPTIONS)),
  placement: 'per-session',
  dir: options && strategyOf(options).isOwn ? options.dir : defaultSessionsDir(store),
})
