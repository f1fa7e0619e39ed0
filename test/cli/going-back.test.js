import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { loadState } from 'belay'
import * as assert from 'uvu/assert'
import { cliOn } from '../support/cli.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventsOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { MODULE, record, sh } from './support.js'

const SEED = { a: 'a', b: 'b', c: 'c' }
const EDITS = [
  ['write', 'a', 'A'],
  ['write', 'b', 'B'],
  ['remember', 'edited'],
]
const undoIn = ({ stderr }) => /To undo: belay (.*)/.exec(stderr)[1].split(' ')

eachStore('going back with belay', (test, { open, location }) => {
  const belay = cliOn(location)

  test('rewind has a dry run, and prints an undo that brings back even a file added by hand', async () => {
    const store = await open()
    const { root } = await record(store, 'agent', SEED, EDITS)
    writeFileSync(join(root, 'mine'), 'by hand')
    const now = async () => [readTree(root), (await loadState(store, 'agent')).memory]
    const before = await now()

    assert.is(await belay.ok('rewind', 'agent@1', '--dry-run'), 'M\ta\nM\tb\nD\tmine\n')
    assert.equal(await now(), before)
    const rewound = await belay('rewind', 'agent@1')
    assert.equal(await now(), [SEED, []])
    await belay.ok(...undoIn(rewound))
    assert.equal(await now(), before)
  })

  test("apply brings home a fork's whole work, around a person's edits, and can be undone", async () => {
    const store = await open()
    await record(store, 'agent', SEED, EDITS)
    const [{ seq }] = await eventsOf(store, 'agent', 'step.completed')
    const fork = (await belay.ok('fork', `agent@${seq}`)).trim()
    await belay.ok('run', '--session', fork, ...sh('printf new > d'))

    const cwd = writeTree({ ...SEED, c: 'mine' })
    const applied = await belay.with({ cwd })('apply', fork, '.')
    assert.is(applied.stdout, 'M\ta\nA\td\n')
    assert.equal(readTree(cwd), { a: 'A', b: 'b', c: 'mine', d: 'new' })
    await belay.ok(...undoIn(applied))
    assert.equal(readTree(cwd), { ...SEED, c: 'mine' })
  })
})

eachStore(
  'forks and conflicts in belay',
  (test, { open, location }) => {
    const belay = cliOn(location)

    test('a dry run and a conflict write nothing', async () => {
      await record(await open(), 'agent', SEED, EDITS)
      const [clean, edited] = [writeTree(SEED), writeTree({ ...SEED, b: 'mine' })]
      assert.is(await belay.ok('apply', 'agent', clean, '--dry-run'), 'M\ta\nM\tb\n')
      const { code, stdout, stderr } = await belay('apply', 'agent', edited, '--json')
      const { kind, paths } = JSON.parse(stderr).error
      assert.equal([code, stdout, kind, paths], [1, '', 'conflict', ['b']])
      assert.equal([readTree(clean), readTree(edited)], [SEED, { ...SEED, b: 'mine' }])
    })

    test('apply names the ignored paths that it passes over, and writes them with --all', async () => {
      const seed = { ...SEED, '.gitignore': 'b\n' }
      await record(await open(), 'agent', seed, EDITS)
      const dir = writeTree(seed)
      assert.match((await belay('apply', 'agent', dir)).stderr, /git ignores.*: b\n/)
      assert.is(await belay.ok('apply', 'agent', dir, '--all'), 'M\tb\n')
    })

    test('a fork whose parent is gone applies its own work, and says so', async () => {
      const store = await open()
      await record(store, 'agent', SEED, EDITS)
      await belay.ok('fork', 'agent', '--id', 'copy')
      await belay.ok('run', '--session', 'copy', ...sh('printf C > c'))
      await store.logs.remove('agent')
      const { stdout, stderr } = await belay('apply', 'copy', writeTree(SEED))
      assert.is(stdout, 'M\tc\n')
      assert.match(stderr, 'agent is not in this store')
    })

    test('a fork from inside a turn goes on a step at a time, and repeats none', async () => {
      const store = await open()
      await record(store, 'agent', SEED, [...EDITS, ['write', 'c', 'C'], ['ask', 'approve']])
      const [{ seq }] = await eventsOf(store, 'agent', 'step.completed')
      const CALLS = join(scratch(), 'calls')
      const resume = (...args) => belay.with({ env: { CALLS } }).json('resume', 'copy', '--loop', MODULE, ...args)
      assert.ok((await belay.json('fork', `agent@${seq}`, '--loop', MODULE, '--id', 'copy')).paused)

      assert.ok((await resume('--step')).paused)
      assert.is(readFileSync(CALLS, 'utf8'), 'b\n')
      const { paused, asks } = await resume()
      assert.equal([paused, asks.map(({ name }) => name), readFileSync(CALLS, 'utf8')], [false, ['approve'], 'b\nc\n'])
      assert.match(await belay.fails('resume', 'copy', '--loop', MODULE, '--step'), 'not paused')
      assert.match(await belay.fails('resume', 'copy'), '--loop')

      await belay.ok('answer', 'copy', 'approve', 'yes')
      assert.equal((await resume()).turns[0].output, ['yes'])
    })

    test('a fork from inside a command takes another command in its place', async () => {
      await belay.ok('run', '--id', 'job', '--', 'touch', 'made')
      const [{ seq }] = await eventsOf(await open(), 'job', 'step.started')
      await belay.ok('fork', `job@${seq}`, '--id', 'copy')
      assert.is(await belay.ok('run', '--session', 'copy', '--', 'ls'), '')
    })
  },
  ['sqlite'],
)
