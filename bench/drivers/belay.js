// Belay with its default settings: node belay.js sqlite|nats [supervisor]
import { writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { join } from 'node:path'
import * as h from './harness.js'

async function work(location, through, role) {
  const { createRig, createSupervisor, defineLoop, openStore, withSessionId } = await import('belay')
  const loop = defineLoop({
    name: 'bench',
    async turn(turn, input) {
      let reply
      if (input === 'long') for (let n = 0; n <= h.STEPS; n++) await turn.step('step', () => h.longStep(n))
      else for (let n = 0; n < 3; n++) reply = await turn.step('step', h.payload)
      return reply
    },
  })
  const store = await openStore(location)
  const rig = createRig({ store, loop })
  const supervisor = through === 'supervisor' && (await createSupervisor(rig))
  if (role === 'resume') return supervisor || rig.resumeSession('long')

  const spawn = (...options) => (supervisor ? supervisor.spawn(...options) : rig.newSession(...options))
  const sessions = new Map()
  const start = async (id) => (sessions.set(id, await spawn()), 'ok')
  h.serve({
    first: () => start('first'),
    speed: () => h.startsAndTurns({ start, turn: (id, input) => sessions.get(id).send(input) }),
    long: async () => (await spawn(withSessionId('long'))).send('long'),
    // Moves the write-ahead log into the database, which is what is weighed for the peers too.
    compact: () => store.compact(),
  })
}

async function startNats(dir, binary) {
  const port = await h.freePort()
  writeFileSync(
    join(dir, 'nats.conf'),
    `listen: "${h.HOST}:${port}"\njetstream { store_dir: data, sync_interval: always }`,
  )
  h.launch(binary, ['-c', 'nats.conf'], { cwd: dir })
  const greeting = () =>
    new Promise((resolve, reject) => connect(port, h.HOST).on('error', reject).once('data', resolve))
  await h.untilItWorks(greeting)
  return `nats://${h.HOST}:${port}`
}

async function run(kind, through = 'rig') {
  const dir = h.dataFolder()
  const binary = kind === 'nats' && (await import('../../test/support/nats-binary.js')).natsServerPath()
  let location
  let worker
  const coldMs = await h.timed(async () => {
    location = binary ? await startNats(dir, binary) : dir
    worker = h.startWorker(location, through)
    await worker.ask('first')
  })
  const idleMiB = await h.idleMiB()
  const speed = await worker.ask('speed')
  const recovery = await h.recordAndRecover({
    worker,
    record: () => worker.ask('long'),
    storedBytes: async () => (await worker.ask('compact'), h.bytesIn(join(dir, binary ? 'data' : 'belay.db'))),
    restart: () => h.startWorker(location, through, 'resume'),
  })
  return { coldMs, idleMiB, ...speed, ...recovery }
}

await h.drive(run, work)
