import type { Command } from 'commander'
import { listSnapshots, snapshot } from '../../index.js'
import type { CommonOptions } from '../arguments.js'
import { print, printJson } from '../output.js'
import { withAnyStore, withStore } from '../store.js'

export default (command: Command) =>
  command.argument('[dir]').action(async (dir: string | undefined, options: CommonOptions) => {
    if (dir === undefined) return withStore(options, async (store) => printJson(await listSnapshots(store)))
    const ref = await withAnyStore(options, (store) => snapshot(store, dir))
    await (options.json ? printJson({ ref }) : print(ref))
  })
