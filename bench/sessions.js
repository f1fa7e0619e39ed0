// The Start, Turn and Recover workloads: Belay on both stores beside its peers, in turns, in one run.
import { execFileSync, spawnSync } from 'node:child_process'
import { closeSync, existsSync, fdatasyncSync, mkdtempSync, openSync, readdirSync, rmSync, writeSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'
import { median } from './report.js'

const here = (path) => join(import.meta.dirname, path)
const ISOLATED = ['unshare', '--map-root-user', '--net', 'sh', '-c', 'ip link set lo up && exec "$@"', 'sh']

function postgresBinaries() {
  const debian = existsSync('/usr/lib/postgresql') ? readdirSync('/usr/lib/postgresql') : []
  const places = [
    ...debian.map((version) => `/usr/lib/postgresql/${version}/bin`),
    ...process.env.PATH.split(delimiter),
  ]
  return places.find((place) => ['initdb', 'postgres', 'psql'].every((name) => existsSync(join(place, name))))
}

/** For each system, its command, or why it cannot be run. */
function systems() {
  const node = (script, ...args) => [process.execPath, here(script), ...args]
  const peer = (module, command) =>
    existsSync(here(`peers/node_modules/${module}`)) ? command : 'run "npm run bench:peers" first'
  const postgres = postgresBinaries()
  const canIsolate = spawnSync(ISOLATED[0], [...ISOLATED.slice(1), 'true']).status === 0
  return {
    sqlite: node('drivers/belay.js', 'sqlite'),
    nats: node('drivers/belay.js', 'nats'),
    'supervised sqlite': node('drivers/belay.js', 'sqlite', 'supervisor'),
    'supervised nats': node('drivers/belay.js', 'nats', 'supervisor'),
    Restate: peer('@restatedev', canIsolate ? [...ISOLATED, ...node('peers/restate.js')] : 'it needs unshare and ip'),
    DBOS: peer('@dbos-inc', postgres ? node('peers/dbos.js', postgres) : 'PostgreSQL is not installed'),
    LangGraph: peer('@langchain', node('peers/langgraph.js')),
  }
}

/** The floor of every durable write here. */
function fsyncMs() {
  const dir = mkdtempSync(join(tmpdir(), 'belay-fsync-'))
  const file = openSync(join(dir, 'file'), 'w')
  const times = Array.from({ length: 500 }, () => {
    const began = performance.now()
    writeSync(file, Buffer.alloc(4096), 0, 4096, 0)
    fdatasyncSync(file)
    return performance.now() - began
  })
  closeSync(file)
  rmSync(dir, { recursive: true })
  return median(times)
}

const PEERS = ['Restate', 'DBOS', 'LangGraph']
/** Each figure's title, whether more is better, and the target ratios on the embedded store and on JetStream. */
export const FIGURES = {
  startMs: ['Start, p50 ms', false, 2, 2],
  startsPerSecond: ['Starts/s, 64 at once', true, 3, 2],
  turnMs: ['Turn, p50 ms', false, 3, 2],
  turnsPerSecond: ['Turns/s, 64 sessions', true, 4, 2],
  recoverMs: ['Recover, ms', false, 2, 1],
  bytesPerStep: ['Bytes stored per step', false, 1.5, 1],
  coldMs: ['Cold start, ms', false, 2],
  idleMiB: ['Idle memory, MiB', false, 1],
}

export function run({ rounds = 3, quick = false, only } = {}) {
  const chosen = Object.entries(systems()).filter(([name]) => !only || only.includes(name))
  const env = { ...process.env, ...(quick && { LOAD_SECONDS: '2' }) }
  const samples = {}
  const notRun = Object.fromEntries(chosen.filter(([, command]) => typeof command === 'string'))
  for (let round = 0; round < rounds; round++) {
    for (const [name, [command, ...args]] of chosen.filter(([name]) => !notRun[name])) {
      execFileSync('sync')
      samples[name] ??= []
      samples[name].push(JSON.parse(execFileSync(command, args, { env, stdio: ['ignore', 'pipe', 'inherit'] })))
    }
  }

  const figures = {}
  const ratios = {}
  for (const [key, [title, moreIsBetter, ...targets]] of Object.entries(FIGURES)) {
    const row = Object.fromEntries(
      Object.entries(samples).map(([name, runs]) => [name, median(runs.map((run) => run[key]))]),
    )
    figures[title] = row
    const [best] = PEERS.filter((peer) => row[peer]).sort((a, b) => (moreIsBetter ? row[b] - row[a] : row[a] - row[b]))
    const ratio = (store) => (moreIsBetter ? row[store] / row[best] : row[best] / row[store])
    if (best)
      ratios[title] = {
        'best peer': best,
        sqlite: ratio('sqlite'),
        'sqlite target': targets[0],
        nats: ratio('nats'),
        'nats target': targets[1],
      }
  }
  return { fsyncMs: fsyncMs(), notRun, figures, ratios }
}
