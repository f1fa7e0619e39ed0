import type { Command } from 'commander'
import { type Ask, connect, SessionError, type SessionState, UsageError } from '../../index.js'
import { type CommonOptions, examples, ID_HELP } from '../arguments.js'
import { resolveState } from '../names.js'
import { printJson } from '../output.js'
import { withStore } from '../store.js'
import { noteIfUnread } from '../unread.js'
import { readValue, TEXT_HELP, VALUE_HELP } from '../values.js'

export default (command: Command) =>
  command
    .description("Answer a session's open question. The first answer wins.")
    .argument('<id>', ID_HELP)
    .argument('<question>', 'its name or its id, as "belay ls" shows them')
    .argument('<value>', VALUE_HELP)
    .option('--text', TEXT_HELP)
    .addHelpText('after', examples('belay answer 3f9a approve true'))
    .action(async (name: string, question: string, given: string, options: CommonOptions & { text?: boolean }) => {
      const value = await readValue(given, options)
      await withStore(options, async (store) => {
        const state = await resolveState(store, name)
        const { askId } = findAsk(state, question)
        await connect(store, state.id).answer(askId, value)
        if (options.json) await printJson({ sessionId: state.id, askId })
        else await noteIfUnread(store, state.id, 'answer')
      })
    })

function findAsk({ id, asks }: SessionState, question: string): Ask {
  const list = (some: readonly Ask[]) => some.map(({ name, askId }) => `${name} (${askId})`).join(', ')
  const matches = asks.filter(({ askId, name }) => askId === question || name === question)
  if (matches.length > 1)
    throw new UsageError('ambiguous_name', `"${question}" could be ${list(matches)}. Give its id.`)
  if (matches[0]) return matches[0]
  const open = asks.length > 0 ? `These are open: ${list(asks)}.` : 'It has none.'
  throw new SessionError('ask_not_open', `Session ${id} has no open question "${question}". ${open}`)
}
