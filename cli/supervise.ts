import { type Command, Option } from 'commander'
import { messageOf } from '../errors.js'
import { createRig, createSupervisor, type SessionFault, type Store } from '../index.js'
import { safe } from '../server/text.js'
import { type CommonOptions, duration, wholeNumber } from './arguments.js'
import type { LoopModule } from './module.js'
import { note } from './output.js'
import { ownFolders } from './rigs.js'

export interface WorkerOptions extends CommonOptions {
  dir?: string
  files: boolean
  grace?: number
  idleAfter?: number
  maxLive?: number
}

export const withWorkerOptions = (command: Command) =>
  command
    .option('--dir <dir>', "where sessions' folders go (default: where the module says, else with the store)")
    .addOption(new Option('--no-files', 'give sessions no folder').conflicts('dir'))
    .option('--grace <time>', 'how long running steps get to finish at a stop (default: 30s)', duration)
    .option('--idle-after <time>', 'put a session to sleep after this long (default: 60s)', duration)
    .option('--max-live <count>', 'sessions live at once (default: 10000)', wholeNumber)

function reportFault({ id, error, parked }: SessionFault) {
  note(safe(`Session ${id} ${parked ? 'is parked' : 'will restart'}: ${messageOf(error)}`))
}

export function supervise(store: Store, module: LoopModule, options: WorkerOptions) {
  const { loop, secrets, supervisor: settings } = module
  const place = module.workspace ?? ownFolders(store, module)
  const workspace = options.files ? { ...place, dir: options.dir ?? place.dir } : undefined
  return createSupervisor(createRig({ store, loop, secrets, workspace }), {
    onFault: reportFault,
    ...settings,
    idleAfter: options.idleAfter ?? settings?.idleAfter,
    maxLive: options.maxLive ?? settings?.maxLive,
  })
}
