// Times sessions with files beside another build of Belay, such as the last release: set BELAY_BASELINE to its folder.
import { execFileSync } from 'node:child_process'
import { join, resolve } from 'node:path'
import { median } from './report.js'
import { inScratch, measure, TREES } from './trees.js'

const DRIVER = join(import.meta.dirname, 'drivers/baseline.js')

async function compare(builds, dir, rounds) {
  const edited = measure(dir).paths.at(-1)
  const samples = { baseline: [], now: [] }
  for (let round = 0; round < rounds; round++) {
    // Each goes first in turn, as the second finds the disk busier.
    for (const name of round % 2 ? ['baseline', 'now'] : ['now', 'baseline']) {
      const run = (home) => execFileSync(process.execPath, [DRIVER, builds[name], dir, edited, home])
      samples[name].push(JSON.parse(await inScratch(run)))
    }
  }
  const row = (figure) => {
    const [baseline, now] = [samples.baseline, samples.now].map((runs) => median(runs.map((run) => run[figure])))
    return [figure, { baseline, now, ratio: now / baseline }]
  }
  return Object.fromEntries(Object.keys(samples.now[0]).map(row))
}

export async function run({ rounds, only = ['small', 'large'] }) {
  if (!process.env.BELAY_BASELINE) return { notRun: 'it needs BELAY_BASELINE' }
  const builds = { baseline: resolve(process.env.BELAY_BASELINE), now: join(import.meta.dirname, '..') }
  const result = {}
  for (const name of only) result[name] = await compare(builds, TREES[name](), rounds)
  return result
}
