import { execFile, spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { replay } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { owned } from '../support/children.js'
import { cliOn } from '../support/cli.js'
import { eventOf, eventsOf, launch } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const example = (path) => join(import.meta.dirname, '../../examples', path)
const testIn = (cwd) => spawnSync(process.execPath, ['test.mjs'], { cwd }).status

eachStore('the adapters in real processes', (test, { open, location }) => {
  test('the coding agent is killed awaiting approval, and finishes once another process approves', async () => {
    assert.is(testIn(example('coding-agent/repo')), 1)
    const store = await open()
    const options = { env: { ...process.env, BELAY_STORE: location() } }
    const first = owned(spawn(process.execPath, [example('coding-agent.js'), 'fix'], options))
    const [hint] = await once(first.stdout, 'data')
    first.kill('SIGKILL')
    await once(first, 'exit')
    await cliOn(location).ok(
      ...String(hint)
        .match(/answer .*/)[0]
        .split(' '),
    )

    const { stdout } = await promisify(execFile)(process.execPath, [example('coding-agent.js'), 'fix'], options)
    assert.match(stdout, 'The test passes now.')
    assert.is(testIn((await replay(store, 'fix')).workspace.root), 0)
    assert.equal(
      (await eventsOf(store, 'fix', 'step.started')).map(({ name }) => name),
      ['model', 'tool read', 'model', 'tool edit', 'model', 'tool shell', 'model'],
    )
  })

  test('across a kill, a finished invoke does not run again, and a delay keeps its deadline', async () => {
    const store = await open()
    const owner = new URL('machine-owner.js', import.meta.url)
    const first = launch(owner, { location: location(), delay: 1000 })
    assert.is(await first.next(), 'invoked')
    const { until: deadline } = await eventOf(store, 's', 'sleep.started')
    await first.kill()
    // If the delay began again, this process would wait for a day.
    const { pid, at } = await launch(owner, { location: location(), delay: 86_400_000 }).next()
    assert.equal([pid, at >= deadline], [first.pid, true])
  })
})

test('the machine example runs', async () => {
  const { stdout } = await promisify(execFile)(process.execPath, [example('machine.js')])
  assert.is(stdout, 'stamping\nchecking\nreview\nsoaking\ndone\n1.2.0 released by ops\n')
})
test.run()
