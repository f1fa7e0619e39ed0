import type { Command } from 'commander'
import { loadState, rewindSession, type Store, UsageError } from '../../index.js'
import { count } from '../../server/text.js'
import { type CommonOptions, examples } from '../arguments.js'
import { checkRewind, here } from '../in-place.js'
import { findPoint } from '../names.js'
import { note, noteTorn, printChanges, printJson, suggestion } from '../output.js'
import { builtInCode } from '../rigs.js'
import { storeAction } from '../store.js'

type Options = CommonOptions & { dryRun?: boolean; force?: boolean }

export default (command: Command) =>
  command
    .description(
      "Take a session's files and memory back to the last turn boundary at or before an event. Nothing is lost.",
    )
    .argument('<id@seq>', 'the moment to go back to')
    .option('-n, --dry-run', 'only list what would change')
    .option('-f, --force', "in your own folder: even if edits of yours would go, or git's HEAD has moved")
    .addHelpText('after', examples('belay rewind 3f9a@12 --dry-run', 'belay rewind 3f9a@12'))
    .action(storeAction(rewind))

async function rewind(store: Store, name: string, options: Options) {
  const { id, seq } = await findPoint(store, name)
  if (seq === undefined)
    throw new UsageError('invalid_argument', `Say how far back, as ${id}@SEQ, with a seq from "belay log ${id}".`)
  const state = await loadState(store, id)
  const isInPlace = state.workspace?.placement === here(false).placement && (await builtInCode(state))
  if (isInPlace && !options.force && !options.dryRun)
    await checkRewind(store, state, await rewindSession(store, id, seq, { dryRun: true }))
  const { changes, tornFiles, to, undo } = await rewindSession(store, id, seq, { dryRun: options.dryRun })
  noteTorn(tornFiles)
  if (options.json) return printJson({ sessionId: id, to, changes, undo })
  await printChanges(changes)
  const files = count(changes.length, 'file')
  if (undo === undefined) return note(`Would rewind to ${id}@${to}, changing ${files}.`)
  note(
    `Rewound to ${id}@${to}, changing ${files}. To undo: ${suggestion('rewind', `${id}@${undo}`, ...(options.force ? ['--force'] : []))}`,
  )
}
