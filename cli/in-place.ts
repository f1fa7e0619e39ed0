import { execFile } from 'node:child_process'
import { readFileSync, statSync } from 'node:fs'
import { resolve } from 'node:path'
import { promisify } from 'node:util'
import { hasKind } from '../errors.js'
import {
  type Change,
  diff,
  readEvents,
  SessionError,
  type SessionState,
  type Store,
  snapshot,
  type WorkspaceOptions,
} from '../index.js'
import { safe } from '../server/text.js'

// Sessions that work in the user's own folder, beside the user.

export const here = (gitignore: boolean | undefined): WorkspaceOptions => ({
  placement: 'exclusive',
  dir: '.',
  gitignore,
})

/** Adds the way out to the error of a start in a folder that another session has. */
export function pointToSeed(error: unknown): never {
  const { cause } = error as Error
  const busy = hasKind(error, 'root_busy') ? error : hasKind(cause, 'root_busy') ? cause : undefined
  throw busy ? new SessionError('root_busy', `${busy.message} Or work in a copy, with --seed .`) : error
}

/** git's log of HEAD tells, whether the folder is a repository's top, a part of one or a worktree. */
async function hasHeadMoved(root: string, since: number): Promise<boolean> {
  const found = await promisify(execFile)('git', ['rev-parse', '--git-path', 'logs/HEAD'], { cwd: root }).catch(
    () => {},
  )
  const log = found && resolve(root, found.stdout.trim())
  if (!log || (statSync(log, { throwIfNoEntry: false })?.mtimeMs ?? 0) <= since) return false
  // A move is the commit before, the commit after, who made it and the second.
  const moves = [...readFileSync(log, 'latin1').matchAll(/^(\w+) (\w+) .*?> (\d+) /gm)]
  const first = moves.find(([, , , second]) => Number(second) >= Math.floor(since / 1000))
  return !!first && first[1] !== moves.at(-1)?.[2]
}

/** The paths that have changed outside any step since a rewind's target, and when that target was. */
async function editsSince(store: Store, { id, workspace }: SessionState, to: number) {
  const edited = new Set<string>()
  const add = async (from: string, ref: string) => {
    for (const { path } of await diff(store, from, ref)) edited.add(path)
  }
  let [last, at] = ['', 0]
  // A rewind keeps the edits that a turn found before its first step.
  let isKept = true
  for await (const event of readEvents(store, id)) {
    if (event.seq <= to) at = event.at
    if (event.type !== 'workspace.checkpointed') continue
    if (event.seq > to) isKept &&= event.cause === 'found' && event.turnId !== undefined
    if (!isKept && ['found', 'salvage', 'shutdown'].includes(event.cause)) await add(last, event.ref)
    last = event.ref
  }
  if (workspace) await add(last, await snapshot(store, workspace.root, { gitignore: workspace.gitignore, keep: false }))
  return { edited, at }
}

/** Throws if a rewind in the user's folder would take more than the session's own work. */
export async function checkRewind(
  store: Store,
  state: SessionState,
  { to, changes }: { to: number; changes: Change[] },
) {
  const { edited, at } = await editsSince(store, state, to)
  const lost = changes.filter(({ path }) => edited.has(path)).map(({ path }) => safe(path))
  const shown = lost.length > 5 ? [...lost.slice(0, 5), `and ${lost.length - 5} more`] : lost
  const objections = [
    ...(lost.length > 0 ? [`it would undo edits that no step made, to ${shown.join(', ')}`] : []),
    ...((await hasHeadMoved(state.workspace?.root ?? '', at))
      ? ["git's HEAD has moved since, and would stay where it is"]
      : []),
  ]
  if (objections.length === 0) return
  throw new SessionError(
    'folder_changed',
    `Session ${state.id} was not rewound: ${objections.join(', and ')}. Pass --force, or leave your folder alone with "belay fork ${state.id}@${to}".`,
  )
}
