import { join } from 'node:path'
import * as assert from 'uvu/assert'
import { check, takeoversIn } from '../soak/check.js'
import { Clients, seeded } from '../soak/clients.js'
import { beginHistory, blankHistory, completeHistory } from '../soak/history.js'
import { until } from '../support/async.js'
import { startBelay } from '../support/cli.js'
import { scratch } from '../support/files.js'
import { eachStore } from '../support/stores.js'

const LEDGER = join(import.meta.dirname, '../soak/ledger.js')

/** Resolves, once the worker is ready, to its pid and a way to stop it that gives its exit code. */
async function startWorker(location, dir) {
  const { child, done, shows } = startBelay(['worker', LEDGER, '--store', location, '--dir', dir])
  await shows(/is ready/)
  async function stop() {
    child.kill('SIGTERM')
    return (await done).code
  }
  return { pid: child.pid, stop }
}

/** The pid that has an open turn of the session, going by what a subscriber has seen. */
function busyPid({ subscribers: [seen] }) {
  const isInStep = seen.at(-1)?.type === 'step.started'
  return isInStep && seen.findLast(({ owner }) => owner).owner.process.pid
}

function isHandedOverMidTurn({ subscribers: [seen] }) {
  const marks = seen
    .map(({ type }) => type)
    .filter((type) => /^(turn.started|turn.completed|session.claimed)$/.test(type))
  return marks.join().includes('turn.started,session.claimed')
}

eachStore('a rolling restart', (test, { open, location }) => {
  test('replacing every worker under load loses no turn, and runs no step twice', async () => {
    const store = await open()
    const history = blankHistory(12)
    const dirs = [scratch(), scratch(), scratch()]
    const workers = await Promise.all(dirs.map((dir) => startWorker(location(), dir)))
    await beginHistory(history, store)
    const clients = new Clients({ history, stores: [store], random: seeded(1) })
    await clients.untilServed()

    // Each worker once, and then more, until a turn has been caught open.
    for (let round = 0; round < dirs.length || !history.sessions.some(isHandedOverMidTurn); round++) {
      const index = round % dirs.length
      const { pid, stop } = workers[index]
      // In the middle of a step, if the worker has any sessions.
      await until(() => history.sessions.some((session) => busyPid(session) === pid), 3000).catch(() => {})
      assert.is(await stop(), 0)
      workers[index] = await startWorker(location(), dirs[index])
    }
    await clients.untilServed()
    await clients.finish()
    assert.equal(await Promise.all(workers.map(({ stop }) => stop())), [0, 0, 0])
    await completeHistory(history, store)
    await clients.catchUp()

    assert.equal(check(history), [])
    assert.equal([history.runs.filter(({ attempt }) => attempt > 1), takeoversIn(history)], [[], []])
  })
})
