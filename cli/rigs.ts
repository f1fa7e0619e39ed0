import { agentOf } from '../events/index.js'
import {
  type Captured,
  createRig,
  findWorkspace,
  perSessionWorkspace,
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

/** The code of a session that needs no module: one of `belay run` or of `belay agent`. */
export async function builtInCode({ loop }: Pick<SessionState, 'loop'>): Promise<Code | undefined> {
  const agent = agentOf(loop)
  if (agent) return (await import('../loops/agents/index.js')).recordAgent(agent)
  return loop === shellLoop.name ? { loop: shellLoop } : undefined
}

/** A folder for each session: where the module says, else with the store. */
export const ownFolders = (store: Store, { workspace }: Code, gitignore = workspace?.gitignore): WorkspaceOptions => ({
  ...perSessionWorkspace(store, workspace),
  gitignore,
})

/** What `--no-cover` sets. */
export interface CoverFlag {
  cover?: boolean
}

export function rigOf(store: Store, code: Code, place: WorkspaceOptions | undefined, flags: CoverFlag = {}) {
  const { loop, secrets } = code
  const workspace = place && { ...place, cover: flags.cover !== false && code.workspace?.cover }
  return createRig({ store, loop, secrets, workspace, onProgress: progressBar('Writing') })
}

/** Where a stored session's files were. The module's workspace wins if it has the same placement. */
function placeOf(store: Store, code: Code, state: SessionState): WorkspaceOptions | undefined {
  const { workspace: last } = state
  if (!last) return undefined
  if (code.workspace?.placement === last.placement) return code.workspace
  return findWorkspace(store, state) ?? ownFolders(store, code, last.gitignore)
}

/** A rig to resume a stored session with. */
export const rigFor = (store: Store, code: Code, state: SessionState, flags?: CoverFlag) =>
  rigOf(store, code, placeOf(store, code, state), flags)

/** What the commands that make a session take, besides its seed. */
export interface NewSessionFlags {
  id?: string
  label?: Record<string, string>
}

export const sessionOptions = ({ id, label = {} }: NewSessionFlags, seed?: Captured): SessionOption[] => [
  withLabels(label),
  ...(id === undefined ? [] : [withSessionId(id)]),
  ...(seed === undefined ? [] : [withSeedSnapshot(seed.ref, { capture: seed.capture })]),
]
