import type { Command } from 'commander'
import { verify } from '../../index.js'
import { type CommonOptions, examples } from '../arguments.js'
import { resolveId } from '../names.js'
import { note, print, printJson } from '../output.js'
import { withStore } from '../store.js'
import { count, safe } from '../text.js'

export default (command: Command) =>
  command
    .description('Read everything back, and name what is damaged. Exits 1 if anything is.')
    .argument('[id...]', 'only these sessions')
    .addHelpText('after', examples('belay verify', 'belay verify 3f9a'))
    .action((names: string[], options: CommonOptions) =>
      withStore(options, async (store) => {
        const sessions = names.length > 0 ? await Promise.all(names.map((name) => resolveId(store, name))) : undefined
        const { ok, problems } = await verify(store, { sessions })
        if (!ok) process.exitCode = 1
        if (options.json) return printJson({ ok, problems })
        await print(problems.map(({ message }) => safe(message)))
        note(ok ? 'No damage found.' : `Found ${count(problems.length, 'problem')}.`)
      }),
    )
