// The `belay` command, whole processes: on a session of 20 steps and one of 200, against a bare `node -e 0`.
import { spawnSync } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { cpSync } from 'node:fs'
import { join } from 'node:path'
import { createRig, openStore, snapshot, withSeedSnapshot } from 'belay'
import { shellLoop } from 'belay/shell'
import { scratch } from '../test/support/files.js'
import { startNats } from '../test/support/nats.js'
import { git } from '../test/workspace/support.js'
import { median } from './report.js'
import { TREES } from './trees.js'

const BELAY = join(import.meta.dirname, '../dist/cli.js')

function time(args, env, times) {
  const once = () => {
    const words = args()
    const began = performance.now()
    const { status, stderr } = spawnSync(process.execPath, words, {
      env: { PATH: process.env.PATH, ...env },
      stdio: ['ignore', 'ignore', 'pipe'],
    })
    if (status !== 0) throw new Error(`${words.join(' ')} failed: ${String(stderr)}`)
    return performance.now() - began
  }
  return median(Array.from({ length: times }, once))
}

function freshCopy() {
  const dir = scratch()
  cpSync(TREES.small(), dir, { recursive: true })
  return dir
}

/** The same files with one commit, for `branch`. */
function repository() {
  const dir = freshCopy()
  for (const args of [['init'], ['add', '.'], ['commit', '-m', 'First']]) git(dir, ...args)
  return dir
}

export async function run({ rounds }) {
  const server = await startNats()
  const repo = repository()
  const result = { bareNodeMs: time(() => ['-e', '0'], {}, 21), ms: {} }
  for (const kind of ['sqlite', 'nats']) {
    for (const steps of [20, 200]) {
      const location = kind === 'nats' ? `${server.url}?namespace=n${steps}` : scratch()
      const env = {
        BELAY_STORE: location,
        BELAY_CACHE: (process.env.BELAY_CACHE = scratch()),
        XDG_DATA_HOME: scratch(),
      }
      const store = await openStore(location)
      const seed = await snapshot(store, TREES.small())
      const rig = createRig({ store, loop: shellLoop, workspace: { placement: 'per-session', dir: scratch() } })
      const session = await rig.newSession(withSeedSnapshot(seed))
      const { id } = session
      for (let step = 0; step < steps; step++) await session.send(`echo ${step} >> README.md`)
      await store.close()

      const commands = {
        ls: () => ['ls'],
        log: () => ['log', id],
        replay: () => ['replay', id],
        diff: () => ['diff', id],
        cat: () => ['cat', id, 'README.md'],
        blame: () => ['blame', id, 'README.md'],
        checkout: () => ['checkout', id, scratch()],
        fork: () => ['fork', id],
        branch: () => ['branch', id, randomUUID(), '--repo', repo],
        apply: () => ['apply', id, freshCopy()],
        export: () => ['export', id, join(scratch(), 'session.tar')],
        verify: () => ['verify'],
        gc: () => ['gc'],
        du: () => ['du'],
        undo: () => ['undo', id],
        'run --seed': () => ['run', '--seed', seed, '--', 'true'],
      }
      for (const [name, words] of Object.entries(commands)) {
        result.ms[name] ??= {}
        result.ms[name][`${kind}, ${steps} steps`] = time(() => [BELAY, ...words()], env, 2 * rounds + 1)
      }
    }
  }
  await server.kill()
  return result
}
