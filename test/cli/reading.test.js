import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { connect, replay, withLabels, withSessionId } from 'belay'
import * as assert from 'uvu/assert'
import { cliOn } from '../support/cli.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventsOf, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { record } from './support.js'

const SEED = { '.gitignore': '*.log\n', 'a.txt': 'one\r\n', 'b.bin': '\0' }
const FIRST = [
  ['write', 'a.txt', 'one\r\ntwo é\r\n'],
  ['write', 'b.bin', '\0\x01'],
  ['write', 'x.log', 'noise'],
  ['remember', 'a fact'],
]
const SECOND = [
  ['write', 'a.txt', 'three\n'],
  ['ask', 'approve', { plan: 'ship' }],
]
const asJson = (value) => JSON.parse(JSON.stringify(value))

eachStore('reading a session with belay', (test, { open, location }) => {
  const belay = cliOn(location)

  test('log, replay, diff, cat and checkout agree with the journal', async () => {
    const store = await open()
    await record(store, 'agent', SEED, FIRST, SECOND)
    const events = await eventsOf(store, 'agent')
    const { seq } = events.find(({ type }) => type === 'turn.completed')
    assert.equal(await belay.lines('log', 'ag'), asJson(events))
    assert.equal(await belay.json('replay', 'ag', '--to', seq), asJson(await replay(store, 'agent', { to: seq })))

    const [patched, written] = [writeTree(SEED), join(scratch(), 'new')]
    execFileSync('git', ['apply'], { cwd: patched, input: (await belay('diff', `ag@${seq}`)).bytes, stdio: 'pipe' })
    await belay.ok('checkout', `ag@${seq}`, written)
    assert.equal({ ...readTree(patched), 'x.log': 'noise' }, readTree(written))
    assert.is(await belay.ok('cat', `ag@${seq}`, 'a.txt'), 'one\r\ntwo é\r\n')
  })

  test('log --follow shows what is stored, then what comes', async () => {
    const session = await rigOf(await open(), (_, input) => input).newSession()
    const { child, shows, done } = belay.start('log', session.id, '--follow')
    await shows(/session.entered +live/)
    await session.send('news')
    await shows(/turn.completed .* 'news'/)
    child.kill('SIGINT')
    assert.is((await done).stderr, '')
  })
})

eachStore(
  'what belay shows',
  (test, { open, location }) => {
    const belay = cliOn(location)

    test('log filters by turn, step, type and path', async () => {
      await record(await open(), 'agent', SEED, FIRST, SECOND)
      const log = (...filters) => belay.lines('log', 'agent', ...filters)
      const brief = (events) => events.map(({ type, name }) => name ?? type)
      const byPath = await log('--path', 'a.txt')
      assert.equal(brief(byPath), ['workspace.checkpointed', 'write a.txt', 'workspace.checkpointed', 'write a.txt'])
      assert.equal(await log('--path', 'a.txt', '--after', byPath[1].seq), byPath.slice(2))
      assert.equal(brief(await log('--step', 'write b.bin')), ['write b.bin', 'workspace.checkpointed', 'write b.bin'])
      assert.equal(brief(await log('--turn', byPath[2].turnId.slice(0, 6), '--step', '2', '--type', 'ask')), [
        'approve',
      ])
    })

    test('replay shows states, steps, files, questions and memory', async () => {
      await record(await open(), 'agent', SEED, FIRST, SECOND)
      const shown = await belay.ok('replay', 'agent')
      const states =
        'resolvingOptions > allocating > materializing > checkpointing > startingLoop > live > unwinding > stopped'
      assert.match(shown, states)
      assert.match(
        shown,
        /2\. step write b.bin: completed in \S+ @\d+-\d+\n +input +{ name: 'b.bin' }\n +result +2\n +files +M b.bin/,
      )
      assert.match(shown, /Open questions\n +\w+-2 approve { plan: 'ship' }\n\nMemory \(1 item\)\n +0 'a fact'/)
      const { turns } = await belay.json('replay', 'agent', '--turns')
      assert.equal(turns[0].steps[2].changes, [{ path: 'x.log', change: 'added' }])
    })

    test('diff counts and lists, and hides what git ignores unless asked', async () => {
      await record(await open(), 'agent', SEED, FIRST)
      const stat = await belay.ok('diff', 'agent', '--stat')
      assert.is(stat, ' a.txt  | 1       +\n b.bin  | binary\n 2 files changed, 1 insertion(+), 0 deletions(-)\n')
      assert.is(await belay.ok('diff', 'agent', 'agent@1', '--name-status', '--all'), 'M\ta.txt\nM\tb.bin\nD\tx.log\n')
      assert.equal(await belay.json('diff', 'agent', '--path', 'b.bin'), [{ path: 'b.bin', change: 'modified' }])
    })

    test('ls pages, filters, and says what a session waits for', async () => {
      const store = await open()
      await record(store, 'asking', SEED, SECOND)
      const rig = rigOf(store, () => {})
      for (let n = 0; n < 51; n++)
        await (await rig.newSession(withSessionId(`s${n}`), withLabels({ odd: `${n % 2}` }))).shutdown()
      const ids = async (...args) => (await belay.lines('ls', ...args)).map(({ id }) => id)

      const { stdout, stderr } = await belay('ls')
      assert.is(stdout.trim().split('\n').length, 51)
      assert.equal(await ids('--after', /--after (\S+)/.exec(stderr)[1]), ['s0', 'asking'])
      assert.equal(await ids('--label', 'odd=1', '-n', '2'), ['s49', 's47'])
      assert.match(
        await belay.ok('ls', '--state', 'waiting'),
        /^ID.*\nasking +stopped .* waits for an answer to "approve" \(\w+-2\)\n$/,
      )
      assert.match(await belay.fails('log', 's'), /could be s\d+ or/)
      assert.is((await belay.json('replay', 's1')).id, 's1')
    })

    test("bisect's verdict quotes the step's name, and escapes the quotes in it", async () => {
      await record(await open(), 'agent', {}, [['write', 'a", b', '']])
      assert.match(await belay.ok('bisect', 'agent', '--', 'test', '!', '-e', 'a", b'), '  "write a\\", b", in turn ')
    })

    test('snapshot prints a ref, which its start then names', async () => {
      const dir = writeTree({ 'a.bin': Buffer.from([0xff, 0]) })
      const ref = (await belay.ok('snapshot', dir)).trim()
      assert.match(await belay.ok('snapshot', '--list'), new RegExp(`^${ref.slice(0, 12)} .* ${dir}\n$`))
      assert.equal(await belay.json('cat', ref.slice(0, 6), 'a.bin'), { ref, path: 'a.bin', size: 2, base64: '/wA=' })
    })

    test('values that JSON lacks are printed, and control characters are not', async () => {
      const trap = '\x1b]0;title\x07\x9b\u202e'
      const store = await open()
      const turn = async ({ step, ask, emit }) => {
        emit('stdout', trap)
        await step(trap, () => [1n, new Map([[1, new Set([2])]]), Buffer.from('hi'), Number.NaN, new RangeError(trap)])
        await ask(trap, trap)
      }
      const session = await rigOf(store, turn, { name: trap }).newSession(withLabels({ [trap]: trap }))
      await connect(store, session.id).submit(trap)
      await session.submit(trap)
      await session.idle()
      const [{ value }] = await belay.lines('log', session.id, '--type', 'step.completed')
      assert.equal(value, ['1', [[1, [2]]], { base64: 'aGk=' }, 'NaN', { name: 'RangeError', message: trap }])
      for (const args of [
        ['ls'],
        ['log', session.id],
        ['log', session.id, '--json'],
        ['replay', session.id],
        ['log', trap],
      ]) {
        const { stdout, stderr } = await belay(...args)
        assert.match(stdout + stderr, 'title')
        assert.not.match((stdout + stderr).replaceAll('\n', ''), /[\p{Cc}\u202e]/u)
      }
    })

    test('a terminal gets colour, but no other escape from a file or a command', async () => {
      const text = '\x1b[31mred\x1b]0;title\x07\n'
      await record(await open(), 'agent', {}, [['write', 'a', text]])
      const NODE_OPTIONS = '--import=data:text/javascript,process.stdout.isTTY=true'
      const terminal = belay.with({ env: { NODE_OPTIONS, TERM: 'xterm', NO_COLOR: '' } })
      const escaped = String.raw`\x1b[31mred\x1b]0;title\x07`
      assert.is(await belay.ok('cat', 'agent', 'a'), text)
      assert.is(await terminal.ok('cat', 'agent', 'a'), `${escaped}\n`)
      assert.match(await terminal.ok('diff', 'agent'), `\x1b[32m+${escaped}\x1b[39m`)
      assert.is(await terminal.ok('run', '--seed', 'agent', '--', 'cat', 'a'), '\x1b[31mred\\x1b]0;title\\x07\n')
    })

    test('log shows what comes before a damaged record, and names it', async () => {
      const store = await open()
      await record(store, 'agent', SEED, FIRST)
      const events = await eventsOf(store, 'agent')
      const [first, last] = [events.length + 1, events.length + 1]
      const { incarnation } = events.find(({ type }) => type === 'session.created')
      await store.logs.append('agent', { first, last, incarnation, bytes: Buffer.from('not a batch of events') })
      const { code, stdout, stderr } = await belay('log', 'agent', '--json')
      assert.equal([code, stdout.trim().split('\n').length], [1, events.length])
      assert.match(JSON.parse(stderr).error.message, new RegExp(`agent.*${first}|${first}.*agent`))
    })

    test('a reader that goes away ends the command quietly', async () => {
      await record(await open(), 'agent', { big: 'x'.repeat(4_000_000) })
      const { child, done } = belay.start('cat', 'agent', 'big')
      child.stdout.once('data', () => child.stdout.destroy())
      const { code, stderr } = await done
      assert.equal([code, stderr], [0, ''])
    })
  },
  ['sqlite'],
)
