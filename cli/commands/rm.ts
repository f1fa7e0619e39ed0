import type { Command } from 'commander'
import { hasKind, messageOf } from '../../errors.js'
import {
  findEdits,
  isRef,
  listSnapshots,
  removeSession,
  removeSnapshot,
  SessionError,
  SnapshotError,
  type Store,
  UsageError,
} from '../../index.js'
import { clip, count } from '../../server/text.js'
import { type CommonOptions, examples } from '../arguments.js'
import { type Filters, filterSessions, hasFilter, noteNoSessions, withFilters } from '../filters.js'
import { expandLast, findNamed } from '../names.js'
import { note, oneLine, print, printJson, suggestion } from '../output.js'
import { unlessUnreadable } from '../overview.js'
import { storeAction } from '../store.js'

const RANDOM = /^[0-9a-f]{20,}$/
/** Even `git status` rewrites git's index, so a change to that is no sign of work. */
const GIT_INDEX = /(^|\/)\.git\/index$/

type Options = CommonOptions & Filters & { force?: boolean; dryRun?: boolean }

export default (command: Command) =>
  withFilters(command)
    .description(
      'Remove sessions, with the folders that Belay made for them, or kept snapshots. This cannot be undone.',
    )
    .argument('[name...]', 'the id of a session or the ref of a snapshot, or four or more characters of a random one')
    .option('-n, --dry-run', 'only list what would be removed')
    .option('-f, --force', 'also remove a session that is live, has inputs waiting, or has edits in its folder')
    .addHelpText('after', examples('belay rm 3f9a 77c1 && belay gc', 'belay rm --folder . --older 7d --dry-run'))
    .action(storeAction(remove))

async function remove(store: Store, names: string[], options: Options) {
  if (names.length > 0 === hasFilter(options))
    throw new UsageError('invalid_argument', 'Give either names, or filters such as --older 7d. See "belay help rm".')
  const removed = names.length > 0 ? await removeNamed(store, names, options) : await removeMatching(store, options)
  if (options.json || removed === 0) return
  note(options.dryRun ? `Would remove ${count(removed, 'item')}.` : `Free the space with: ${suggestion('gc')}`)
}

async function removeNamed(store: Store, names: string[], options: Options): Promise<number> {
  // Look up all names before removing any. Otherwise an ambiguous prefix could become unambiguous on the way.
  const targets = new Map<string, boolean>()
  for (const given of names) {
    const name = await expandLast(store, given)
    const found = await findNamed(store, name)
    // Only random names can be cut short here. Removing job-1 twice must not remove job-10.
    if (found && (found.name === name || (name.length >= 4 && RANDOM.test(found.name))))
      targets.set(found.name, found.isRef)
    else targets.set(name, isRef(name))
  }
  for (const [name, isSnapshot] of targets) await (isSnapshot ? removeKept : removeOne)(store, name, options)
  return targets.size
}

/** A session that is refused does not keep the others from going. */
async function removeMatching(store: Store, options: Options): Promise<number> {
  const matching: { id: string; upTo: number | undefined }[] = []
  // One that runs after it was listed may no longer match. A damaged one has no seq to go by.
  for await (const { id, seq } of filterSessions(store, options))
    matching.push({ id, upTo: options.force || seq === 0 ? undefined : seq })
  if (matching.length === 0 && !options.json) noteNoSessions(options)
  let kept = 0
  for (const { id, upTo } of matching) {
    await removeOne(store, id, options, upTo).catch((error: unknown) => {
      if (!hasKind(error, 'session_busy', 'folder_changed', 'capture_failed', 'newer_format')) throw error
      note(oneLine(messageOf(error)))
      kept++
    })
  }
  if (kept > 0) throw new SessionError('session_busy', `Of ${count(matching.length, 'session')}, ${kept} must stay.`)
  return matching.length
}

async function checkNoEdits(store: Store, id: string) {
  const edits = (await findEdits(store, id).catch(unlessUnreadable))?.filter((path) => !GIT_INDEX.test(path))
  if (!edits?.length) return
  throw new SessionError(
    'folder_changed',
    `Session ${id} has edits in its folder that are saved nowhere: ${clip(edits.join(', '), 300)}. ` +
      `See them with "belay diff ${id}", or pass --force.`,
  )
}

async function removeOne(store: Store, id: string, { force, dryRun, json }: Options, upTo?: number) {
  if (!force) await checkNoEdits(store, id)
  const removed = await removeSession(store, id, { force, dryRun, upTo })
  await (json ? printJson({ sessionId: id, ...removed }) : print(id))
}

async function removeKept(store: Store, ref: string, { dryRun, json }: Options) {
  if (!dryRun) await removeSnapshot(store, ref)
  else if (!(await listSnapshots(store)).some((kept) => kept.ref === ref))
    throw new SnapshotError('snapshot_not_found', `This store keeps no snapshot ${ref}.`)
  await (json ? printJson({ ref }) : print(ref))
}
