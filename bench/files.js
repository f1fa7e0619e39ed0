// Captures, seeds, checkpoints, diffs and restores real trees, beside shadow git and restic.
import { execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { monitorEventLoopDelay } from 'node:perf_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { belay, PEERS } from './drivers/file-tools.js'
import { median } from './report.js'
import { inScratch, measure, TREES } from './trees.js'

const EDITS = 7

/** One tool's way through one tree. Each sample goes to `note`. */
async function round(makeTool, dir, paths, home, note) {
  const [work, again] = [join(home, 'work'), join(home, 'again')]
  for (const target of [work, again]) fs.mkdirSync(target)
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
    // The first seed finds every cache empty, as on a machine that has only just met the snapshot. The second is
    // what each later session from that snapshot meets.
    for (const [figure, target] of [
      ['seedMs', work],
      ['seedAgainMs', again],
    ]) {
      execFileSync('sync')
      await time(figure, () => tool.seed(seed, target))
    }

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
      const note = (figure, value) => ((samples[figure] ??= {})[name] ??= []).push(value)
      await inScratch((home) => round(makeTool, dir, paths, home, note))
    }
  }
  const medians = (byTool) => Object.fromEntries(Object.entries(byTool).map(([name, values]) => [name, median(values)]))
  const figures = Object.fromEntries(Object.entries(samples).map(([figure, byTool]) => [figure, medians(byTool)]))
  return { files: paths.length, bytes, figures }
}

/** The figures that have a ratio to git's, where more than 1 is better. */
const COMPARED = [
  'captureMs',
  'seedMs',
  'seedAgainMs',
  'checkpointMs',
  'listedCheckpointMs',
  'restoreMs',
  'diffMs',
  'storedBytes',
]

/** `only` names trees, or gives the paths of others. */
export async function run({ quick, rounds, only = quick ? ['small'] : Object.keys(TREES) }) {
  const tools = { sqlite: belay('sqlite'), nats: belay('nats'), ...PEERS }
  const results = { notRun: Object.keys(tools).filter((name) => !tools[name]) }
  for (const tree of only) {
    const { files, bytes, figures } = await runTree(TREES[tree]?.() ?? fs.realpathSync(tree), tools, rounds)
    for (const name of PEERS.git ? COMPARED : []) {
      for (const kind of ['sqlite', 'nats']) figures[name][`git / ${kind}`] = figures[name].git / figures[name][kind]
    }
    results[tree] = { files, bytes, ...figures }
  }
  return results
}
