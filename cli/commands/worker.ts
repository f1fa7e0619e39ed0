import { once } from 'node:events'
import { type Command, Option } from 'commander'
import { createRig, createSupervisor, type SessionFault, type Store } from '../../index.js'
import { type CommonOptions, duration, examples, wholeNumber } from '../arguments.js'
import { type LoopModule, loadModule } from '../module.js'
import { note, print, printJson } from '../output.js'
import { ownFolders } from '../rigs.js'
import { stopSignal } from '../signals.js'
import { withAnyStore } from '../store.js'
import { safe } from '../text.js'

interface Options extends CommonOptions {
  dir?: string
  files: boolean
  grace?: number
  idleAfter?: number
  maxLive?: number
}

export default (command: Command) =>
  command
    .description("Run a loop's sessions, together with any other workers on the store, until SIGTERM or Ctrl-C.")
    .argument('<module>', 'an ES module whose default export is a loop, or { loop, workspace, secrets, supervisor }')
    .option('--dir <dir>', "where sessions' folders go (default: where the module says, else with the store)")
    .addOption(new Option('--no-files', 'give sessions no folder').conflicts('dir'))
    .option('--grace <time>', 'how long running steps get to finish at a stop (default: 30s)', duration)
    .option('--idle-after <time>', 'put a session to sleep after this long (default: 60s)', duration)
    .option('--max-live <count>', 'sessions live at once (default: 10000)', wholeNumber)
    .addHelpText(
      'after',
      examples('belay worker ./fixer.js', 'belay worker ./fixer.js --store nats://127.0.0.1:4222 --grace 2m'),
    )
    .action(async (path: string, options: Options) => {
      const module = await loadModule(path)
      const stop = once(stopSignal(), 'abort')
      await withAnyStore(options, (store) => work(store, module, options, stop))
    })

function reportFault({ id, error, parked }: SessionFault) {
  note(
    safe(
      `Session ${id} ${parked ? 'is parked' : 'will restart'}: ${error instanceof Error ? error.message : String(error)}`,
    ),
  )
}

async function work(store: Store, module: LoopModule, options: Options, stop: Promise<unknown>) {
  const { loop, secrets, supervisor: settings } = module
  const place = module.workspace ?? ownFolders(store, module)
  const workspace = options.files ? { ...place, dir: options.dir ?? place.dir } : undefined
  const supervisor = await createSupervisor(createRig({ store, loop, secrets, workspace }), {
    onFault: reportFault,
    ...settings,
    idleAfter: options.idleAfter ?? settings?.idleAfter,
    maxLive: options.maxLive ?? settings?.maxLive,
  })
  // A supervisor with no sessions need not keep its process alive.
  setInterval(() => {}, 2 ** 30)
  const { pid } = process
  await (options.json
    ? printJson({ loop: loop.name, store: store.location, pid })
    : print(safe(`Worker for "${loop.name}" is ready on ${store.location} (pid ${pid})`)))
  await stop
  note('Stopping once running steps have finished. Signal again to stop at once.')
  await supervisor.stop({ grace: options.grace })
}
