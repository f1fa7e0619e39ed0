import type { Command } from 'commander'
import { type Store, verify } from '../../index.js'
import { count } from '../../server/text.js'
import { type CommonOptions, examples } from '../arguments.js'
import { resolveId } from '../names.js'
import { note, oneLine, print, printJson } from '../output.js'
import { storeAction } from '../store.js'

export default (command: Command) =>
  command
    .description('Read everything back, and name what is damaged. Exits 1 if anything is.')
    .argument('[id...]', 'only these sessions')
    .option('--repair', 'drop damaged messages, and drop or rebuild damaged bookkeeping records')
    .addHelpText('after', examples('belay verify', 'belay verify 3f9a'))
    .action(storeAction(check))

async function check(store: Store, names: string[], options: CommonOptions & { repair?: boolean }) {
  const sessions = names.length > 0 ? await Promise.all(names.map((name) => resolveId(store, name))) : undefined
  const { ok, problems } = await verify(store, { sessions, repair: options.repair })
  if (!ok) process.exitCode = 1
  if (options.json) return printJson({ ok, problems })
  await print(problems.map(({ message }) => oneLine(message)))
  const repaired = options.repair ? `, and repaired ${problems.filter((each) => each.repaired).length}` : ''
  note(problems.length === 0 ? 'No damage found.' : `Found ${count(problems.length, 'problem')}${repaired}.`)
}
