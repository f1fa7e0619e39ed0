import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'

test('the example tries eight children, and applies the one whose tests pass', () => {
  const output = execFileSync(process.execPath, [
    join(import.meta.dirname, '../../examples/best-of-eight.js'),
  ]).toString()
  const [, winner] = output.match(/^pass (.*)$/m)
  assert.equal(output.match(/^(pass|fail)/gm).join(' '), 'fail fail fail fail fail pass fail fail')
  assert.match(output, `Applied leap.mjs:\nexport const isLeap = (year) => ${winner}\n`)
})
test.run()
