import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { soak } from './soak.js'

test('callers notice no deploy or rollback, and a store that was full loses nothing', async () => {
  const { problems, figures, history } = await soak({
    rounds: 1,
    seed: 1,
    lease: 2000,
    sessions: 4,
    only: 'deploy|fill',
  })
  assert.equal(problems, [])
  assert.ok(figures.turnsOfVersion2 > 0)
  assert.match(history.warnings.join('\n'), 'is full')
})

test.run()
