import { resolve } from 'node:path'
import type { Command } from 'commander'
import { applyChanges, type Captured, findSessions, type SessionState, type Store, UsageError } from '../../index.js'
import { originOf, resolveMoment, seedOf } from '../../server/names.js'
import { clip, count, safe, shortRef } from '../../server/text.js'
import { type CommonOptions, examples, MOMENT_HELP } from '../arguments.js'
import { note, printChanges, printJson, suggestion } from '../output.js'
import { stopSignal } from '../signals.js'
import { storeAction } from '../store.js'

type Options = CommonOptions & { from?: string; dryRun?: boolean; all?: boolean }

export default (command: Command) =>
  command
    .description(
      'Write what a session changed into your own folder, around your edits. On a conflict nothing is written.',
    )
    .argument('<moment>', MOMENT_HELP)
    .argument('[dir]', 'your folder', '.')
    .option('--from <moment>', "only the changes since then (default: the seed; for a fork, its first ancestor's)")
    .option('-n, --dry-run', 'only check for conflicts, and list what would change')
    .option('-a, --all', 'also write what git ignores')
    .addHelpText('after', examples('belay apply 3f9a --dry-run', 'belay apply 3f9a@20 ~/repo --from 3f9a@12'))
    .action(storeAction(apply))

/** The session that a fork's work began in, as far back as this store still goes. */
async function firstAncestor(store: Store, { id, forkOf, createdAt }: SessionState): Promise<string> {
  if (!forkOf) return id
  const isThere = (await findSessions(store, forkOf.id)).includes(forkOf.id)
  const parent = isThere ? await originOf(store, forkOf.id) : undefined
  // A parent that is younger than its fork is another session, which reuses the id of a removed one.
  if (parent && parent.createdAt < createdAt) return parent.workspace ? firstAncestor(store, parent) : id
  note(`Session ${safe(forkOf.id)} is not in this store, so what it changed before the fork is left out.`)
  return id
}

async function baseOf(store: Store, state: SessionState | undefined, { from }: Options): Promise<Captured> {
  if (from !== undefined) return resolveMoment(store, from)
  if (state) return seedOf(store, await firstAncestor(store, await originOf(store, state.id)))
  throw new UsageError('invalid_argument', 'A ref has no seed to take its changes from. Name one with --from.')
}

async function apply(store: Store, name: string, dir: string, options: Options) {
  const { ref, capture, state } = await resolveMoment(store, name)
  const base = await baseOf(store, state, options)
  const { dryRun } = options
  // A first Ctrl-C lets it finish, so that the folder is not left half changed and the undo is printed.
  if (!dryRun) stopSignal()
  const settings = { dryRun, includeIgnored: options.all, baseCapture: base.capture, capture }
  const { changes, ignored, undo } = await applyChanges(store, base.ref, ref, dir, settings)
  const hasWritten = undo[0] !== undo[1]
  if (options.json)
    return printJson({ changes, ignored, undo: hasWritten ? { from: undo[0], ref: undo[1] } : undefined })

  await printChanges(changes)
  const passedOver = clip(ignored.join(', '), 300)
  const which = options.all ? 'may not have been captured' : 'git ignores (see --all) or .belayignore excludes'
  if (passedOver) note(`Passed over what ${which}: ${passedOver}`)
  const files = count(changes.length, 'file')
  if (!hasWritten) return note(dryRun ? `Would change ${files}.` : 'Nothing to change.')
  const undoing = suggestion('apply', '--from', shortRef(undo[0]), shortRef(undo[1]), resolve(dir))
  note(`Changed ${files}. To undo: ${undoing}`)
}
