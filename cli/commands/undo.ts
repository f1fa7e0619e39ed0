import { dirname } from 'node:path'
import type { Command } from 'commander'
import { appliedSessions, findUndoable, loadState, SessionError, type Store, undoChange } from '../../index.js'
import { examples } from '../arguments.js'
import { type MergeFlags, merging, withMergeFlags } from '../merging.js'
import { findPoint, sessionsHere } from '../names.js'
import { note } from '../output.js'
import { isFolder } from '../seed.js'
import { storeAction } from '../store.js'

export default (command: Command) =>
  withMergeFlags(command)
    .description('Take back one turn or step, and keep all that came after it, as git revert does.')
    .argument(
      '[id[@seq]]',
      "a step or a turn, or a session's last turn (default: the last turn that changed this folder)",
    )
    .addHelpText('after', examples('belay undo', 'belay undo 3f9a@41 --dry-run'))
    .action(storeAction(undo))

type Target = { readonly id: string; readonly dir: string; readonly seq?: number | undefined }

const upwardsFrom = (dir: string): string[] => (dir === '/' ? [dir] : [dir, ...upwardsFrom(dirname(dir))])

/** The sessions that have been applied to this folder, or to one around it. */
async function appliedHere(store: Store): Promise<Target[]> {
  const lists = upwardsFrom(process.cwd()).map(async (dir) =>
    (await appliedSessions(store, dir)).map((id) => ({ id, dir })),
  )
  return (await Promise.all(lists)).flat()
}

async function lastHere(store: Store): Promise<Target> {
  const targets = await appliedHere(store)
  for await (const { id, workspace, folder } of sessionsHere(store))
    if (workspace?.root === folder) targets.push({ id, dir: folder })
  let latest: (Target & { at: number }) | undefined
  for (const target of targets) {
    const found = await findUndoable(store, target.id, target.dir)
    if (found && found.at > (latest?.at ?? 0)) latest = { ...target, at: found.at }
  }
  if (latest) return latest
  throw new SessionError(
    'session_not_found',
    'No session has a turn left to undo in this folder. Name one from "belay ls".',
  )
}

/** This folder, if the session has been applied here. Otherwise the one that it works in. */
async function named(store: Store, name: string): Promise<Target> {
  const { id, seq } = await findPoint(store, name)
  const applied = (await appliedHere(store)).find((target) => target.id === id)
  const dir = applied?.dir ?? (await loadState(store, id)).workspace?.root
  if (dir !== undefined && isFolder(dir)) return { id, seq, dir }
  throw new SessionError(
    'no_workspace',
    `Session ${id} has no folder on this machine, and has not been applied to this one.`,
  )
}

async function undo(store: Store, name: string | undefined, options: MergeFlags) {
  const { id, dir, seq: at } = await (name === undefined ? lastHere(store) : named(store, name))
  const { undone } = await merging(dir, options, (flags) => undoChange(store, id, dir, { ...flags, at }))
  if (!options.json) note(`That is the ${undone.stepId === undefined ? 'turn' : 'step'} at ${id}@${undone.seq}.`)
}
