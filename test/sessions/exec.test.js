import { execFileSync } from 'node:child_process'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { openStore } from 'belay'
import { shellLoop } from 'belay/shell'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { inspectProcess, isSameName, Masker, secretsIn } from '#internal'
import { collect, rejects, until } from '../support/async.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventsOf, rigOf } from '../support/sessions.js'

const store = await openStore(scratch())
test.after(() => store.close())
const start = (options) =>
  rigOf(store, (turn, args) => turn.exec(...args), { placement: 'per-session', ...options }).newSession()
const sh = (script, options) => ['sh', ['-c', script], options]

test('a process gets its arguments as they are, its cwd, env and stdin, and a non-zero exit is no error', async () => {
  const session = await start()
  await session.send(sh('mkdir sub'))
  const script = 'printf "%s|" "$@" "$NAME" "${PWD##*/}"; cat; printf é >&2; exit 3'
  const args = ['-c', script, 'sh', '$(touch x)', 'a b', '*', '']
  const result = await session.send(['sh', args, { cwd: 'sub', env: { NAME: 'n' }, stdin: 'in' }])
  assert.equal(result, { exitCode: 3, stdout: '$(touch x)|a b|*||n|sub|in', stderr: 'é' })
  assert.is((await session.send(['no-such-command'])).exitCode, 127)
  assert.is((await session.send(sh('kill -9 $$'))).exitCode, 137)
  assert.is((await session.send(['true', [], { stdin: 'x'.repeat(1e6) }])).exitCode, 0)
  assert.is((await rejects(session.send(['true', [], { cwd: 'missing' }]), 'turn_failed')).cause.kind, 'exec_failed')
})

test('a stream that breaks off fails the step, and its process never takes that for the end', async () => {
  async function* stdin() {
    yield Buffer.from('half')
    throw new Error('broken off')
  }
  const turn = (turn) => turn.exec(...sh('cat; touch finished', { stdin }))
  const session = await rigOf(store, turn, { placement: 'per-session' }).newSession()
  assert.is((await rejects(session.send(), 'turn_failed')).cause.message, 'broken off')
  assert.equal(readTree(session.root), {})
})

test('variables reach a process even if a shell could not name them', async () => {
  const session = await start()
  const env = { 'INPUT_DRY-RUN': 'yes', 'log.level': 'info' }
  assert.is((await session.send(['printenv', ['INPUT_DRY-RUN'], { env }])).stdout, 'yes\n')
  assert.is((await session.send(['no-such-command', [], { env }])).exitCode, 127)
})

test('a process that cannot start is refused by kind, from a turn and from a step', async () => {
  const inStep = (turn, args) => turn.step('run', ({ exec }) => exec(...args))
  for (const session of [await start(), await rigOf(store, inStep).newSession()]) {
    const kindOf = async (...args) => (await rejects(session.send(args), 'turn_failed')).cause.kind
    assert.is(await kindOf('ls', { cwd: '.' }), 'invalid_argument')
    assert.is(await kindOf('echo', ['a\0']), 'invalid_argument')
    for (const options of [null, { cwd: 1 }, { stdin: {} }, { env: 'A=1' }, { env: { A: '\0' } }, { linger: -1 }]) {
      assert.is(await kindOf('true', [], options), 'invalid_argument')
    }
    assert.is(await kindOf('true', [], { cwd: process.execPath }), 'exec_failed')
    assert.is(await kindOf('true', ['x'.repeat(3e6)]), 'exec_failed')
  }
})

test('all output is emitted, and the result keeps its start and its end', async () => {
  const session = await start()
  const { stdout } = await session.send(sh('printf start; yes é | head -n 1000000; printf end', { maxOutput: 20 }))
  assert.is(stdout, 'starté\né\né\n[1999988 characters left out]\n\né\né\né\nend')
  const emitted = (await eventsOf(store, session.id, 'turn.emitted')).map(({ data }) => data).join('')
  assert.ok(emitted === `start${'é\n'.repeat(1e6)}end`)
})

test('a step ends only when the processes that it started have: they get a moment, then are killed', async () => {
  const session = await start()
  await session.send(sh('(sleep 0.1; echo late > late) >/dev/null 2>&1 &', { linger: 60_000 }))
  assert.equal(readTree(session.root), { late: 'late\n' })
  const { stdout } = await session.send(sh('trap "" TERM; sleep 600 & echo $!', { linger: 0 }))
  assert.is(inspectProcess(Number(stdout)), undefined)
})

const DAEMONS = {
  'in a session of its own': 'setsid sh daemon &',
  'after a double fork': '(setsid sh -c "sh daemon &" &)',
  'with no environment and no output': '(env -i setsid sh daemon </dev/null >/dev/null 2>&1 &)',
  'with the marks of another command, under a parent that has ours':
    'setsid sh -c "(ulimit -S -w 9 || ulimit -S -x 9; exec env -i setsid sh daemon) & wait" 2>/dev/null &',
}
for (const [how, line] of process.platform === 'linux' ? Object.entries(DAEMONS) : []) {
  test(`a daemon ${how} gets its moment, and then ends with the step`, async () => {
    const session = await start()
    writeTree({ daemon: 'sleep 0.1; echo late > late' }, session.root)
    await session.send(sh(line, { linger: 60_000 }))
    assert.is(readTree(session.root).late, 'late\n')
    writeTree({ daemon: 'trap "" TERM; echo $$ > pid; exec sleep 600' }, session.root)
    await session.send(sh(`${line}\nuntil [ -s pid ]; do sleep 0.01; done`, { linger: 0 }))
    assert.is(inspectProcess(Number(readTree(session.root).pid)), undefined)
  })
}

test("the end of one command leaves a later one's processes and output alone", async () => {
  const [first, second] = [await start(), await start()]
  const waiting = (name) => sh(`touch begun; until [ -e go ]; do sleep 0.01; done; echo ${name}`, { linger: 0 })
  const results = []
  for (const session of [first, second]) {
    results.push(session.send(waiting(session.id)))
    await until(() => existsSync(join(session.root, 'begun')))
  }
  for (const session of [first, second]) {
    writeTree({ go: '' }, session.root)
    assert.equal(await results.shift(), { exitCode: 0, stdout: `${session.id}\n`, stderr: '' })
  }
})

test('an interrupt kills the whole group', async () => {
  const session = await start()
  const { result } = await session.submit(sh('sleep 600 & echo $! > pid.tmp; mv pid.tmp pid; wait'))
  await until(() => existsSync(join(session.root, 'pid')))
  await session.interrupt()
  await rejects(result, 'interrupted')
  assert.is(inspectProcess(Number(readFileSync(join(session.root, 'pid'), 'utf8'))), undefined)
})

test('git in a session is not pointed at another repository, by the environment or the folder around', async () => {
  const outer = scratch()
  execFileSync('git', ['init', '-q', outer])
  process.env.GIT_DIR = join(outer, '.git')
  try {
    const session = await start({ dir: join(outer, 'work') })
    assert.is((await session.send(['git', ['rev-parse', '--git-dir']])).exitCode, 128)
  } finally {
    delete process.env.GIT_DIR
  }
})

test('a masked name fits only those that differ from it in its secrets', () => {
  const recorded = 'deploy [masked] staging [masked]'
  const fitting = ['deploy abc staging xyz', 'deploy [masked] staging xyz']
  const others = ['deploy [masked] production [masked]', 'deploy abc staging', 'undeploy abc staging xyz']
  assert.equal(
    [...fitting, ...others].filter((name) => isSameName(recorded, name)),
    fitting,
  )
})

test('output that is cut in the middle of a character is still proper text', async () => {
  const { stdout } = await (await start()).send(['echo', ['😀'.repeat(20)], { maxOutput: 6 }])
  assert.ok(stdout.isWellFormed() && stdout.includes('left out'), stdout)
})

test('a script can open its outputs by name, and no descriptor is left over', async () => {
  const session = await start()
  const script = sh('echo one >/dev/stdout; echo two | tee /dev/stderr')
  assert.equal(await session.send(script), { exitCode: 0, stdout: 'one\ntwo\n', stderr: 'two\n' })
  const before = readdirSync('/dev/fd').length
  for (const _ of Array(5)) await session.send(script)
  await rejects(session.send(sh('true', { cwd: 'absent' })), 'turn_failed')
  await until(() => readdirSync('/dev/fd').length <= before)
})

test('a turn replays although a secret that was part of a command has changed, and a count is no secret', async () => {
  const turn = async (turn) => {
    const { stdout } = await turn.exec('echo', ['postgres', '100000'], { env: { MAX_TOKENS: '100000' } })
    await turn.ask('go on?')
    return stdout
  }
  const first = await rigOf(store, turn, { secrets: ['postgres'] }).newSession()
  await first.submit(null, { key: 'k' })
  await first.idle()
  await first.shutdown()
  const second = await rigOf(store, turn, { secrets: ['rotated'] }).resumeSession(first.id)
  await second.answer(second.view.get().context.asks[0].askId, true)
  assert.is(await second.send(null, { key: 'k' }), '[masked] 100000\n')
})

test('the environment is never journaled, and secrets are masked in all that is recorded of a turn', async () => {
  Object.assign(process.env, {
    MY_API_KEY: 'sk-inherited',
    DATABASE_URL: 'postgres://u:hunter22@db/x',
    PLAIN: 'never-printed',
  })
  const session = await rigOf(
    store,
    async (turn) => {
      const script = 'printf sk-inher; sleep 0.05; echo ited $DATABASE_URL $GH_TOKEN >&1; echo told-to-rig >&2'
      const { stdout } = await turn.exec('sh', ['-c', script, 'told-to-rig'], { env: { GH_TOKEN: 'ghp_given' } })
      turn.emit('note', { nested: ['sk-inherited'] })
      await turn
        .step('leak', () => Promise.reject(new Error('bad key sk-inherited')), { input: 'told-to-rig' })
        .catch(() => {})
      return stdout
    },
    { secrets: ['told-to-rig'] },
  ).newSession()
  assert.is(await session.send(), '[masked] postgres://u:[masked]@db/x [masked]\n')
  assert.not.match(
    JSON.stringify(await eventsOf(store, session.id)),
    /sk-inherited|hunter22|ghp_given|told-to-rig|never-printed/,
  )
})

test('variables are taken for secrets by their names, and ordinary ones are not', () => {
  const secret = [
    'OPENAI_API_KEY',
    'AWS_SECRET_ACCESS_KEY',
    'GH_TOKEN',
    'PGPASSWORD',
    'npm_config__authToken',
    'DB_PASS',
    'GITHUB_PAT',
  ]
  const ordinary = ['PATH', 'SSH_AUTH_SOCK', 'GIT_AUTHOR_NAME', 'KEYBOARD', 'TOKENIZERS_PARALLELISM', 'PWD']
  assert.equal(
    secretsIn(Object.fromEntries([...secret, ...ordinary].map((name) => [name, `${name} value`]))),
    secret.map((name) => `${name} value`),
  )
})

test('masking a stream gives the same text however it is cut', async () => {
  const text = (maxLength) => fc.string({ unit: fc.constantFrom('a', 'b', '.'), minLength: 1, maxLength })
  await fc.assert(
    fc.asyncProperty(fc.array(text(4), { maxLength: 3 }), fc.array(text(5)), async (secrets, pieces) => {
      const masker = new Masker(secrets)
      assert.is((await collect(masker.stream(pieces))).join(''), masker.text(pieces.join('')))
    }),
    { seed: 5, numRuns: 3000 },
  )
})

test('the shell loop runs a line, a list or either with options', async () => {
  const session = await rigOf(store, shellLoop.turn, { placement: 'per-session' }).newSession()
  const outputs = [
    await session.send('echo $((1 + 1))'),
    await session.send(['echo', '$HOME']),
    await session.send({ command: 'cat', stdin: 'in' }),
  ]
  assert.equal(
    outputs.map(({ stdout }) => stdout),
    ['2\n', '$HOME\n', 'in'],
  )
  assert.is((await rejects(session.send(7), 'turn_failed')).cause.kind, 'invalid_argument')
})

test.run()
