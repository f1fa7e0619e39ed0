import type { Command } from 'commander'
import { connect } from '../../index.js'
import { type CommonOptions, examples, ID_HELP } from '../arguments.js'
import { resolveId } from '../names.js'
import { printJson } from '../output.js'
import { withStore } from '../store.js'
import { noteIfUnread } from '../unread.js'
import { readValue, TEXT_HELP, VALUE_HELP } from '../values.js'

type Options = CommonOptions & { key?: string; text?: boolean }

export default (command: Command) =>
  command
    .description("Answer the current turn's next question of this name, now or when it asks.")
    .argument('<id>', ID_HELP)
    .argument('<name>', "the question's name")
    .argument('<value>', VALUE_HELP)
    .option('--key <key>', 'telling with the same key again does nothing')
    .option('--text', TEXT_HELP)
    .addHelpText('after', examples("belay tell 3f9a hint 'the fault is in the parser'"))
    .action(async (session: string, name: string, given: string, options: Options) => {
      const value = await readValue(given, options)
      await withStore(options, async (store) => {
        const sessionId = await resolveId(store, session)
        await connect(store, sessionId).tell(name, value, { key: options.key })
        if (options.json) await printJson({ sessionId, name })
        else await noteIfUnread(store, sessionId, 'value')
      })
    })
