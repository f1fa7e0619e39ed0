import type { Command } from 'commander'
import { listSnapshots, type Store, UsageError } from '../../index.js'
import { ago, safe, shortRef } from '../../server/text.js'
import { type CommonOptions, examples } from '../arguments.js'
import { paint, print, printJson, table } from '../output.js'
import { capture, checkFolder } from '../seed.js'
import { stoppable } from '../signals.js'
import { withAnyStore, withStore } from '../store.js'

type Options = CommonOptions & { list?: boolean; gitignore?: boolean }

export default (command: Command) =>
  command
    .description('Capture a folder and print its ref. The snapshot is kept until "belay rm".')
    .argument('[dir]', 'the folder to capture')
    .option('--gitignore', 'also leave out what git ignores')
    .option('-l, --list', 'list the kept snapshots instead')
    .addHelpText('after', examples('belay snapshot .', 'belay snapshot --list'))
    .action(run)

async function run(dir: string | undefined, options: Options) {
  if ((dir === undefined) !== (options.list === true))
    throw new UsageError('invalid_argument', 'Give either a folder to capture, or --list.')
  if (dir === undefined) return withStore(options, (store) => list(store, options))
  checkFolder(dir)
  await stoppable(async (signal) => {
    const ref = await withAnyStore(options, (store) => capture(store, dir, { ...options, signal }))
    await (options.json ? printJson({ ref }) : print(ref))
  })
}

async function list(store: Store, { json }: Options) {
  const kept = await listSnapshots(store)
  if (json) for (const each of kept) await printJson(each)
  const rows = kept.map(({ ref, at, source, undo }) => [
    paint.yellow(shortRef(ref)),
    ago(at),
    safe(source) + (undo ? paint.dim(' (to undo an apply)') : ''),
  ])
  if (!json) await print(table(rows))
}
