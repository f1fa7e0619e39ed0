import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { cliOn } from '../support/cli.js'
import { scratch, writeTree } from '../support/files.js'
import { noise } from '../workspace/support.js'

test('20 runs at once all succeed beside gc', async () => {
  const belay = cliOn(join(scratch(), 'store'))
  await belay.ok('rm', (await belay.ok('snapshot', writeTree({ garbage: noise(5_000_000) }))).trim())
  const run = (_, seed) => belay.ok('run', '--seed', writeTree({ file: noise(200_000, seed) }), '--', 'seq', 50_000)
  let isOver = false
  const runs = Promise.all(Array.from({ length: 20 }, run)).finally(() => (isOver = true))
  const collect = async () => {
    do await belay.ok('gc')
    while (!isOver)
  }
  await Promise.all([runs, collect()])
  assert.is((await belay.lines('ls')).length, 20)
  await belay.ok('verify')
})

test.run()
