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
  cover: workspace?.cover,
})

/** What `--no-cover` sets. */
export interface Covering {
  cover?: boolean
}

export function rigOf(store: Store, code: Code, place: WorkspaceOptions | undefined, flags: Covering = {}) {
  const { loop, secrets } = code
  const workspace = place && { ...place, cover: flags.cover !== false && code.workspace?.cover }
  return createRig({ store, loop, secrets, workspace, onProgress: progressBar('Writing') })
}

/** Where a stored session's files were, unless the module names another such place. */
function placeOf(store: Store, code: Code, { workspace: last, owner }: SessionState): WorkspaceOptions | undefined {
  if (!last) return undefined
  const { placement, root, gitignore } = last
  if (code.workspace?.placement === placement) return code.workspace
  // An imported session's paths are another machine's, whatever is at them here.
  const isHere = owner?.store === store.id && existsSync(root)
  const dir = placement === 'per-session' ? dirname(root) : root
  return isHere ? { placement, dir, gitignore } : ownFolders(store, code, gitignore)
}

/** A rig to resume a stored session with. */
export const rigFor = (store: Store, code: Code, state: SessionState, flags?: Covering) =>
  rigOf(store, code, placeOf(store, code, state), flags)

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
