import { resolve } from 'node:path'
import type { Command } from 'commander'
import { checkout } from '../../index.js'
import { type CommonOptions, examples, MOMENT_HELP } from '../arguments.js'
import { resolveMoment } from '../names.js'
import { noteTorn, printJson, progressBar } from '../output.js'
import { stoppable } from '../signals.js'
import { withStore } from '../store.js'

export default (command: Command) =>
  command
    .description('Write the files of a moment into an empty or new folder.')
    .argument('<moment>', MOMENT_HELP)
    .argument('<dir>', 'an empty or new folder')
    .addHelpText('after', examples('belay checkout 3f9a@12 /tmp/before-the-fault'))
    .action((moment: string, dir: string, options: CommonOptions) =>
      stoppable((signal) =>
        withStore(options, async (store) => {
          const { ref, capture } = await resolveMoment(store, moment)
          const { tornFiles } = await checkout(store, ref, dir, { capture, signal, onProgress: progressBar('Writing') })
          noteTorn(tornFiles)
          if (options.json) await printJson({ ref, dir: resolve(dir) })
        }),
      ),
    )
