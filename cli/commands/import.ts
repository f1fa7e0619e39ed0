import { existsSync } from 'node:fs'
import type { Command } from 'commander'
import { importSession, SnapshotError } from '../../index.js'
import { count } from '../../server/text.js'
import { type CommonOptions, examples, wholeNumber } from '../arguments.js'
import { note, print, printJson, suggestion } from '../output.js'
import { stoppable } from '../signals.js'
import { withAnyStore } from '../store.js'

type Options = CommonOptions & { maxBytes?: number }

export default (command: Command) =>
  command
    .description('Add an exported session to the store, and print its id. Nothing in it is run.')
    .argument('<file>', 'an archive from belay export')
    .option('--max-bytes <count>', 'the most that it may unpack to (default: 64 GiB)', wholeNumber)
    .addHelpText('after', examples('belay import failure.belay', 'belay import failure.belay --store ./scratch-store'))
    .action((file: string, options: Options) => {
      if (!existsSync(file))
        throw new SnapshotError('file_not_found', `${file} does not exist. Give the path of an archive.`)
      return stoppable((signal) =>
        withAnyStore(options, async (store) => {
          const archived = await importSession(store, file, { maxBytes: options.maxBytes, signal })
          if (options.json) return printJson(archived)
          await print(archived.id)
          note(`Imported ${count(archived.seq, 'event')}. See them with: ${suggestion('log', archived.id)}`)
        }),
      )
    })
