import { spawnSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { listSessions, listSnapshots, loadState } from 'belay'
import * as assert from 'uvu/assert'
import { collect, PATIENCE } from '../support/async.js'
import { cliOn, MAIN } from '../support/cli.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventOf, eventsOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { record, sh } from './support.js'

const FOR_EVER = 'while :; do sleep 0.05; done'

eachStore('belay run', (test, { open, location }) => {
  const belay = cliOn(location)

  test('works on a copy, passes on output and exit code, and says what changed', async () => {
    const files = { '.gitignore': 'dist\n', 'a.txt': 'a\n', 'old.txt': 'old\n' }
    const seed = writeTree(files)
    const line = 'echo out; echo err >&2; echo b >> a.txt; rm old.txt; mkdir dist; touch dist/x; exit 3'
    const first = await belay('run', '--seed', seed, '--id', 'build', ...sh(line))
    assert.equal([first.code, first.stdout], [3, 'out\n'])
    const summary = 'Session build: exit 3, 2 files changed, and 1 ignored'
    assert.is(first.stderr, `err\nM\ta.txt\nD\told.txt\n${summary}\n`)
    assert.equal(readTree(seed), files)

    const second = await belay('run', '--json', '--session', 'bu', '--discard', ...sh('cat a.txt; touch dist/y'))
    const changes = [{ path: 'dist/y', change: 'added' }]
    assert.equal(JSON.parse(second.stdout), { sessionId: 'build', exitCode: 0, changes })
    assert.is(second.stderr, 'a\nb\n')

    const store = await open()
    const { state, workspace } = await loadState(store, 'build')
    assert.equal([state, existsSync(workspace.root)], ['stopped', false])
    assert.is((await eventsOf(store, 'build'))[0].cause, 'seed')
    assert.equal(await listSnapshots(store), [])
  })

  test("a session's folder is closed to other users", async () => {
    assert.match(await belay.ok('run', '--seed', writeTree({ '.env': 'x' }), '--', 'ls', '-ld', '.'), /^drwx------/)
  })

  test('binary output comes through byte for byte', async () => {
    const bytes = Buffer.concat([Buffer.from('é€😀'.repeat(30_000)), randomBytes(200_000), Buffer.of(0xf0, 0x9f)])
    const { code, bytes: printed } = await belay.with({ input: bytes })('run', '--', 'cat')
    assert.is(code, 0)
    assert.ok(printed.equals(bytes))
  })

  test('a secret from the environment reaches the command in arguments and input, and not the journal', async () => {
    const env = { API_TOKEN: "it's $ecret", DATABASE_URL: 'postgres://me:hunter22@db/app' }
    const args = [`Bearer '${env.API_TOKEN}' $HOME`, '', env.DATABASE_URL]
    for (const [id, input] of Object.entries({ args: 'plain', both: `%s ${env.API_TOKEN}\n` })) {
      const line = sh('printf "%s|" "$@" > seen; cat >> seen')
      await belay.with({ env, input }).ok('run', '--id', id, ...line, 'sh', ...args)
      assert.is(await belay.ok('cat', id, 'seen'), `${args.join('|')}|${input}`)
      assert.not.match(await belay.ok('log', id, '--json'), /ecret|hunter22/)
    }
  })

  test("a fork from inside a piped command gives it the original's input", async () => {
    await belay.with({ input: 'piped' }).ok('run', '--id', 'job', '--', 'cat')
    const [{ seq }] = await eventsOf(await open(), 'job', 'step.started')
    await belay.ok('fork', `job@${seq}`, '--id', 'again')
    assert.is(await belay.ok('resume', 'again'), 'piped')
  })

  test('a killed command is never run again unasked: resume runs it on the files it first saw', async () => {
    const [seed, flag] = [writeTree({ log: '' }), join(scratch(), 'flag')]
    const line = `echo once >> log; echo begun; test -e ${flag} && exit 7; ${FOR_EVER}`
    const { child, shows, done } = belay.start('run', '--seed', seed, '--id', 'job', ...sh(line))
    await shows(/begun/)
    child.kill('SIGKILL')
    await done
    assert.match(await belay.ok('ls', '--state', 'crashed'), /job +crashed .* cut off in "sh -c echo once/)
    assert.match(await belay.fails('run', '--session', 'job', '--', 'true'), /belay resume job.*belay interrupt job/)

    writeFileSync(flag, '')
    const resumed = await belay('resume', 'job')
    assert.equal([resumed.code, resumed.stdout], [7, 'begun\n'])
    assert.match(resumed.stderr, /attempt 2.*Session job: idle/s)
    assert.is(await belay.ok('run', '--session', 'job', '--', 'cat', 'log'), 'once\n')
  })
})

eachStore(
  'belay run, as a process',
  (test, { open, location }) => {
    const belay = cliOn(location)
    const stateOf = async (id) => loadState(await open(), id)
    const inShell = (line) =>
      spawnSync('sh', ['-c', `belay() { "${process.execPath}" "${MAIN}" "$@"; }; ${line}`], {
        env: { ...process.env, BELAY_STORE: location() },
        encoding: 'utf8',
      })

    test('a signal reaches the command, whose clean-up is recorded', async () => {
      const line = `trap 'touch tidied; exit 9' TERM; echo ready; ${FOR_EVER}`
      const { child, shows, done } = belay.start('run', '--json', '--id', 'job', ...sh(line))
      await shows(/ready/)
      child.kill('SIGTERM')
      const { code, stdout } = await done
      assert.equal([code, JSON.parse(stdout).changes], [9, [{ path: 'tidied', change: 'added' }]])
      assert.is((await stateOf('job')).state, 'stopped')
    })

    test('a second Ctrl-C ends a command that ignores the first', async () => {
      const { child, shows, done } = belay.start(
        'run',
        '--id',
        'job',
        ...sh(`trap 'echo no' INT; echo ready; ${FOR_EVER}`),
      )
      await shows(/ready/)
      child.kill('SIGINT')
      await shows(/no/)
      child.kill('SIGINT')
      assert.is((await done).code, 130)
      const { state, turn } = await stateOf('job')
      assert.equal([state, turn], ['stopped', undefined])
    })

    test('Ctrl-C while the seed is written takes the folder back', async () => {
      const seed = writeTree(Object.fromEntries(Array.from({ length: 1500 }, (_, n) => [`${n % 50}/${n}`, `${n}`])))
      const sessions = join(location(), 'sessions')
      mkdirSync(sessions, { recursive: true })
      const { child, done } = belay.start('run', '--seed', seed, '--', 'sleep', '60')
      // Without yielding, so that the signal follows the folder as closely as it can.
      for (const deadline = Date.now() + PATIENCE; readdirSync(sessions).length === 0 && Date.now() < deadline; );
      child.kill('SIGINT')
      assert.is((await done).code, 130)
      // On a machine so loaded that the start won the race, the session is whole and stopped instead.
      const left = await collect(listSessions(await open()))
      assert.equal(
        readdirSync(sessions),
        left.filter(({ state }) => state === 'stopped').map(({ id }) => id),
      )
    })

    test('interrupt drops a killed command, and frees its session', async () => {
      const { child, shows, done } = belay.start('run', '--id', 'job', ...sh(`touch half; echo begun; ${FOR_EVER}`))
      await shows(/begun/)
      child.kill('SIGKILL')
      await done
      await belay.ok('interrupt', 'job')
      assert.is(await belay.ok('run', '--session', 'job', '--', 'ls'), '')
    })

    test('interrupt reaches a command that is still running', async () => {
      const { shows, done } = belay.start('run', '--id', 'job', ...sh(`echo begun; ${FOR_EVER}`))
      await shows(/begun/)
      await belay.ok('interrupt', 'job')
      assert.is((await done).code, 130)
    })

    test('takes input from a pipe or a file, byte for byte, and no more of an endless one than it needs', async () => {
      const input = Buffer.from([0xff, 0, 13, 10])
      assert.match(await belay.with({ input }).ok('run', '--', 'od', '-An', '-tx1'), /ff +00 +0d +0a/)
      assert.is(inShell(`belay run -- cat < ${writeTree({ a: 'in a file' })}/a`).stdout, 'in a file')
      assert.is(inShell('yes | belay run -- head -1').stdout, 'y\n')
      assert.is(inShell('echo mine | { belay run --no-stdin -- cat; cat; }').stdout, 'mine\n')
    })

    test('a pipe that stays silent holds up only a command that reads it, which gets all that comes', async () => {
      const silent = belay.with({ input: null })
      assert.is(await silent.ok('run', '--', 'echo', 'done'), 'done\n')
      const { child, shows, done } = silent.start('run', ...sh('echo waiting; cat'))
      await shows(/waiting/)
      child.stdin.write('at last\n')
      await shows(/at last/)
      child.stdin.end('and more')
      assert.is((await done).stdout, 'waiting\nat last\nand more')
    })

    /** Kills a command once the journal has an emit of this name. When it is resumed, it prints its input. */
    async function killAfter(name, input, { isWhole, env } = {}) {
      const flag = join(scratch(), 'flag')
      const line = `test -e ${flag} && exec cat; echo begun; ${FOR_EVER}`
      const { child, done } = belay.with({ input: null, env }).start('run', '--id', 'job', ...sh(line))
      child.stdin[isWhole ? 'end' : 'write'](input)
      await eventOf(await open(), 'job', 'turn.emitted', (event) => event.name === name)
      child.kill('SIGKILL')
      await done
      writeFileSync(flag, '')
    }

    test('resume gives a killed command the input that it had', async () => {
      const input = Buffer.from([0xff, 0, 0xc3, 0xa9, 0xc3])
      await killAfter('stdin.ended', input, { isWhole: true })
      assert.equal((await belay('resume', 'job')).bytes, input)
    })

    test('resume refuses a command whose input was cut off', async () => {
      await killAfter('stdin', 'the first half')
      assert.match(await belay.fails('resume', 'job'), /had not all been read.*belay interrupt job/)
      await belay.ok('interrupt', 'job')
    })

    test('resume refuses a command whose input held a secret', async () => {
      await killAfter('stdin.ended', 'log in with hunter22', { isWhole: true, env: { MY_TOKEN: 'hunter22' } })
      assert.match(await belay.fails('resume', 'job'), 'held a secret')
      await belay.ok('interrupt', 'job')
    })

    test('a resumed command cannot take input that had not come yet for an empty one', async () => {
      await killAfter('stdout', '')
      const { code, stderr } = await belay('resume', 'job')
      assert.is(code, 1)
      assert.match(stderr, /^cat: /m)
    })

    test('a command whose reader has gone is ended, and its session shut down', async () => {
      const { stdout, stderr } = inShell(`belay run --id job --seed ${scratch()} -- yes | head -1`)
      assert.equal([stdout, stderr], ['y\n', 'Session job: exit 141, 0 files changed\n'])
      assert.is((await stateOf('job')).state, 'stopped')
    })

    test("seeds from a moment or a ref, but does not run in another loop's session", async () => {
      const store = await open()
      await record(store, 'agent', { a: 'first' }, [['write', 'a', 'second']])
      const [{ ref }] = await listSnapshots(store)
      assert.is(await belay.ok('run', '--seed', 'ag', '--', 'cat', 'a'), 'second')
      assert.is(await belay.ok('run', '--seed', ref.slice(0, 8), '--', 'cat', 'a'), 'first')
      assert.match(await belay.fails('run', '--session', 'agent', '--', 'true'), 'belay fork agent')
    })
  },
  ['sqlite'],
)
