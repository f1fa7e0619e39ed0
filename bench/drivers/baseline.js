// One build's way through one tree, by names that every release has. bench/baseline.js runs it.
import { execFileSync } from 'node:child_process'
import { appendFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { median } from '../report.js'
import { timed } from './harness.js'

const [build, dir, edited, home] = process.argv.slice(2)
const { createRig, defineLoop, openStore, snapshot, withSeedSnapshot } = await import(join(build, 'dist/index.js'))

async function medianOf(count, work) {
  const times = []
  while (times.length < count) times.push(await timed(work))
  return median(times)
}

const afterSync = (work) => (execFileSync('sync'), timed(work))

const store = await openStore(join(home, 'store'))
const loop = defineLoop({ name: 'baseline', turn: (turn, args) => turn.exec('true', args, { files: false }) })
const rig = createRig({ store, loop, workspace: { placement: 'per-session', dir: join(home, 'sessions') } })

let ref, session
const captureMs = await afterSync(async () => (ref = await snapshot(store, dir)))
const seedMs = await afterSync(async () => (session = await rig.newSession(withSeedSnapshot(ref))))
execFileSync('sync')
await sleep(1100)
await session.checkpointWorkspace()
const checkpointMs = await medianOf(21, () => {
  appendFileSync(join(session.root, edited), '\n')
  return session.checkpointWorkspace()
})

// A turn ends with a scan, which in a large folder would drown the command.
const small = await rig.newSession(withSeedSnapshot(await snapshot(store, import.meta.dirname)))
const execMs = await medianOf(41, () => small.send([]))
// Naming the original has its path covered.
const coveredExecMs = await medianOf(41, () => small.send([import.meta.dirname]))

console.log(JSON.stringify({ captureMs, seedMs, checkpointMs, execMs, coveredExecMs }))
await store.close()
