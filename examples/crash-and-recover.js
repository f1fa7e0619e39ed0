// Spawns seeded sessions from a supervisor, kills their process in mid-step, recovers them, and replays one.
//   node examples/crash-and-recover.js [FOLDER]        BELAY_STORE names a store, such as nats://127.0.0.1:4222
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { rm } from 'node:fs/promises'
import { join, relative, resolve } from 'node:path'
import { createRig, createSupervisor, diff, openStore, replay, snapshot, withSeedSnapshot } from 'belay'
import { licenseHeaders } from './license-headers.js'

const LICENSES = ['MIT', 'ISC', 'Apache-2.0']
const home = join(import.meta.dirname, '../.cache/demo')
const location = process.env.BELAY_STORE || relative('', join(home, 'store'))
const supervise = (store, loop) =>
  createSupervisor(createRig({ store, loop, workspace: { placement: 'per-session', dir: join(home, 'work') } }))

/** The process that gets killed. Each of its sessions stops halfway through changing its files. */
async function firstWorker(store, seed) {
  const ids = []
  const results = []
  let stuck = 0
  const halfway = () => new Promise(() => ++stuck === LICENSES.length && process.send(ids))
  const supervisor = await supervise(store, licenseHeaders(halfway))
  for (const license of LICENSES) {
    const session = await supervisor.spawn(withSeedSnapshot(seed))
    ids.push(session.id)
    results.push((await session.submit(license, { key: 'task' })).result)
  }
  await Promise.all(results)
}

async function main(store, folder) {
  const seed = await snapshot(store, folder)
  console.log(`1. Captured ${resolve(folder)} as ${seed.slice(0, 12)}`)

  const worker = fork(import.meta.filename, ['--worker', seed])
  const exited = once(worker, 'exit')
  const [ids] = await Promise.race([once(worker, 'message'), exited.then(([code]) => code && process.exit(code))])
  console.log(`2. Process ${worker.pid} spawned ${ids.length} sessions from it. Each has changed half of its files.`)
  worker.kill('SIGKILL')
  await exited
  console.log(`3. kill -9 ${worker.pid}`)

  console.log('4. A new supervisor finds them, rolls their files back, and runs the cut-off step again:')
  const supervisor = await supervise(store, licenseHeaders())
  for (const [index, id] of ids.entries()) {
    // The key has been sent before, so this runs nothing, and waits for that turn's output.
    const { files, once } = await supervisor.get(id).send(LICENSES[index], { key: 'task' })
    console.log(`     ${id}  ${once} of ${files} files have exactly one ${LICENSES[index]} header`)
    if (once !== files) process.exitCode = 1
  }
  await supervisor.stop()
  // All their files are in the store, and a resume would write them again.
  for (const id of ids) await rm(join(home, 'work', id), { recursive: true, force: true })

  console.log(`5. Replaying ${ids[0]}:`)
  const [{ steps }] = (await replay(store, ids[0], { turns: true })).turns
  for (const { name, attempts, refs } of steps) {
    const changed = refs ? (await diff(store, refs.before, refs.after)).length : 0
    console.log(
      `     ${name.padEnd(14)} ${attempts
        .map(({ status }) => status)
        .join(', then ')
        .padEnd(24)} ${changed} files changed`,
    )
  }
  console.log(
    `\nThe folder itself is untouched. Look further with:\n  npx belay --store '${location}' log ${ids[0].slice(0, 8)}`,
  )
}

const [folder = '.', seed] = process.argv.slice(2)
try {
  const store = await openStore(location)
  if (folder === '--worker') await firstWorker(store, seed)
  else await main(store, folder).finally(() => store.close())
} catch (error) {
  console.error(error.kind ? error.message : error)
  process.exit(1)
}
