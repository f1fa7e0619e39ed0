import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { crashtest } from '../crashtest/support.js'

const example = (path) => join(import.meta.dirname, '../../examples', path)

async function passes(module, ...args) {
  const { code, stdout, stderr } = await crashtest(example(module), ...args)
  assert.is(code, 0, stdout + stderr)
}

test('the machine example comes to the same end, wherever it is killed', async () => {
  await passes('machine.js')
})

test('the coding agent comes to the same end, wherever it is killed', async () => {
  await passes('coding-agent.js', '--seed', example('coding-agent/repo'))
})

test.run()
