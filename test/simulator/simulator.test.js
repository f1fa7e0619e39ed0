import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { test } from 'uvu'
import * as assert from 'uvu/assert'

async function simulate(from, count) {
  const args = [join(import.meta.dirname, 'main.js'), '--from', from, '--count', count, '--jobs', 1, '--json']
  const { stdout } = await promisify(execFile)(process.execPath, args).catch((failed) => failed)
  return JSON.parse(stdout)
}

const COUNT = 300
const batch = simulate(1, COUNT)

test('sessions keep their guarantees through random faults', async () => {
  const { passed, failures } = await batch
  for (const { seed, failure } of failures)
    assert.unreachable(`${failure}\nTo see it happen: npm run simulate -- --from ${seed} --count 1 --trace`)
  assert.is(passed, COUNT)
})

test('the batch meets every kind of fault, and all that a session can go through', async () => {
  const { counts } = await batch
  const faults = ['crash', 'freeze', 'failed', 'unacknowledged', 'late', 'delayed', 'outage']
  const history = ['workspace.restoring rollback', 'workspace.restoring rewind', 'fork', 'fork inside a turn']
  const turns = ['step.failed', 'sleep.ended', 'ask.answered', 'ask.closed', 'turn.told', 'turn.interrupted']
  const others = ['orphan killed', 'step.completed apply', 'version 1 refuses', 'clock set back', 'clock set forward']
  const damage = ['agenda', 'owners', 'starts', 'roots', 'versions', 'cache'].map((kind) => `damaged ${kind}`)
  for (const what of [...faults, ...history, ...turns, ...others, ...damage, 'gc', 'removeSession'])
    assert.ok(counts[what] > 0, what)
})

test('a seed gives the same trace in another process, whatever ran before it', async () => {
  const [{ digests }, again] = await Promise.all([batch, simulate(COUNT - 29, 30)])
  assert.is(new Set(Object.values(again.digests)).size, 30)
  for (const [seed, digest] of Object.entries(again.digests)) assert.is(digest, digests[seed], `seed ${seed}`)
})

for (const [seed, what] of [
  [56950, "an outage during a child's start is not the child's outcome"],
  [31172, 'a fork whose parent is removed and freed under it is refused, and reports no damage'],
  [59759, 'a turn whose append lands after its owner has died is still taken up'],
]) {
  test(what, async () => assert.equal((await simulate(seed, 1)).failures, []))
}

test.run()
