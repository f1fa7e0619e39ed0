import { isUtf8 } from 'node:buffer'
import type { Command } from 'commander'
import { readFile, type Store, streamFile } from '../../index.js'
import { type CommonOptions, examples, MOMENT_HELP } from '../arguments.js'
import { resolveMoment } from '../names.js'
import { printContent, printJson } from '../output.js'
import { storeAction } from '../store.js'

export default (command: Command) =>
  command
    .description('Print one file as it was at one moment.')
    .argument('<moment>', MOMENT_HELP)
    .argument('<path>', 'from the top of the workspace')
    .addHelpText('after', examples('belay cat 3f9a@12 src/index.ts'))
    .action(storeAction(show))

async function show(store: Store, moment: string, path: string, options: CommonOptions) {
  const { ref } = await resolveMoment(store, moment)
  if (!options.json) return printContent(streamFile(store, ref, path))
  const bytes = await readFile(store, ref, path)
  const content = isUtf8(bytes) ? { text: bytes.toString() } : { base64: bytes.toString('base64') }
  await printJson({ ref, path, size: bytes.length, ...content })
}
