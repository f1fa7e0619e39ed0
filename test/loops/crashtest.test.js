import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { cliOn } from '../support/cli.js'

const belay = cliOn('', { cwd: join(import.meta.dirname, '../../examples') })

test('the machine example comes to the same end, wherever it is killed', async () => {
  assert.ok((await belay.json('crashtest', 'machine.js')).ok)
})

test('the coding agent comes to the same end, wherever it is killed', async () => {
  assert.ok((await belay.json('crashtest', 'coding-agent.js', '--seed', 'coding-agent/repo')).ok)
})

test.run()
