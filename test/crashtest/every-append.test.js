import { listSessions, listSnapshots } from 'belay'
import * as assert from 'uvu/assert'
import { collect } from '../support/async.js'
import { writeTree } from '../support/files.js'
import { eachStore } from '../support/stores.js'
import { crashtest } from './support.js'

eachStore('kill -9', (test, { open, location }) => {
  test('a seeded session that is killed at any append ends as if it had not been', async () => {
    const store = await open()
    const seed = writeTree({ 'log.txt': 'seed\n', 'old.txt': 'old\n' })
    const { code, report, stderr } = await crashtest('everything.js', '--seed', seed, '--store', location(), '--json')

    assert.is(code, 0, stderr + JSON.stringify(report))
    const killed = report.cases.filter(({ status }) => status === 'same')
    // Timing decides which events share an append. These many never do, and a process always spans several.
    assert.ok(killed.length >= 20, `only ${killed.length} kills`)
    assert.ok(killed.some(({ ranTwice }) => ranTwice.includes('turn 1: shell')))
    assert.equal(await collect(listSessions(store)), [])
    assert.equal(await listSnapshots(store), [])
  })
})
