import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { test } from 'uvu'
import * as assert from 'uvu/assert'

const { FUZZ_ROUNDS = '200', FUZZ_SEED = '1' } = process.env

for (const [target, refusal] of [
  ['records', 'damaged'],
  ['archives', 'invalid_archive'],
]) {
  test(`mutated ${target} give every reader a result or a named error, in bounded memory`, async () => {
    const args = [
      '--max-old-space-size=200',
      fileURLToPath(new URL('fuzz.js', import.meta.url)),
      target,
      FUZZ_ROUNDS,
      FUZZ_SEED,
    ]
    const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: 1500 * Number(FUZZ_ROUNDS) })
    const { outcomes, peakMiB } = JSON.parse(stdout)
    assert.ok(outcomes.read > 0 && outcomes[refusal] > 0, stdout)
    assert.ok(peakMiB < 512, stdout)
  })
}

test.run()
