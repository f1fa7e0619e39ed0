import { existsSync } from 'node:fs'
import { dirname } from 'node:path'
import {
  type Captured,
  createRig,
  defaultSessionsDir,
  type SessionOption,
  type SessionState,
  type Store,
  type WorkspaceOptions,
  withLabels,
  withSeedSnapshot,
  withSessionId,
} from '../index.js'
import { shellLoop } from '../loops/shell.js'
import type { LoopModule } from './module.js'
import { progressBar } from './output.js'

export type Code = Pick<LoopModule, 'loop' | 'workspace' | 'secrets'>

export const SHELL: Code = { loop: shellLoop }

export const isShell = ({ loop }: Pick<SessionState, 'loop'>) => loop === shellLoop.name

/** A folder for each session: where the module says, else with the store. */
export const ownFolders = (store: Store, { workspace }: Code, gitignore = workspace?.gitignore): WorkspaceOptions => ({
  placement: 'per-session',
  dir: workspace?.placement === 'per-session' ? workspace.dir : defaultSessionsDir(store),
  gitignore,
})

export const rigOf = (store: Store, { loop, secrets }: Code, workspace: WorkspaceOptions | undefined) =>
  createRig({ store, loop, secrets, workspace, onProgress: progressBar('Writing') })

/** A rig that finds a stored session's files where they were, unless the module names another such place. */
export function rigFor(store: Store, code: Code, { workspace: last, owner }: SessionState) {
  if (!last) return rigOf(store, code, undefined)
  const { placement, root, gitignore } = last
  if (code.workspace?.placement === placement) return rigOf(store, code, code.workspace)
  // An imported session's paths are another machine's, whatever is at them here.
  const isHere = owner?.store === store.id && existsSync(root)
  const dir = placement === 'per-session' ? dirname(root) : root
  return rigOf(store, code, isHere ? { placement, dir, gitignore } : ownFolders(store, code, gitignore))
}

/** What the commands that make a session take, besides its seed. */
export interface Naming {
  id?: string
  label?: Record<string, string>
}

export const sessionOptions = ({ id, label = {} }: Naming, seed?: Captured): SessionOption[] => [
  withLabels(label),
  ...(id === undefined ? [] : [withSessionId(id)]),
  ...(seed === undefined ? [] : [withSeedSnapshot(seed.ref, { capture: seed.capture })]),
]
