// Captures, seeds, checkpoints, diffs and restores real trees, beside shadow git and restic.
//   node bench/files.js [--trees small,large,own,unseen] [--stores sqlite,nats] [--peers git,restic] [--rounds 3] [--scale]
import { execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { monitorEventLoopDelay } from 'node:perf_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import { belay, newStore, PEERS } from './file-tools.js'
import { cache, measure, TREES } from './trees.js'

const EDITS = 7
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1]

async function inScratch(work) {
  fs.mkdirSync(cache, { recursive: true })
  const home = fs.mkdtempSync(join(cache, 'files-'))
  try {
    return await work(home)
  } finally {
    fs.rmSync(home, { recursive: true, force: true })
  }
}

/** One tool's way through one tree. Each sample goes to `note`. */
async function round(makeTool, dir, paths, home, note) {
  const work = join(home, 'work')
  fs.mkdirSync(work)
  const tool = await makeTool(home, work)
  async function time(name, step) {
    const began = performance.now()
    const result = await step()
    note(name, performance.now() - began)
    return result
  }
  const edit = (i) => {
    const path = paths[Math.floor((paths.length * (i + 0.5)) / EDITS)]
    fs.appendFileSync(join(work, path), '\n')
    return path
  }

  try {
    // Nobody pays for writing out what the one before left in the page cache.
    execFileSync('sync')
    const delay = monitorEventLoopDelay({ resolution: 1 })
    delay.enable()
    const seed = await time('captureMs', () => tool.capture(dir))
    delay.disable()
    if (tool.close) note('loopDelayP99Ms', delay.percentile(99) / 1e6)
    note('storedBytes', await tool.storedBytes())
    await time('seedMs', () => tool.seed(seed))

    // git distrusts its index for files written in the same second as it, so every tool gets time to settle.
    execFileSync('sync')
    await sleep(1100)
    let last = await tool.checkpoint()
    for (let i = 0; i < (tool.restore ? EDITS : 1); i++) {
      edit(i)
      const before = last
      last = await time('checkpointMs', () => tool.checkpoint())
      if (!tool.restore) continue
      await time('diffMs', () => tool.diff(before, last))
      await time('restoreMs', () => tool.restore(before))
      const path = edit(i)
      last = await time('listedCheckpointMs', () => tool.checkpoint([path]))
    }
  } finally {
    await tool.close?.()
  }
}

async function runTree(dir, tools, rounds) {
  const { paths, bytes } = measure(dir)
  const samples = {}
  for (let i = 0; i < rounds; i++) {
    for (const [name, makeTool] of Object.entries(tools).filter(([, makeTool]) => makeTool)) {
      const note = (figure, value) => ((samples[name] ??= {})[figure] ??= []).push(value)
      await inScratch((home) => round(makeTool, dir, paths, home, note))
    }
  }
  const medians = (figures) =>
    Object.fromEntries(Object.entries(figures).map(([figure, values]) => [figure, median(values)]))
  return {
    files: paths.length,
    bytes,
    tools: Object.fromEntries(Object.keys(tools).map((name) => [name, samples[name] && medians(samples[name])])),
  }
}

/** Each job at a tenth of its size too, to show that time is in proportion. */
const SCALE_JOBS = {
  '20,000 files': ['files', 2e4],
  '200,000 files': ['files', 2e5],
  '300 MB file': ['bytes', 3e8],
  '3 GB file': ['bytes', 3e9],
}

async function runScale(kind) {
  const results = {}
  for (const [name, job] of Object.entries(SCALE_JOBS)) {
    results[name] = await inScratch(async (home) => {
      const { location, stop } = await newStore(kind, home)
      const script = join(import.meta.dirname, 'files-scale.js')
      try {
        return JSON.parse(execFileSync(process.execPath, [script, ...job, location, home], { encoding: 'utf8' }))
      } finally {
        await stop()
      }
    })
  }
  return results
}

/**
 * Resolves to `{ trees: { [tree]: { files, bytes, tools: { [store or peer]: figures } } }, scale: { [store]: { [job]: figures } } }`.
 * Figures are medians, and a peer that is not installed has none. A tree is a name from trees.js, or a path.
 */
export async function run({
  trees = Object.keys(TREES),
  stores = ['sqlite', 'nats'],
  peers = Object.keys(PEERS),
  rounds = 3,
  scale = false,
} = {}) {
  const tools = Object.fromEntries([
    ...stores.map((kind) => [kind, belay(kind)]),
    ...peers.map((name) => [name, PEERS[name]]),
  ])
  const results = { trees: {}, scale: {} }
  for (const tree of trees) results.trees[tree] = await runTree(TREES[tree]?.() ?? fs.realpathSync(tree), tools, rounds)
  for (const kind of scale ? stores : []) results.scale[kind] = await runScale(kind)
  return results
}

function show(figure, value, git) {
  const amount = figure.endsWith('Bytes') ? `${(value / 1e6).toPrecision(3)} MB` : value.toFixed(value < 100 ? 1 : 0)
  return git ? `${amount} (${(git / value).toFixed(1)}x git)` : amount
}

function printTable(title, columns) {
  const rows = {}
  for (const [name, figures] of Object.entries(columns)) {
    if (!figures) console.log(`${name} is not installed, and was not run.`)
    for (const [figure, value] of Object.entries(figures ?? {})) {
      rows[figure] = { ...rows[figure], [name]: show(figure, value, name !== 'git' && columns.git?.[figure]) }
    }
  }
  console.log(title)
  console.table(rows)
}

if (process.argv[1] === import.meta.filename) {
  const text = { type: 'string' }
  const { values } = parseArgs({
    options: { trees: text, stores: text, peers: text, rounds: text, scale: { type: 'boolean' } },
  })
  const [trees, stores, peers] = [values.trees, values.stores, values.peers].map((list) =>
    list?.split(',').filter(Boolean),
  )
  const results = await run({ trees, stores, peers, rounds: Number(values.rounds ?? 3), scale: values.scale })
  for (const [name, { files, bytes, tools }] of Object.entries(results.trees))
    printTable(`${name}: ${files} files, ${(bytes / 1e6).toFixed(0)} MB`, tools)
  for (const [kind, jobs] of Object.entries(results.scale)) printTable(`Scale, on ${kind}`, jobs)
}
