import * as assert from 'uvu/assert'
import { until } from '../support/async.js'
import { rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

eachStore('a step that crashes its process', (test, { open }) => {
  test('does not get a slow neighbour blamed', async () => {
    const store = await open()
    const realNow = performance.now.bind(performance)
    const realTimeout = setTimeout
    // Minutes pass in milliseconds, for the waits of suspects alone.
    let skipped = 0
    performance.now = () => realNow() + skipped
    globalThis.setTimeout = (callback, ms) =>
      ms > 50_000 ? realTimeout(() => ((skipped += 100 * ms), callback()), 5) : realTimeout(callback, ms)
    try {
      let isOver = false
      const runs = { slow: 0, guilty: 0 }
      const turn = (turn, role) =>
        turn.step(role, () => {
          runs[role]++
          return isOver ? 'done' : new Promise(() => {})
        })
      const ids = {}
      for (let round = 0; round < 7; round++) {
        const process = await simulate(store, { lease: 1e9 })
        const rig = rigOf(process, turn)
        for (const role of ['slow', 'guilty']) {
          const session = await (round === 0 ? rig.newSession() : rig.resumeSession(ids[role]))
          ids[role] = session.id
          if (round === 0) void session.submit(role, { key: 'k' }).catch(() => {})
          await until(() => runs[role] > round)
        }
        process.crash()
      }
      isOver = true
      const slow = await rigOf(await simulate(store), turn).resumeSession(ids.slow)
      assert.is(await slow.send('slow', { key: 'k' }), 'done')
    } finally {
      performance.now = realNow
      globalThis.setTimeout = realTimeout
    }
  })
})
