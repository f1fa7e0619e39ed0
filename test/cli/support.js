import { fileURLToPath } from 'node:url'
import { createRig, loadState, snapshot, withSeedSnapshot, withSessionId } from 'belay'
import { until } from '../support/async.js'
import { scratch, writeTree } from '../support/files.js'
import loop from './loop.js'

export const MODULE = fileURLToPath(new URL('./loop.js', import.meta.url))

/** Leaves a stopped session of the scripted loop that has been given these inputs. Its last turn may be waiting. */
export async function record(store, id, seed, ...inputs) {
  const rig = createRig({ store, loop, workspace: { placement: 'per-session', dir: scratch() } })
  const session = await rig.newSession(withSessionId(id), withSeedSnapshot(await snapshot(store, writeTree(seed))))
  for (const input of inputs) await session.submit(input)
  await session.idle()
  await session.shutdown()
  return session
}

export const stateWhen = (store, id, isReady) =>
  until(() => loadState(store, id).then((state) => isReady(state) && state))

/** The arguments that make `belay run` run a line of shell. */
export const sh = (line) => ['--', 'sh', '-c', line]
