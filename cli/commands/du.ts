import type { Command } from 'commander'
import { sumOf } from '../../async/iterables.js'
import { folderUsage, usage } from '../../index.js'
import { count, formatBytes, safe, shortRef } from '../../server/text.js'
import { type CommonOptions, examples, wholeNumber } from '../arguments.js'
import { paint, print, printJson, table } from '../output.js'
import { withStore } from '../store.js'
import { noteSpareFolders } from './gc.js'

export default (command: Command) =>
  command
    .description(
      "Show what takes up space, in the store and in sessions' folders: for each thing, what removing it frees.",
    )
    .option('-n, --limit <count>', 'how many of the largest to list', wholeNumber, 20)
    .addHelpText('after', examples('belay du', 'belay du --limit 100'))
    .action(async (options: CommonOptions & { limit: number }) => {
      const [used, folders] = await withStore(
        options,
        async (store) => [await usage(store), await folderUsage(store)] as const,
      )
      const folderBytes = sumOf(folders, ({ bytes }) => bytes)
      const freeableFolderBytes = sumOf(folders, ({ bytes, canFree }) => (canFree ? bytes : 0))
      if (options.json) return printJson({ ...used, folders, folderBytes, freeableFolderBytes })
      const inFolders = new Map<string, number>()
      for (const { id, bytes } of folders) inFolders.set(id, (inFolders.get(id) ?? 0) + bytes)
      const row = (bytes: number, ...cells: string[]) => ({ bytes, cells })
      const things = [
        ...used.sessions.map(({ id, journalBytes, ownBytes }) =>
          row(
            journalBytes + ownBytes + (inFolders.get(id) ?? 0),
            `session ${paint.yellow(id)}`,
            paint.dim(`journal ${formatBytes(journalBytes)}, folder ${formatBytes(inFolders.get(id) ?? 0)}`),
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
        row(
          used.totalBytes + folderBytes,
          paint.bold('total'),
          paint.dim(`store ${formatBytes(used.totalBytes)}, folders ${formatBytes(folderBytes)}`),
        ),
      ]
      await print(table(rows.map(({ bytes, cells }) => [formatBytes(bytes).padStart(8), ...cells])))
      noteSpareFolders(freeableFolderBytes)
    })
