import { once } from 'node:events'
import type { Command } from 'commander'
import type { Store } from '../../index.js'
import { safe } from '../../server/text.js'
import { examples } from '../arguments.js'
import { type LoopModule, loadModule } from '../module.js'
import { note, print, printJson } from '../output.js'
import { stopSignal } from '../signals.js'
import { withAnyStore } from '../store.js'
import { supervise, type WorkerOptions, withWorkerOptions } from '../supervise.js'

export default (command: Command) =>
  withWorkerOptions(command)
    .description("Run a loop's sessions, together with any other workers on the store, until SIGTERM or Ctrl-C.")
    .argument('<module>', 'an ES module whose default export is a loop, or { loop, workspace, secrets, supervisor }')
    .addHelpText(
      'after',
      examples('belay worker ./fixer.js', 'belay worker ./fixer.js --store nats://127.0.0.1:4222 --grace 2m'),
    )
    .action(async (path: string, options: WorkerOptions) => {
      const module = await loadModule(path)
      const stop = once(stopSignal(), 'abort')
      await withAnyStore(options, (store) => work(store, module, options, stop))
    })

async function work(store: Store, module: LoopModule, options: WorkerOptions, stop: Promise<unknown>) {
  const { loop } = module
  const supervisor = await supervise(store, module, options)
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
