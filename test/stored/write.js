// Writes fixtures with the current build: `node test/stored/write.js NAME`. Add a set whenever a format changes, and
// never rewrite one, because each stands for what users already have on their disks.
import * as fs from 'node:fs'
import { join } from 'node:path'
import * as belay from 'belay'
import { connect } from 'nats'
import { systemProcesses } from '#internal'
import { collect } from '../support/async.js'
import { scratch, writeTree } from '../support/files.js'
import { startNats } from '../support/nats.js'
import { eventOf } from '../support/sessions.js'
import { git } from '../workspace/support.js'
import { DATED_SECONDS, rigOn, SEED } from './scenario.js'

const out = join(import.meta.dirname, process.argv[2])
const archive = join(out, 'session.belay')
fs.mkdirSync(out)
// Nothing of the machine that writes them belongs in the fixtures.
Error.stackTraceLimit = 0
for (const name of ['BELAY_CACHE', 'HOME', 'XDG_CONFIG_HOME']) process.env[name] = scratch()
Object.assign(systemProcesses.self, { host: 'fixture', space: 'fixture' })

async function record(store, id) {
  const repository = writeTree({ '.gitignore': 'ignored\n' })
  git(repository, 'init')
  const dir = join(repository, 'seed')
  writeTree({ ...SEED, dated: '', pointer: dir }, dir)
  fs.utimesSync(join(dir, 'dated'), DATED_SECONDS, DATED_SECONDS)
  fs.symlinkSync(join(dir, 'dated'), join(dir, 'absolute'))
  fs.symlinkSync('notes/é.txt', join(dir, 'link'))
  fs.chmodSync(join(dir, 'packed.bin'), 0o755)
  const session = await rigOn(store, scratch()).newSession(
    belay.withSessionId(id),
    belay.withSeedSnapshot(await belay.snapshot(store, dir)),
    belay.withLabels({ team: 'é' }),
  )
  await session.send('kept', { key: 'key' })
  const { seq } = session.view.get().context
  await session.send('rewound')
  await session.rewind(seq)
  await session.submit('asking', { key: 'open' })
  await eventOf(store, id, 'ask.opened')
  await session.shutdown({ discard: true })
}

async function recordService(store) {
  const turn = (turn) => turn.service('server', 'sh', ['-c', 'echo ready; exec sleep 600'], { ready: /ready/ })
  const session = await belay
    .createRig({ store, loop: { name: 'serving', turn } })
    .newSession(belay.withSessionId('serving'))
  await session.send()
  await session.shutdown()
}

async function fill(location) {
  const store = await belay.openStore(location)
  await record(store, 'native')
  await belay.connect(store, 'native').submit('mailed', { key: 'mail' })
  await recordService(store)
  await belay.applySession(store, 'native', scratch(), { paths: ['kept'] })
  await belay.importSession(store, archive)
  await belay.gc(store)
  await store.close()
}

const memory = await belay.openStore('memory:')
await record(memory, 'imported')
await belay.exportSession(memory, 'imported', archive)
await memory.close()

const embedded = join(scratch(), 'store')
await fill(embedded)
fs.cpSync(embedded, join(out, 'embedded'), {
  recursive: true,
  filter: (path) => !/cache$|-shm$|doorbell$|reserve$/.test(path),
})

const server = await startNats()
await fill(server.url)
const connection = await connect({ servers: server.url })
const { streams } = await connection.jetstreamManager()
const lines = []
for (const { config, state } of await collect(streams.list())) {
  lines.push({ config })
  for (let seq = 1; seq <= state.last_seq; seq++) {
    const message = await streams.getMessage(config.name, { seq }).catch(() => {})
    if (message) lines.push({ subject: message.subject, data: Buffer.from(message.data).toString('base64') })
  }
}
fs.writeFileSync(join(out, 'jetstream.jsonl'), lines.map((line) => `${JSON.stringify(line)}\n`).join(''))
await connection.close()
await server.kill()
