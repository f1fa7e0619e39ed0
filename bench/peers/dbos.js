// DBOS on a PostgreSQL cluster of its own, with fsync and synchronous_commit on. A turn is one workflow.
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { chownSync } from 'node:fs'
import { join } from 'node:path'
import * as h from '../drivers/harness.js'

async function work(port) {
  const { DBOS } = await import('@dbos-inc/dbos-sdk')
  const workflow = (name, body) => DBOS.registerWorkflow(body, { name })
  const step = (body) => DBOS.runStep(async () => body(), { name: 'step' })
  const start = workflow('start', async () => 'ok')
  const turn = workflow('turn', async (_input) => (await step(h.payload), await step(h.payload), step(h.payload)))
  const long = workflow('long', async () => {
    for (let n = 0; n <= h.STEPS; n++) await step(() => h.longStep(n))
  })
  DBOS.setConfig({
    name: 'bench',
    applicationVersion: '1',
    systemDatabaseUrl: `postgresql://postgres@${h.HOST}:${port}/postgres?sslmode=disable`,
    systemDatabasePoolSize: 32,
    runAdminServer: false,
    enableOTLP: false,
    logLevel: 'error',
  })
  // Launching also resumes unfinished workflows.
  const launched = DBOS.launch()
  h.serve({
    first: () => launched.then(() => start()),
    speed: () => h.startsAndTurns({ start: () => start(), turn: (_id, input) => turn(input) }),
    long: () => long(),
  })
}

async function run(binaries) {
  const [dir, port] = [h.dataFolder(), await h.freePort()]
  const idOf = (flag) => Number(execFileSync('id', [flag, 'postgres']))
  // PostgreSQL refuses to run as root.
  const as = { cwd: dir, ...(process.getuid() === 0 && { uid: idOf('-u'), gid: idOf('-g') }) }
  if (as.uid) chownSync(dir, as.uid, as.gid)
  const sql = (query) =>
    execFileSync(join(binaries, 'psql'), ['-XAt', '-h', h.HOST, '-p', port, '-U', 'postgres', '-c', query], {
      stdio: 'pipe',
    })
  const settings = [
    `listen_addresses=${h.HOST}`,
    `port=${port}`,
    'unix_socket_directories=',
    'fsync=on',
    'synchronous_commit=on',
  ]

  let server
  let worker
  const coldMs = await h.timed(async () => {
    await once(
      h.launch(join(binaries, 'initdb'), ['-D', dir, '-U', 'postgres', '-A', 'trust', '-E', 'UTF8'], as),
      'exit',
    )
    server = h.launch(join(binaries, 'postgres'), ['-D', dir, ...settings.flatMap((setting) => ['-c', setting])], as)
    await h.untilItWorks(() => sql('select 1'))
    await (worker = h.startWorker(port)).ask('first')
  })
  const idleMiB = await h.idleMiB()
  const speed = await worker.ask('speed')
  const recovery = await h.recordAndRecover({
    worker,
    record: () => worker.ask('long'),
    storedBytes: () => Number(sql("select pg_database_size('postgres')")),
    restart: () => (worker = h.startWorker(port)),
  })
  await h.stop(worker)
  await h.stop(server, 'SIGQUIT')
  return { coldMs, idleMiB, ...speed, ...recovery }
}

await h.drive(run, work)
