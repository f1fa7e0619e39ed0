import type { Command } from 'commander'
import { gc } from '../../index.js'
import { formatBytes } from '../../server/text.js'
import { type CommonOptions, examples } from '../arguments.js'
import { print, printJson } from '../output.js'
import { withStore } from '../store.js'

export default (command: Command) =>
  command
    .description('Free what no session or kept snapshot needs. It is safe while sessions run, and safe to kill.')
    .option('-n, --dry-run', 'only estimate what would be freed')
    .addHelpText('after', examples('belay gc --dry-run', 'belay gc'))
    .action(async (options: CommonOptions & { dryRun?: boolean }) => {
      const { dryRun } = options
      const result = await withStore(options, (store) => gc(store, { dryRun }))
      if (options.json) return printJson(result)
      await print(`${dryRun ? 'Would free about' : 'Freed'} ${formatBytes(result.freedBytes)}.`)
    })
