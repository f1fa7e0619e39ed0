import { resolve } from 'node:path'
import type { Command } from 'commander'
import { applyChanges, applySession, homeOf, type SessionState, type Store, UsageError } from '../../index.js'
import { safe } from '../../server/text.js'
import { examples, MOMENT_HELP } from '../arguments.js'
import { noteCommits } from '../commits.js'
import { type MergeFlags, merging, withMergeFlags } from '../merging.js'
import { isWithin, resolveMoment, seedOf } from '../names.js'
import { note, suggestion } from '../output.js'
import { storeAction } from '../store.js'

type Options = MergeFlags & { from?: string }

export default (command: Command) =>
  withMergeFlags(command)
    .description('Merge what a session changed into your own folder. On a conflict nothing is written.')
    .argument('<moment>', MOMENT_HELP)
    .argument('[dir]', 'your folder (default: the one that the seed came from, if you are in it)')
    .option(
      '--from <moment>',
      'the changes since then (default: since the last apply to that folder, or else the seed)',
    )
    .addHelpText(
      'after',
      examples(
        'belay apply 3f9a --dry-run',
        'belay apply 3f9a --path src',
        'belay apply 3f9a@20 ~/repo --from 3f9a@12',
      ),
    )
    .action(storeAction(apply))

async function defaultFolder(store: Store, { id, workspace }: SessionState): Promise<string> {
  const home = await homeOf(store, id)
  if (home !== undefined && isWithin(process.cwd(), home)) return home
  const isUnknown = home === undefined || (home === workspace?.root && workspace.placement === 'per-session')
  const why = isUnknown
    ? 'came from no folder that is still here'
    : `came from ${JSON.stringify(home)}, and you are outside that`
  throw new UsageError(
    'invalid_argument',
    `The files of session ${id} ${why}. Name the folder to write to, after the session.`,
  )
}

async function apply(store: Store, name: string, given: string | undefined, options: Options) {
  const { ref, capture, state } = await resolveMoment(store, name)
  const base = options.from === undefined ? undefined : await resolveMoment(store, options.from)
  const dir = given === undefined && state ? await defaultFolder(store, state) : resolve(given ?? '.')
  if (!state) {
    if (!base)
      throw new UsageError('invalid_argument', 'A ref has no seed to take its changes from. Name one with --from.')
    const captures = { baseCapture: base.capture, capture }
    await merging(dir, options, (flags) => applyChanges(store, base.ref, ref, dir, { ...flags, ...captures }))
    return
  }
  const { id, seq: to } = state
  const from = base && { ref: base.ref, capture: base.capture }
  const { changes, continues, missingParent } = await merging(dir, options, (flags) =>
    applySession(store, id, dir, { ...flags, to, from }),
  )
  if (missingParent && !from)
    note(`Session ${safe(missingParent)} is not in this store, so what it changed before the fork is left out.`)
  if (!options.json) await noteCommits(store, name, (base ?? (await seedOf(store, id))).ref, ref)
  if (continues && !from && changes.length === 0 && !options.json)
    note(`This folder has had that work. To bring it again: ${suggestion('apply', name, dir, '--from', `${id}@1`)}`)
}
