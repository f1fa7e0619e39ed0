import type { Command } from 'commander'
import { connect, loadState, type Store } from '../../index.js'
import { safe } from '../../server/text.js'
import { type CommonOptions, examples, ID_HELP } from '../arguments.js'
import { describeWait } from '../describe.js'
import { resolveId } from '../names.js'
import { note, print, printJson } from '../output.js'
import { withStore } from '../store.js'
import { formatValue, readValue, TEXT_HELP, VALUE_HELP } from '../values.js'

const POLL_MS = 2000

type Options = CommonOptions & { key?: string; text?: boolean; wait: boolean }

export default (command: Command) =>
  command
    .description(
      "Give a session an input, and print the turn's output. A worker runs the turn, which Ctrl-C does not cancel.",
    )
    .argument('<id>', ID_HELP)
    .argument('[input]', VALUE_HELP)
    .option('--key <key>', "sending the same key again runs nothing, and prints the first one's output")
    .option('--text', TEXT_HELP)
    .option('--no-wait', "print the turn's id once the input is durable")
    .addHelpText(
      'after',
      examples("belay send 3f9a 'fix the build'", `belay send 3f9a '{"issue": 12}' --key issue-12 --no-wait`),
    )
    .action(async (name: string, given: string | undefined, options: Options) => {
      const input = await readValue(given, options)
      await withStore(options, async (store) => {
        const sessionId = await resolveId(store, name)
        const submission = await connect(store, sessionId).submit(input, { key: options.key })
        const { turnId } = submission
        if (!options.wait) return options.json ? printJson({ sessionId, turnId }) : print(turnId)
        const timer = explainDelays(store, sessionId)
        const output = await submission.result.finally(() => clearInterval(timer))
        await (options.json ? printJson({ sessionId, turnId, output }) : print(formatValue(output)))
      })
    })

/** Says so when the turn needs a person: to answer it, or to start a worker. */
function explainDelays(store: Store, id: string) {
  let said: string | undefined
  async function look() {
    const state = await loadState(store, id)
    const needsWorker = state.state === 'stopped' && !state.turn
    const news = needsWorker
      ? `waits for a worker that runs the loop "${safe(state.loop)}"`
      : state.asks.length > 0 && describeWait(state)
    if (!news || news === said) return
    said = news
    note(`Session ${id} ${news}`)
  }
  // A store failure is ignored here, because the wait for the result reports it.
  return setInterval(() => void look().catch(() => {}), POLL_MS)
}
