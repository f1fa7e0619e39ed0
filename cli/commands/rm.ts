import type { Command } from 'commander'
import { isRef, removeSession, removeSnapshot, type Store } from '../../index.js'
import { findNamed } from '../../server/names.js'
import { type CommonOptions, examples } from '../arguments.js'
import { note, print, printJson, suggestion } from '../output.js'
import { storeAction } from '../store.js'

const RANDOM = /^[0-9a-f]{20,}$/

type Options = CommonOptions & { force?: boolean }

export default (command: Command) =>
  command
    .description(
      'Remove sessions, with the folders that Belay made for them, or kept snapshots. This cannot be undone.',
    )
    .argument('<name...>', 'the id of a session or the ref of a snapshot, or four or more characters of a random one')
    .option('-f, --force', 'also remove a session that is live, or has inputs waiting')
    .addHelpText('after', examples('belay rm 3f9a 77c1 && belay gc'))
    .action(storeAction(remove))

async function remove(store: Store, names: string[], options: Options) {
  // Look up all names before removing any. Otherwise an ambiguous prefix could become unambiguous on the way.
  const targets = new Map<string, boolean>()
  for (const name of names) {
    const found = await findNamed(store, name)
    // Only random names can be cut short here. Removing job-1 twice must not remove job-10.
    if (found && (found.name === name || (name.length >= 4 && RANDOM.test(found.name))))
      targets.set(found.name, found.isRef)
    else targets.set(name, isRef(name))
  }
  for (const [name, isSnapshot] of targets) {
    const removed = isSnapshot
      ? await removeSnapshot(store, name).then(() => ({ ref: name }))
      : { sessionId: name, ...(await removeSession(store, name, { force: options.force })) }
    await (options.json ? printJson(removed) : print(name))
  }
  if (!options.json) note(`Free the space with: ${suggestion('gc')}`)
}
