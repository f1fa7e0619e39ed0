// What `belay agent` does beside a person, and with an agent that misbehaves. The real agents have tests of their own.
import { execFile } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { loadState, replay } from 'belay'
import * as assert from 'uvu/assert'
import { hookFor, inspectProcess, listenForHooks } from '#internal'
import { text } from '../history/home.js'
import { until } from '../support/async.js'
import { cliOn, MAIN } from '../support/cli.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventsOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { git } from '../workspace/support.js'

const FAKE = join(
  writeTree({ claude: `#!/bin/sh\nexec "${process.execPath}" "${import.meta.dirname}/fake-agent.js" "$@"` }),
  'claude',
)
fs.chmodSync(FAKE, 0o755)
const turn = (prompt, ...commands) => [{ prompt }, ...commands.map((sh) => ({ sh })), { answer: `did ${prompt}` }]
const agent = (flags, moves, ...args) => ['agent', ...flags, '--', FAKE, ...args, JSON.stringify(moves)]
/** Runs until it is killed, once it has written its pid. */
const hanging = (file) => `echo $$ > ${file}; exec sleep 600`
const pidIn = (file) => until(() => fs.existsSync(file) && Number(fs.readFileSync(file, 'utf8')))

eachStore('recording an agent', (test, { open, location }) => {
  const inProject = (files = {}, env = {}) => {
    const cwd = writeTree(files)
    return Object.assign(cliOn(location, { cwd, env }), { cwd })
  }

  test("what changes between calls is no call's, and a rewind takes files and conversation back together", async () => {
    const belay = inProject()
    const moves = [
      ...turn('first', 'echo 1 > one'),
      { prompt: 'second' },
      { aside: 'echo p > mine' },
      { sh: 'echo 2 > two' },
      { answer: 'ok' },
    ]
    await belay.ok(...agent(['--id', 's'], moves))
    assert.match(await belay.ok('blame', 's', 'mine'), '(outside any step)')
    assert.match(await belay.ok('blame', 's', 'two'), 'Bash echo 2 > two')
    const shown = await belay.ok('replay', 's')
    assert.match(shown, /input +'first'\n +1\. step Bash echo 1 > one: completed[^]*output +'did first'/)
    assert.not.match(shown, 'tool_use')

    const { turns } = await replay(await open(), 's', { turns: true })
    await belay.ok('rewind', `s@${turns[1].seq}`)
    assert.equal(readTree(belay.cwd), { one: '1\n', mine: 'p\n' })
    const given = await belay.ok(...agent(['--session', 's'], []))
    assert.equal([given.includes('did first'), given.includes('second')], [true, false])
  })

  test('undo takes back a prompt, and keeps what a person changed between its calls', async () => {
    const belay = inProject({ a: text('a') })
    const change = (line, to) => `sed -i 's/^a line ${line}$/${to}/' a`
    const afterCall = `until "${process.execPath}" "${MAIN}" log last | grep -q step.completed; do :; done`
    const moves = [
      { sh: change(5, 'first') },
      { aside: `${afterCall}; ${change(20, 'mine')}` },
      { sh: change(35, 'second') },
    ]
    await belay.ok(...agent([], [{ prompt: 'edit' }, ...moves, { answer: 'ok' }]))
    assert.equal(readTree(belay.cwd), { a: text('a', { 5: 'first', 20: 'mine', 35: 'second' }) })
    await belay.ok('undo')
    assert.equal(readTree(belay.cwd), { a: text('a', { 20: 'mine' }) })
  })

  test("a rewind needs --force if a person's edits would go, or git's HEAD has moved", async () => {
    const belay = inProject({ file: 'start\n' })
    git(belay.cwd, 'init')
    git(belay.cwd, 'add', '.')
    git(belay.cwd, 'commit', '-m', 'first')
    await belay.ok(...agent(['--id', 's'], turn('edit', 'echo agent > file')))
    writeTree({ other: 'mine' }, belay.cwd)
    assert.match(await belay.fails('rewind', 's@4'), /edits that no step made, to other\. Pass --force/)
    fs.rmSync(join(belay.cwd, 'other'))
    git(belay.cwd, 'commit', '-am', 'second')
    assert.match(await belay.fails('rewind', 's@4'), "rewound: git's HEAD has moved")
    assert.is(fs.readFileSync(join(belay.cwd, 'file'), 'utf8'), 'agent\n')
    await belay.ok('rewind', 's@4', '--force')
    assert.is(fs.readFileSync(join(belay.cwd, 'file'), 'utf8'), 'start\n')
  })

  test('a second agent in a folder is pointed to --seed, and an interrupt ends the first with its call', async () => {
    const belay = inProject()
    const file = join(scratch(), 'pid')
    const first = belay.start(...agent(['--id', 's'], turn('wait', hanging(file), 'touch late')))
    const pid = await pidIn(file)
    assert.match(await belay.fails(...agent([], [])), /in use by session s .*--seed \./)
    await belay.ok(...agent(['--seed', '.'], turn('copy')))

    await belay.ok('interrupt', 's')
    await first.done
    assert.equal([inspectProcess(pid), readTree(belay.cwd)], [undefined, {}])
    assert.match(await belay.ok(...agent(['--session', 's'], [])), 'outcome is unknown')
  })

  test('after a crash, resume closes the turn, and a rewind then works', async () => {
    const belay = inProject()
    const file = join(scratch(), 'pid')
    const { child } = belay.start(...agent(['--id', 's'], turn('wait', 'touch a', hanging(file))))
    const pid = await pidIn(file)
    child.kill('SIGKILL')
    await until(() => !inspectProcess(pid))
    await belay.ok('resume', 's')
    const { memory, services } = await loadState(await open(), 's')
    assert.match(JSON.stringify(memory.at(-1)), 'outcome is unknown')
    assert.equal(services, [])
    await belay.ok('rewind', 's@4')
    assert.equal(readTree(belay.cwd), {})
  })

  test('a call that names the original of a copy is refused, and told where the files are', async () => {
    const belay = inProject()
    const { stderr } = await belay(...agent(['--seed', '.'], [{ prompt: 'stray' }, { sh: 'touch here' }]))
    assert.match(stderr, '1 file changed')
    const moves = join(writeTree({ moves: JSON.stringify(turn('stray', `touch ${belay.cwd}/there`)) }), 'moves')
    const wrapper = join(writeTree({ claude: `#!/bin/sh\nexec ${FAKE} "$@" "$(cat ${moves})"` }), 'claude')
    fs.chmodSync(wrapper, 0o755)
    const strayed = await belay('agent', '--seed', '.', '--', wrapper)
    assert.match(strayed.stderr, `The project is no longer at ${belay.cwd}. It is at `)
    assert.equal(readTree(belay.cwd), {})
  })

  test('what Belay does not understand is said, and the files are still checkpointed', async () => {
    const belay = inProject()
    const moves = [
      { prompt: 'new' },
      { garble: '<entry/>' },
      { strangeHook: { event: 'edit' } },
      { aside: 'touch a' },
      { answer: 'ok' },
    ]
    const { code, stderr } = await belay(...agent(['--id', 's'], moves))
    assert.is(code, 0)
    for (const said of [stderr, JSON.stringify(await eventsOf(await open(), 's', 'turn.emitted'))]) {
      assert.match(said, /does not understand this version of claude: its transcript .* not a JSON object/)
      assert.match(said, 'a hook had no known name')
    }
    assert.is(await belay.ok('diff', 's', '--name-status'), 'A\ta\n')

    const silent = await belay(...agent([], [{ aside: 'touch b' }]))
    assert.match(silent.stderr, /called none of Belay's hooks[^]*A\tb\n/)
  })

  test('a new conversation replaces the one before', async () => {
    const belay = inProject()
    await belay.ok(...agent(['--id', 's'], [...turn('old'), { clear: true }, ...turn('fresh')]))
    const given = await belay.ok(...agent(['--session', 's'], []))
    assert.equal([given.includes('old'), given.includes('did fresh')], [false, true])
  })

  test("the agent's login is never captured, and export looks into the conversation", async () => {
    const token = 'a-login-token-that-is-long-enough'
    const home = writeTree({
      '.claude/.credentials.json': JSON.stringify({ oauth: { accessToken: token } }),
      'project/a': '',
    })
    const at = (cwd) => cliOn(location, { cwd, env: { HOME: home } })
    assert.match(await at(home).fails(...agent([], [])), 'holds the login of claude')
    const belay = at(join(home, 'project'))
    assert.match(await belay.fails(...agent(['--seed', '..'], [])), 'holds the login of claude')

    await belay.ok(...agent(['--id', 's'], turn('look', 'cat ~/.claude/.credentials.json')))
    const journal = JSON.stringify(await eventsOf(await open(), 's'))
    assert.equal([journal.includes(token), journal.includes('[masked]')], [false, true])
    await belay.ok('export', 's', join(scratch(), 'clean'))
    await belay.ok(...agent(['--session', 's'], turn('leak', `echo ghp_$(printf %036d 7)`)))
    assert.match(
      await belay.fails('export', 's', join(scratch(), 'leaky')),
      /conversation that look like secrets: "s@\d+"/,
    )
  })

  test("the user's own settings and hooks still count", async () => {
    const belay = inProject()
    const log = join(scratch(), 'log')
    const settings = { hooks: { PreToolUse: [{ hooks: [{ type: 'command', command: `echo ran >> ${log}` }] }] } }
    const file = join(
      writeTree({ 'é.json': `\ufeff${JSON.stringify(settings, null, 1).replaceAll('\n', '\r\n')}` }),
      'é.json',
    )
    await belay.ok(...agent(['--id', 's'], turn('go', 'touch a'), '--settings', file))
    assert.equal([fs.readFileSync(log, 'utf8'), readTree(belay.cwd)], ['ran\n', { a: '' }])
    assert.is((await eventsOf(await open(), 's', 'step.completed')).length, 1)
  })

  test('what cannot be recorded is refused by name', async () => {
    const belay = inProject()
    assert.match(await belay.fails('agent', '--', 'vim'), 'belay run --here --tty')
    assert.match(await belay.fails(...agent([], [], '--bare')), 'cannot record claude with --bare')
    assert.match(await belay.fails('agent', '--', '/nowhere/claude'), 'Could not find /nowhere/claude')
    await belay.ok(...agent(['--id', 's'], turn('go')))
    assert.match(await belay.fails(...agent(['--session', 's'], [], '--continue')), 'Leave out --continue')
  })

  test('a hook stops a call if Belay has gone or the token is wrong, and never keeps an agent from stopping', async () => {
    let calls = 0
    const hooks = await listenForHooks(async () => void calls++)
    const statusOf = (event, env) =>
      new Promise((resolve) =>
        execFile(
          'sh',
          ['-c', `echo {} | { ${hookFor(event).command}; }`],
          { env: { ...process.env, ...env } },
          (error) => resolve(error?.code ?? 0),
        ),
      )
    assert.equal([await statusOf('PreToolUse', hooks.env), calls], [0, 1])
    assert.equal([await statusOf('PreToolUse', { ...hooks.env, BELAY_HOOK_TOKEN: 'x'.repeat(32) }), calls], [2, 1])
    hooks.close()
    assert.equal(
      await Promise.all(['PreToolUse', 'UserPromptSubmit', 'Stop'].map((event) => statusOf(event, hooks.env))),
      [2, 2, 0],
    )
  })
})
