import type { Command } from 'commander'
import { agentOf } from '../../events/index.js'
import { type Store, withForkOf, withSignal } from '../../index.js'
import { type CommonOptions, examples, labels, sessionId } from '../arguments.js'
import { stateOf } from '../foreground.js'
import { loadModule } from '../module.js'
import { originOf, resolvePoint } from '../names.js'
import { note, noteTorn, print, printJson, suggestion } from '../output.js'
import { builtInCode, type NewSessionFlags, ownFolders, rigOf, sessionOptions } from '../rigs.js'
import { SHELL } from '../shell.js'
import { stoppable } from '../signals.js'
import { withStore } from '../store.js'

type Options = CommonOptions & NewSessionFlags & { loop?: string }

export default (command: Command) =>
  command
    .description("Start a session with another's files and memory at one moment, and print its id.")
    .argument('<id[@seq]>', 'the moment to start from')
    .option(
      '--loop <module>',
      'its loop, which carries on an open turn, paused (default: for belay run, or the same agent)',
    )
    .option('--id <id>', 'the id of the fork', sessionId)
    .option('--label <name=value>', 'label the fork (repeatable)', labels)
    .addHelpText(
      'after',
      examples('belay run --session "$(belay fork 3f9a@12)" -- npm test', 'belay fork 3f9a@12 --loop ./fixer.js'),
    )
    .action((name: string, options: Options) =>
      stoppable((signal) => withStore(options, (store) => fork(store, name, options, signal))),
    )

async function fork(store: Store, name: string, options: Options, signal: AbortSignal) {
  const module = options.loop === undefined ? undefined : await loadModule(options.loop)
  const { id, seq } = await resolvePoint(store, name)
  const { workspace, loop } = await originOf(store, id)
  const code = module ?? (await builtInCode({ loop })) ?? SHELL
  // A fork gets a folder of its own, since the original may be using the module's. Commands always need a folder.
  const folders = workspace || !module ? ownFolders(store, code, workspace?.gitignore) : undefined
  const session = await rigOf(store, code, folders).newSession(
    withForkOf(id, { at: seq }),
    withSignal(signal),
    ...sessionOptions(options),
  )
  const { tornFiles } = stateOf(session)
  await session.shutdown()

  const { forkOf, ref, turn } = stateOf(session)
  noteTorn(tornFiles)
  if (options.json) return printJson({ sessionId: session.id, forkOf, ref, root: session.root, paused: !!turn })
  await print(session.id)
  const agent = !module && agentOf(loop)
  if (agent) note(`Go on from there with: ${suggestion('agent', '--session', session.id, '--', agent)}`)
  else if (options.loop === undefined)
    note(`Run a command in it with: ${suggestion('run', '--session', session.id, '--', 'COMMAND')}`)
  else if (turn)
    note(
      `Its turn is paused. Run the next step with: ${suggestion('resume', session.id, '--loop', options.loop, '--step')}`,
    )
}
