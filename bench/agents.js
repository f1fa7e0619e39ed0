// What `belay agent` adds to each tool call of the real agents, against one snapshot by a private git repository.
// A call's time is from one request to the scripted model to the next, so it has both hooks and all else.
import { execFile } from 'node:child_process'
import { appendFileSync, cpSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { isolate, userOf } from '../test/agents/agents.js'
import { startModel } from '../test/agents/model.js'
import { MAIN } from '../test/support/cli.js'
import { PEERS } from './drivers/file-tools.js'
import { median } from './report.js'
import { inScratch, TREES } from './trees.js'

const AGENTS = ['claude', 'codex', 'opencode']
/** Real models take longer, but by this time the checkpoint after a call is done. */
const THINKS_MS = 300

async function timeCalls(name, model, dir, prefix) {
  const { env, args, headless } = userOf(name, model)
  const [program, ...words] = [...prefix, name, ...headless(args, 'play:edits')]
  model.times.length = 0
  const running = promisify(execFile)(program, words, { cwd: dir, env })
  running.child.stdin.end()
  await running
  if (model.times.length !== model.scripts.edits.length + 1) throw new Error(`${name} did not make every call.`)
  return median(model.times.slice(1).map((time, index) => time - model.times[index]))
}

function timeGit(home, dir, calls) {
  const git = PEERS.git(home, dir)
  git.checkpoint()
  return median(
    Array.from({ length: calls }, (_, index) => {
      appendFileSync(join(dir, 'edited'), `${index}\n`)
      const began = performance.now()
      git.checkpoint()
      return performance.now() - began
    }),
  )
}

export async function run({ rounds, only = AGENTS }) {
  // Both are installed before the network goes.
  const trees = { small: TREES.small(), large: TREES.large() }
  isolate(...only)
  const calls = 5 * rounds
  const model = await startModel({ thinksMs: THINKS_MS })
  model.scripts.edits = Array.from({ length: calls }, (_, index) => ({ sh: `echo ${index} >> edited` }))
  const result = {}
  for (const [size, tree] of Object.entries(trees)) {
    result[size] = await inScratch(async (home) => {
      const dir = join(home, 'project')
      cpSync(tree, dir, { recursive: true, verbatimSymlinks: true })
      const figures = { gitMs: timeGit(home, dir, calls) }
      for (const name of only) {
        const aloneMs = (await timeCalls(name, model, dir, [])) - THINKS_MS
        const recordedMs = (await timeCalls(name, model, dir, [process.execPath, MAIN, 'agent', '--'])) - THINKS_MS
        figures[name] = { aloneMs, recordedMs, addedMs: recordedMs - aloneMs }
      }
      return figures
    })
  }
  return result
}
