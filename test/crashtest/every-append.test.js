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
    assert.ok(killed.length >= 24, `only ${killed.length} kills`)
    const ranTwice = new Set(killed.flatMap(({ ranTwice }) => ranTwice))
    assert.equal([...ranTwice].sort(), ['turn 1: append', 'turn 1: shell', 'turn 1: think', 'turn 2: flaky'])
    assert.equal(await collect(listSessions(store)), [])
    assert.equal(await listSnapshots(store), [])
  })
})
