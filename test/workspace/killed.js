// Seeds or restores a folder, and kills itself before its nth change to the disk.

import fs from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import { openFolder, openStore } from '#internal'

const [job, location, dir, ref, nth] = process.argv.slice(2)
const folder = openFolder(await openStore(location), dir)
const plan = job === 'restore' && (await folder.capture(), await folder.planRestore(ref))

let changes = 0
for (const name of ['writeSync', 'renameSync', 'unlinkSync', 'rmdirSync', 'chmodSync', 'symlinkSync']) {
  const real = fs[name]
  fs[name] = (...args) => (++changes === Number(nth) ? process.kill(process.pid, 'SIGKILL') : real(...args))
}
syncBuiltinESMExports()
await (plan ? plan.apply() : folder.seed(ref))
process.exit(0)
