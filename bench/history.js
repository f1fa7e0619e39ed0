// Time travel and upkeep, in milliseconds.
import { execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'
import * as belay from 'belay'
import { scratch, writeTree } from '../test/support/files.js'
import { startNats } from '../test/support/nats.js'
import { median } from './report.js'
import { measure, TREES } from './trees.js'

const STEPS_PER_TURN = 20
const loop = belay.defineLoop({
  name: 'editor',
  async turn(turn, /** @type {{ path: string, text: string }[]} */ edits) {
    for (const { path, text } of edits)
      await turn.step('edit', () => fs.appendFileSync(join(turn.root, path), text), { files: [path] })
  },
})

async function time(work) {
  const began = performance.now()
  await work()
  return performance.now() - began
}

async function typical(work, prepare = async () => {}) {
  const times = []
  for (let round = 0; round < 7; round++) times.push(await prepare().then(() => time(work)))
  return median(times)
}

async function withSession(location, dir, work) {
  const store = await belay.openStore(location)
  const rig = belay.createRig({ store, loop, workspace: { placement: 'per-session', dir: scratch() } })
  try {
    const seed = await belay.snapshot(store, dir)
    return await work({ store, rig, seed, session: await rig.newSession(belay.withSeedSnapshot(seed)) })
  } finally {
    await store.close()
    fs.rmSync(rig.workspace.dir, { recursive: true })
  }
}

/** A one-file rewind should cost at most two scans, and a diff of neighbours the same on any tree. */
function oneFile(location, dir) {
  const { paths } = measure(dir)
  const edit = [{ path: paths[paths.length >> 1], text: '\n' }]
  return withSession(location, dir, async ({ store, seed, session }) => {
    const rewind = await typical(
      () => session.rewind(1),
      () => session.send(edit),
    )
    const scan = await typical(() => session.checkpointWorkspace())
    await session.send(edit)
    const { ref } = session.view.get().context
    const diff = await typical(() => belay.diff(store, seed, ref))
    return { files: paths.length, scan, rewind, 'rewind in scans': rewind / scan, diff }
  })
}

/** A session of `steps` steps on a tree of five files for each, where every tenth step edits the same file. */
function wholeSession(newLocation, steps) {
  const pathOf = (n) => `src/${n % 50}/${n}.txt`
  const files = Array.from({ length: steps * 5 }, (_, n) => [pathOf(n), `file ${n}\n`.repeat(100)])
  const [dir, archive] = [writeTree(Object.fromEntries(files)), join(scratch(), 'archive')]
  const location = newLocation()
  /** A new handle remembers nothing. An old one would hold all of a short session, and little of a long one. */
  async function afresh(work) {
    const store = await belay.openStore(location)
    return time(() => work(store)).finally(() => store.close())
  }
  return withSession(location, dir, async ({ rig, seed, session }) => {
    const edits = Array.from({ length: steps }, (_, n) => ({ path: pathOf(n % 10 ? n : 0), text: `step ${n}\n` }))
    for (let at = 0; at < steps; at += STEPS_PER_TURN) await session.send(edits.slice(at, at + STEPS_PER_TURN))
    const { id, ref } = session.view.get().context
    await session.shutdown()
    const isGood = (dir) => !fs.readFileSync(join(dir, pathOf(0)), 'utf8').includes('step 70\n')
    const other = await belay.openStore(newLocation())
    // Removing a file that has reached the disk costs several times more, and a longer session's files would have.
    execFileSync('sync')
    const figures = {
      blame: await afresh((store) => belay.blame(store, id, pathOf(0))),
      bisect: await afresh((store) => belay.bisect(store, id, isGood)),
      fork: await time(() => rig.newSession(belay.withForkOf(id))),
      apply: await afresh((store) => belay.applyChanges(store, seed, ref, dir)),
      export: await afresh((store) => belay.exportSession(store, id, archive)),
      import: await time(() => belay.importSession(other, archive)),
      verify: await afresh((store) => belay.verify(store)),
      rm: await afresh((store) => belay.removeSession(store, id)),
      gc: await afresh((store) => belay.gc(store)),
    }
    await other.close()
    return figures
  })
}

export async function run({ quick = false } = {}) {
  process.env.BELAY_CACHE = scratch()
  const server = await startNats()
  let namespaces = 0
  const stores = {
    embedded: () => join(scratch(), 'store'),
    JetStream: () => `${server.url}?namespace=n${namespaces++}`,
  }
  const result = { 'one file': {}, 'a whole session': {} }
  try {
    for (const [kind, newLocation] of Object.entries(stores)) {
      for (const tree of quick ? ['small'] : ['small', 'large'])
        result['one file'][`${kind}, ${tree} tree`] = await oneFile(newLocation(), TREES[tree]())
      for (const steps of quick ? [200] : [200, 2000])
        result['a whole session'][`${kind}, ${steps} steps`] = await wholeSession(newLocation, steps)
    }
  } finally {
    await server.kill()
  }
  return result
}
