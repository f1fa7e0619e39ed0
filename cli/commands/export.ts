import type { Command } from 'commander'
import { exportSession } from '../../index.js'
import { count, formatBytes, safe } from '../../server/text.js'
import { type CommonOptions, examples, repeated } from '../arguments.js'
import { includeEdits, resolveId } from '../names.js'
import { note, print, printJson } from '../output.js'
import { stoppable } from '../signals.js'
import { withStore } from '../store.js'

type Options = CommonOptions & { allowSecrets?: boolean; allow?: string[]; force?: boolean }

export default (command: Command) =>
  command
    .description("Write a session's journal and every state of its files into one archive.")
    .argument('<id>', 'the session')
    .argument('[file]', 'the archive to write (default: ID.belay)')
    .option('--allow <path>', 'carry this file although it looks like a secret (repeatable)', repeated)
    .option('--allow-secrets', 'carry every such file')
    .option('-f, --force', 'replace the archive if it exists')
    .addHelpText('after', examples('belay export 3f9a', 'belay export 3f9a failure.belay --allow test/server.key'))
    .action((name: string, given: string | undefined, options: Options) =>
      stoppable((signal) =>
        withStore(options, async (store) => {
          const id = await resolveId(store, name)
          await includeEdits(store, id)
          const file = given ?? `${id}.belay`
          const allowSecrets = options.allowSecrets ?? options.allow
          const archived = await exportSession(store, id, file, { allowSecrets, overwrite: options.force, signal })
          if (options.json) return printJson({ ...archived, file })
          await print(safe(file))
          const { seq, snapshots, bytes } = archived
          note(`Exported ${count(seq, 'event')} and ${count(snapshots, 'snapshot')} in ${formatBytes(bytes)}.`)
        }),
      ),
    )
