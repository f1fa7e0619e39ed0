// What every driver shares, so that Belay and its peers are loaded, timed and weighed in the same way.
// A driver makes one run on fresh data and prints one line of JSON. It starts itself again as its own worker.
import { execFileSync, spawn } from 'node:child_process'
import { randomBytes, randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'

export { freePort } from '../../test/support/ports.js'
export const HOST = '127.0.0.1'
export const STEPS = Number(process.env.STEPS ?? 10_000)
const SECONDS = Number(process.env.LOAD_SECONDS ?? 5)
const LANES = 64

/** 200 characters that do not compress away. */
export const payload = () => randomBytes(150).toString('base64')

export async function timed(work) {
  const began = performance.now()
  await work()
  return performance.now() - began
}

export async function load({ lanes = 1, count = Infinity, seconds = SECONDS }, call) {
  const times = []
  const deadline = performance.now() + seconds * 1000
  let calls = 0
  const lane = async (_, index) => {
    while (calls++ < count && performance.now() < deadline) times.push(await timed(() => call(index)))
  }
  const elapsed = await timed(() => Promise.all(Array.from({ length: lanes }, lane)))
  return { p50: times.sort((a, b) => a - b)[times.length >> 1], perSecond: (times.length * 1000) / elapsed }
}

/** The Start and Turn workloads, after a warm-up. Every reply is checked. */
export async function startsAndTurns(system) {
  async function start() {
    const id = randomUUID()
    if ((await system.start(id)) !== 'ok') throw new Error('A start gave the wrong reply.')
    return id
  }
  async function turn(id) {
    if ((await system.turn(id, payload())).length !== 200) throw new Error('A turn gave the wrong reply.')
  }
  const sessions = await Promise.all(Array.from({ length: LANES }, start))
  await load({ lanes: 16, count: 2000, seconds: 2 }, start)
  await load({ lanes: 16, seconds: 2 }, (lane) => turn(sessions[lane]))
  return {
    startMs: (await load({ count: 300 }, start)).p50,
    turnMs: (await load({ count: 300 }, () => turn(sessions[0]))).p50,
    startsPerSecond: (await load({ lanes: LANES, count: 4000 }, start)).perSecond,
    turnsPerSecond: (await load({ lanes: LANES }, (lane) => turn(sessions[lane]))).perSecond,
  }
}

let stepsRun = 0
/** Step `n` of the long turn. The one after the last reports and hangs, so that the next worker has to run it again. */
export async function longStep(n) {
  if (n < STEPS) return (stepsRun++, payload())
  process.send({ stepsRun })
  return sleep(600_000)
}

/** In a worker: answers the driver's commands. */
export const serve = (commands) =>
  process.on('message', (name) => commands[name]().then((reply) => process.send({ reply })))

const children = new Set()
const folders = []
const QUIET = { DO_NOT_TRACK: '1', LANGSMITH_TRACING: 'false', AWS_EC2_METADATA_DISABLED: 'true' }

/** Starts a process with little of this one's environment, and telemetry off. */
export function launch(command, args, { env, ipc, ...options } = {}) {
  const stdio = ['ignore', 'ignore', process.env.VERBOSE ? 2 : 'ignore', ...(ipc ? ['ipc'] : [])]
  const child = spawn(command, args.map(String), {
    stdio,
    env: { PATH: process.env.PATH, STEPS, LOAD_SECONDS: SECONDS, ...QUIET, ...env },
    ...options,
  })
  children.add(child)
  return child.once('exit', () => children.delete(child))
}

export const nextMessage = (child) =>
  new Promise((resolve, reject) => {
    child
      .once('message', resolve)
      .once('exit', (code) => reject(new Error(`A worker ended with ${code}. Set VERBOSE=1.`)))
  })

export function startWorker(...args) {
  const flags = process.env.WORKER_FLAGS?.split(' ') ?? []
  const child = launch(process.execPath, [...flags, process.argv[1], 'worker', ...args], { ipc: true })
  const ask = (name) => (child.send(name), nextMessage(child).then(({ reply }) => reply))
  return Object.assign(child, { ask })
}

export async function stop(child, signal = 'SIGKILL') {
  if (!children.has(child)) return
  child.kill(signal)
  await once(child, 'exit')
}

/** The Recover workload: records the long turn, kills its worker, and times a new one up to its first new step. */
export async function recordAndRecover({ worker, record, storedBytes, restart }) {
  const before = await storedBytes()
  await record()
  const bytesPerStep = ((await storedBytes()) - before) / STEPS
  await stop(worker)
  let report
  const recoverMs = await timed(async () => (report = await nextMessage(restart())))
  if (report.stepsRun !== 0) throw new Error(`${report.stepsRun} recorded steps ran again.`)
  return { bytesPerStep, recoverMs }
}

/** MiB of all the driver's processes and theirs, idle. Proportional set size counts shared pages once. */
export async function idleMiB() {
  await sleep(1500)
  const table = execFileSync('ps', ['-eo', 'pid=,ppid='], { encoding: 'utf8' }).trim().split('\n')
  const rows = table.map((row) => row.trim().split(/\s+/).map(Number))
  const family = (pid) => [pid, ...rows.filter(([, parent]) => parent === pid).flatMap(([child]) => family(child))]
  const kib = (pid) => Number(readFileSync(`/proc/${pid}/smaps_rollup`, 'utf8').match(/\nPss: +(\d+)/)[1])
  return [...children].flatMap(({ pid }) => family(pid)).reduce((sum, pid) => sum + kib(pid), 0) / 1024
}

/** TMPDIR must be on a real disk: in memory, an fsync is free. */
export const dataFolder = () => folders[folders.push(mkdtempSync(join(tmpdir(), 'belay-bench-'))) - 1]
export const bytesIn = (path) => Number.parseInt(execFileSync('du', ['-sb', path], { encoding: 'utf8' }))

export async function untilItWorks(attempt) {
  for (const deadline = Date.now() + 60_000; ; await sleep(5)) {
    try {
      return await attempt()
    } catch (error) {
      if (Date.now() > deadline) throw error
    }
  }
}

export async function drive(run, work) {
  const [role, ...args] = process.argv.slice(2)
  if (role === 'worker') return work(...args)
  process.on('exit', () => {
    for (const child of children) child.kill('SIGKILL')
    for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 5 })
  })
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))
  setTimeout(() => process.exit(1), 600_000)
  console.log(JSON.stringify(await run(role, ...args)))
  process.exit(0)
}
