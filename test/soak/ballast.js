// Sessions whose only purpose is to take up room.
import { randomBytes } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { createRig, defineLoop, openStore } from 'belay'
import { withRetry } from '../support/async.js'
import { cliOn } from '../support/cli.js'
import { scratch } from '../support/files.js'

const [LARGEST, SMALLEST] = [4 * 2 ** 20, 1024]

const isCausedBy = (error, kind) => !!error && (error.kind === kind || isCausedBy(error.cause, kind))
export const isFull = (error) => isCausedBy(error, 'store_full')

const loop = defineLoop({
  name: 'ballast',
  turn: (turn, size) => turn.step('write', () => writeFileSync(join(turn.root, 'ballast'), randomBytes(size))),
})

/** Adds ever smaller sessions, until the store refuses the smallest. */
export async function fill(location) {
  const store = await withRetry(() => openStore(location, { patience: 1, onWarning() {} }))
  const rig = createRig({ store, loop, workspace: { placement: 'per-session', dir: scratch() } })
  for (let size = LARGEST; size >= SMALLEST; ) {
    try {
      const session = await rig.newSession()
      await session.send(size).finally(() => session.shutdown())
    } catch (error) {
      if (isFull(error)) size /= 8
      // With no patience, this handle also meets every slow answer and election.
      else if (!isCausedBy(error, 'store_unavailable')) throw error
    }
  }
  await store.close().catch((error) => isFull(error) || Promise.reject(error))
}

/** Makes room as an operator would, who comes to the store only once it is full. */
export async function free(location) {
  const belay = cliOn(location)
  const sessions = await belay.lines('ls', '--loop', loop.name, '--limit', '1000')
  await belay.ok('rm', ...sessions.map(({ id }) => id))
  await belay.ok('gc')
}
