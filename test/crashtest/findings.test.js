import { openStore } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { findSteps } from '#internal'
import { writeTree } from '../support/files.js'
import { rigOf } from '../support/sessions.js'
import { crashtest } from './support.js'

const planted = (fault, ...args) => crashtest('planted.js', '--input', fault, ...args)
const statusesOf = ({ cases }) => cases.map(({ status }) => status)

test('state that a crash loses shows in output, memory, content and mode', async () => {
  const seed = writeTree({ 'run.sh': '' })
  const { code, report } = await planted('state outside the journal', '--seed', seed, '--append', '4', '--json')
  assert.is(code, 1)
  assert.equal(statusesOf(report), ['same', 'different'])
  assert.equal(report.cases[0].ranTwice, ['turn 1: count'])
  assert.equal(
    report.cases[1].differences.map(({ at }) => at),
    ['outputs[0]', 'memory[0]', 'files["run.sh"]', 'modes["run.sh"]'],
  )
  assert.equal(report.cases[1].differences[0], { at: 'outputs[0]', expected: '1', actual: '0' })
})

test('code that takes another path on replay fails, with both sides shown', async () => {
  const { code, stdout } = await planted('choices outside steps', '--append', '4')
  assert.is(code, 1)
  assert.match(stdout, /Killed after append 4.*\n.*journal has step "write".*asks for step "skip"/)
})

test('a once step that is cut off is reported, and is no failure', async () => {
  const { code, report } = await planted('once', '--append', '4', '--json')
  assert.is(code, 0)
  assert.equal(statusesOf(report), ['once', 'same'])
  assert.equal(report.cases[0].unknownOutcome, ['turn 1: pay'])
  assert.equal(report.cases[0].ranTwice, [])
})

test('a step that was started but had not begun is not said to run twice', async () => {
  const { code, report } = await planted('random, normalized', '--append', '3', '--json')
  assert.is(code, 0)
  assert.equal(statusesOf(report), ['same', 'same'])
  assert.equal(report.cases[1].ranTwice, [])
})

test('a loop that differs from itself is told so, and how to go on', async () => {
  const { code, stdout } = await planted('random')
  assert.is(code, 1)
  assert.match(stdout, /differs from itself with no crash[^]*outputs\[0\]\.id[^]*export normalize/)
})

test('a run that hangs is ended at its time limit', async () => {
  const { code, report } = await planted('hang', '--timeout', '1s', '--json')
  assert.is(code, 1)
  assert.match(report.error, 'did not end within 1.0s')
})

test("a time limit beyond the 24 days of Node's timers does not end a run at once", async () => {
  const { report } = await planted('question', '--timeout', '30d', '--json')
  assert.match(report.error, 'The loop asks')
})

test('a question that nothing answers is named', async () => {
  const { code, stdout } = await planted('question')
  assert.is(code, 1)
  assert.match(stdout, 'The loop asks "approve". Export answer(ask)')
})

test('arguments that cannot work are refused', async () => {
  for (const args of [
    ['--input', '{broken'],
    ['--store', 'memory:'],
  ]) {
    assert.is((await crashtest('planted.js', ...args)).code, 2, args.join(' '))
  }
})

test('a call to a step whose outcome was recorded before the kill is found', async () => {
  const store = await openStore('memory:')
  const session = await rigOf(store, (turn) => turn.step('pay', ({ key }) => key)).newSession()
  const key = await session.send()
  const notes = [
    { type: 'call', key, attempt: 1 },
    { type: 'stored', id: session.id, first: 1, last: session.view.get().context.seq },
    { type: 'killed' },
    { type: 'call', key, attempt: 2 },
  ]
  assert.equal((await findSteps(store, notes, session.id)).reranRecorded, ['turn 1: pay'])
  await store.close()
})

test.run()
