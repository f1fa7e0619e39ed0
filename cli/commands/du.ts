import type { Command } from 'commander'
import { sumOf } from '../../async/iterables.js'
import { usage } from '../../index.js'
import { count, formatBytes, safe, shortRef } from '../../server/text.js'
import { type CommonOptions, examples, wholeNumber } from '../arguments.js'
import { paint, print, printJson, table } from '../output.js'
import { withStore } from '../store.js'

export default (command: Command) =>
  command
    .description('Show what takes up the space in the store: for each thing, what removing it would let gc free.')
    .option('-n, --limit <count>', 'how many of the largest to list', wholeNumber, 20)
    .addHelpText('after', examples('belay du', 'belay du --limit 100'))
    .action(async (options: CommonOptions & { limit: number }) => {
      const used = await withStore(options, usage)
      if (options.json) return printJson(used)
      const row = (bytes: number, ...cells: string[]) => ({ bytes, cells })
      const things = [
        ...used.sessions.map(({ id, journalBytes, ownBytes }) =>
          row(
            journalBytes + ownBytes,
            `session ${paint.yellow(id)}`,
            paint.dim(`journal ${formatBytes(journalBytes)}`),
          ),
        ),
        ...used.snapshots.map(({ ref, ownBytes, source, undo }) =>
          row(
            ownBytes,
            `snapshot ${paint.yellow(shortRef(ref))}`,
            paint.dim(`${undo ? 'undoes an apply in' : 'of'} ${safe(source)}`),
          ),
        ),
      ].sort((a, b) => b.bytes - a.bytes)
      const rest = things.splice(options.limit)
      const restBytes = sumOf(rest, ({ bytes }) => bytes)
      const rows = [
        ...things,
        ...(rest.length > 0 ? [row(restBytes, count(rest.length, 'other'))] : []),
        row(used.sharedBytes, 'shared', paint.dim('needed by several')),
        row(used.unusedBytes, 'unused', paint.dim('for gc to free')),
        row(used.totalBytes, paint.bold('total')),
      ]
      await print(table(rows.map(({ bytes, cells }) => [formatBytes(bytes).padStart(8), ...cells])))
    })
