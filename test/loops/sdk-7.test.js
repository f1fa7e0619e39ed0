// The other tests run on AI SDK 6, which is the last for Node 20. This runs the agent's tests and types again on 7.
import { execFileSync, spawnSync } from 'node:child_process'
import { cpSync, existsSync, readdirSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { ROOT } from '../project/project.js'
import { scratch } from '../support/files.js'
import { typeErrorsIn } from './support.js'

// A copy of the project, in which only the SDK and what it needs are others.
const copy = scratch()
cpSync(join(import.meta.dirname, 'sdk-7'), copy, { recursive: true })
execFileSync('npm', ['ci', '--ignore-scripts', '--prefer-offline', '--no-audit'], { cwd: copy, stdio: 'pipe' })
for (const path of ['package.json', 'dist', 'test/loops', 'test/support'])
  cpSync(join(ROOT, path), join(copy, path), { recursive: true })
for (const name of readdirSync(join(ROOT, 'node_modules'))) {
  const link = join(copy, 'node_modules', name)
  if (!existsSync(link)) symlinkSync(join(ROOT, 'node_modules', name), link)
}

test("the agent's tests pass on AI SDK 7", () => {
  const { status, stdout, stderr } = spawnSync(process.execPath, ['test/loops/agent.test.js'], {
    cwd: copy,
    encoding: 'utf8',
  })
  assert.is(status, 0, stdout + stderr)
  assert.match(stdout, /Total: +([1-9]\d*)\b.*\n.*Passed: +\1\b/)
})

test('its types flow on AI SDK 7', () => assert.is(typeErrorsIn(copy), ''))

test.run()
