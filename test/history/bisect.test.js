import * as fs from 'node:fs'
import { join } from 'node:path'
import { bisect } from 'belay'
import * as assert from 'uvu/assert'
import { inspectProcess } from '#internal'
import { rejects, until } from '../support/async.js'
import { scratch } from '../support/files.js'
import { eachStore } from '../support/stores.js'
import { edited, stateOf } from './support.js'

const counting = (store, steps) =>
  edited(
    store,
    { n: '0' },
    Object.fromEntries(Array.from({ length: steps }, (_, i) => [`s${i + 1}`, { n: `${i + 1}` }])),
  )
const numberIn = (dir) => Number(fs.readFileSync(join(dir, 'n'), 'utf8'))
const sh = (line) => ['sh', '-c', line]

eachStore('bisect', (test, { open }) => {
  test('of 200 steps, the one that broke the check is found in at most 9 runs', async () => {
    const store = await open()
    const { id } = await counting(store, 200)
    for (const broken of [1, 2, 57, 100, 137, 199, 200]) {
      const { culprit, lastGood, changes, runs } = await bisect(store, id, (dir) => numberIn(dir) < broken)
      assert.equal([culprit.step, lastGood.step], [`s${broken}`, broken > 1 ? `s${broken - 1}` : undefined])
      assert.equal(changes, [{ path: 'n', change: 'modified' }])
      assert.ok(runs.length <= 9, `${runs.length} runs`)
    }
  })

  test('a check that always passes or always fails blames no step', async () => {
    const store = await open()
    const { id } = await counting(store, 5)
    assert.is((await bisect(store, id, ['true'])).outcome, 'passes_at_end')
    assert.is((await bisect(store, id, ['false'])).outcome, 'fails_at_start')
    assert.is((await bisect(store, id, (dir) => numberIn(dir) !== 3)).outcome, 'passes_at_end')
    await rejects(bisect(store, id, ['no-such-program']), 'invalid_argument')
    await rejects(
      bisect(store, id, () => {}),
      'invalid_argument',
    )
    await rejects(bisect(store, id, 'npm test'), 'invalid_argument')
  })

  test('exit code 125 skips a checkpoint, and skips that hide the answer are named', async () => {
    const store = await open()
    const { id } = await counting(store, 20)
    const check = (broken) => sh(`n=$(cat n); [ $n -ge 8 ] && [ $n -le 12 ] && exit 125; [ $n -lt ${broken} ]`)
    assert.is((await bisect(store, id, check(16))).culprit.step, 's16')
    const { suspects } = await rejects(bisect(store, id, check(10)), 'bisect_inconclusive')
    assert.equal(
      suspects.map(({ step }) => step),
      ['s8', 's9', 's10', 's11', 's12', 's13'],
    )
  })

  test("no run sees another's files or processes, or the caller's repository, and nothing is left", async () => {
    const store = await open()
    const session = await counting(store, 6)
    const [dir, pids] = [scratch(), join(scratch(), 'pids')]
    const detached = process.platform === 'linux' ? 'setsid' : ''
    const dirty = `mkdir -p dirt/in && chmod 500 dirt; ${detached} sleep 600 & echo $! >> ${pids}`
    process.env.GIT_DIR = '/elsewhere'
    const check = sh(`[ -e dirt ] || [ -n "$GIT_DIR" ] && exit 1; ${dirty}; [ $(cat n) -lt 4 ]`)
    const { culprit } = await bisect(store, session.id, check, { dir }).finally(() => delete process.env.GIT_DIR)
    assert.is(culprit.step, 's4')
    assert.equal([fs.readdirSync(dir), fs.readdirSync(session.root)], [[], ['n']])
    await until(() => !fs.readFileSync(pids, 'utf8').trim().split('\n').map(Number).some(inspectProcess))
  })

  test('a run that hangs counts as failing after its timeout, and an abort ends the search', async () => {
    const store = await open()
    const { id } = await counting(store, 0)
    assert.is((await bisect(store, id, ['sleep', '600'], { timeout: 20 })).outcome, 'fails_at_start')
    const [dir, signal] = [scratch(), AbortSignal.timeout(50)]
    assert.is(await bisect(store, id, ['sleep', '600'], { dir, signal }).catch((error) => error), signal.reason)
    assert.equal(fs.readdirSync(dir), [])
  })

  test("a timeout beyond the 24 days of Node's timers does not fail every run", async () => {
    const store = await open()
    const { id } = await counting(store, 0)
    for (const timeout of [2 ** 31, Infinity])
      assert.is((await bisect(store, id, ['sleep', '0.1'], { timeout })).outcome, 'passes_at_end')
  })

  test('steps that a rewind abandoned are not suspects, and the search can be narrowed', async () => {
    const store = await open()
    const session = await edited(store, { n: '0' }, { kept: { n: '1' } })
    const { seq } = stateOf(session)
    await session.send({ a: { n: '91' }, b: { n: '92' }, c: { n: '93' }, d: { n: '94' } })
    const { seq: to } = stateOf(session)
    await session.rewind(seq)
    await session.send({ fine: { n: '2' }, bad: { n: '99' } })
    const find = (options) => bisect(store, session.id, (dir) => numberIn(dir) < 90, options)
    assert.is((await find()).culprit.step, 'bad')
    assert.is((await find({ to })).culprit.step, 'a')
    assert.is((await find({ from: to - 2, to })).outcome, 'fails_at_start')
  })
})
