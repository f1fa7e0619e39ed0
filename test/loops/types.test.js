import { spawnSync } from 'node:child_process'
import { test } from 'uvu'
import * as assert from 'uvu/assert'

test('types flow from a machine, and from tools and an output, to session.send', () => {
  const options = '--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --target esnext --types node'
  const { status, stdout } = spawnSync(
    'npm',
    ['exec', '--no', '--', 'tsc', ...options.split(' '), 'test/loops/types.ts'],
    {
      cwd: `${import.meta.dirname}/../..`,
      encoding: 'utf8',
    },
  )
  assert.equal([stdout, status], ['', 0])
})

test.run()
