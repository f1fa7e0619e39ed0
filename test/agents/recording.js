// What `belay agent` must do with each real agent, headless and in its own interface.
import * as fs from 'node:fs'
import { join } from 'node:path'
import { diff, loadState, openStore, replay } from 'belay'
import { suite } from 'uvu'
import * as assert from 'uvu/assert'
import { inspectProcess } from '#internal'
import { until } from '../support/async.js'
import { cliOn, MAIN, startBelay } from '../support/cli.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventsOf } from '../support/sessions.js'
import { inTerminal } from '../support/terminal.js'
import { userOf } from './agents.js'
import { startModel } from './model.js'

/** What each interface shows when it takes a prompt, and how it is left. */
const INTERFACES = {
  claude: { ready: /for shortcuts|manual mode/, quit: '/exit' },
  codex: { ready: /for shortcuts|context left/, quit: '/quit' },
  opencode: { ready: /ctrl\+p commands/, quit: '/exit' },
}

const MODES = {
  headless: (name, user, flags, prompt, settings) => {
    const env = { ...Object.fromEntries(Object.keys(process.env).map((key) => [key, undefined])), ...settings.env }
    const { done } = startBelay(['agent', ...flags, '--', name, ...user.headless(user.args, prompt)], {
      ...settings,
      env,
    })
    const ended = done.then(({ code, stdout, stderr }) => ({ code, shown: stdout + stderr }))
    return { ended, finish: () => ended }
  },

  async 'in its interface'(name, user, flags, prompt, settings) {
    const { ready, quit } = INTERFACES[name]
    const terminal = inTerminal([process.execPath, MAIN, 'agent', ...flags, '--', name, ...user.args], settings)
    // Keys that come all at once are taken for pasted text, in which Enter is a new line.
    async function enter(text, isTaken) {
      terminal.type(text)
      await terminal.shows(text)
      await until(
        async () =>
          (await isTaken()) || (terminal.press('Enter'), await new Promise((resolve) => setTimeout(resolve, 500))),
      )
    }
    const [asked] = await terminal.shows(new RegExp(`[Tt]rust (this|the)|${ready.source}`))
    if (!ready.test(asked)) terminal.press('Enter')
    await terminal.shows(ready)
    const before = settings.model.heard.length
    await enter(prompt, () => settings.model.heard.length > before)
    const ended = terminal
      .exit()
      .then((code) => ({ code, shown: terminal.screen() }))
      .finally(terminal.close)
    async function finish() {
      await terminal.shows(prompt.replace('play', 'done'))
      let hasEnded = false
      void ended.then(() => (hasEnded = true))
      await enter(quit, () => hasEnded)
      return ended
    }
    return { ended, finish }
  },
}

const isGone = (pid) => !inspectProcess(pid)

export async function testRecording(name) {
  const model = await startModel()
  const user = userOf(name, model)
  const location = join(scratch(), 'store')
  const store = await openStore(location)
  const belay = cliOn(location)
  const env = { ...user.env, BELAY_STORE: location }
  const stepsOf = async (id) => (await replay(store, id, { turns: true })).turns.flatMap(({ steps }) => steps)
  const changesOf = async ({ refs }) => (refs ? await diff(store, refs.before, refs.after) : []).map(({ path }) => path)
  const shapeOf = (heard) => heard.map((item) => (typeof item === 'string' ? item : Object.keys(item)[0]))
  const calls = (count) => Array.from({ length: count }, () => ['call', 'result']).flat()

  for (const [index, [mode, begin]] of Object.entries(MODES).entries()) {
    const test = suite(`${name}, ${mode}`)
    const start = (cwd, flags, script) => begin(name, user, flags, `play:${script}`, { cwd, env, model })
    async function run(cwd, flags, script) {
      const { code, shown } = await (await start(cwd, flags, script)).finish()
      assert.is(code, 0, shown)
      assert.not.match(shown, 'belay:')
    }

    test('ten tool calls are ten steps, which blame, bisect and a fork from the middle go by', async () => {
      const project = writeTree({ 'sum.txt': 'good\n' })
      const [id, fork] = [`ten${index}`, `fork${index}`]
      const root = join(location, 'sessions', id)
      const touch = (file) => ({ sh: `echo ${file} > ${file}` })
      model.scripts.ten = [
        { write: `${root}/notes.txt`, to: 'one\n' },
        ...['a', 'b'].map(touch),
        { edit: `${root}/notes.txt`, from: 'one', to: 'two' },
        { sh: 'ls' },
        touch('c'),
        { sh: 'sed -i s/good/bad/ sum.txt' },
        { sh: 'rm a' },
        { sh: 'echo d > d; exit 3' },
        touch('e'),
      ]
      await run(project, ['--seed', '.', '--id', id], 'ten')
      const whole = model.heard.at(-1)
      assert.equal(shapeOf(whole), ['play:ten', ...calls(10)])
      assert.equal(readTree(project), { 'sum.txt': 'good\n' })

      const { turns } = await replay(store, id, { turns: true })
      assert.equal(
        turns.map(({ input, output }) => [input, output]),
        [['play:ten', 'done:ten']],
      )
      const { steps } = turns[0]
      const changed = ['notes.txt', 'a', 'b', 'notes.txt', '', 'c', 'sum.txt', 'a', 'd', 'e']
      assert.equal((await Promise.all(steps.map(changesOf))).map(String), changed)
      assert.match(steps[4].value.result, 'notes.txt')
      assert.equal(
        steps.filter(({ value }) => value.overlapped),
        [],
      )
      assert.match(await belay.ok('blame', id, 'sum.txt'), /bash sed -i s\/good/i)
      assert.match(
        await belay.ok('bisect', id, '--', 'grep', '-q', 'good', 'sum.txt'),
        new RegExp(`^${id}@${steps[6].endSeq - 1} +"bash sed`, 'i'),
      )
      assert.match(await belay.ok('log', id), /\| play:ten\n[^]*bash rm a[^]*\| done:ten\n/i)

      // The model goes on with a path of the parent's, which it has seen in the conversation.
      await belay.ok('fork', `${id}@${steps[3].endSeq}`, '--id', fork)
      const parent = readTree(root)
      model.scripts.again = [{ sh: `echo mine > ${root}/mine` }]
      const first = model.heard.length
      await run(project, ['--session', fork], 'again')
      assert.equal(model.heard[first].slice(0, 9), whole.slice(0, 9))
      assert.equal(shapeOf(model.heard[first]).slice(9), ['play:again'])
      assert.equal(readTree(root), parent)
      const expected = { 'sum.txt': 'good\n', 'notes.txt': 'two\n', a: 'a\n', b: 'b\n', mine: 'mine\n' }
      assert.equal(readTree(join(location, 'sessions', fork)), expected)
    })

    test('after kill -9 of Belay, of the agent and of both in the middle of a call, files and conversation agree', async () => {
      // In place the files stay as they are found. In a copy, a call that Belay did not see the end of is undone.
      const isInPlace = index === 0
      const project = writeTree({ 'seed.txt': '' })
      const id = `kill${index}`
      const root = isInPlace ? project : join(location, 'sessions', id)
      const [expected, told] = [{ 'seed.txt': '' }, []]
      function assertTold(heard, script) {
        assert.equal(shapeOf(heard), [...told, `play:${script}`])
        const results = heard.filter((item) => item.result !== undefined)
        assert.equal(
          results.map(({ result }) => result.includes('outcome is unknown')),
          results.map((_, at) => at % 2 === 1),
        )
      }

      for (const victims of ['belay', 'agent', 'both']) {
        const pidFile = join(scratch(), 'pid')
        model.scripts[victims] = [
          { sh: `echo whole > ${victims}.1` },
          { sh: `echo half > ${victims}.2; echo $$ > ${pidFile}; sleep 600; echo late > late` },
        ]
        const first = model.heard.length
        const { ended } = await start(
          project,
          told.length > 0 ? ['--session', id] : ['--id', id, ...(isInPlace ? [] : ['--seed', '.'])],
          victims,
        )
        const shell = await until(() => fs.existsSync(pidFile) && Number(fs.readFileSync(pidFile, 'utf8')))
        assertTold(model.heard[first], victims)
        const hasCall = ({ data }) => JSON.stringify(data).includes(pidFile)
        await until(async () => (await eventsOf(store, id, 'turn.emitted')).some(hasCall))

        const { owner, services } = await loadState(store, id)
        if (victims !== 'agent') process.kill(owner.process.pid, 'SIGKILL')
        if (victims !== 'belay') process.kill(-services[0].leader.pid, 'SIGKILL')
        await ended
        await until(() => isGone(shell) && isGone(services[0].leader.pid))
        expected[`${victims}.1`] = 'whole\n'
        if (isInPlace || victims === 'agent') expected[`${victims}.2`] = 'half\n'
        told.push(`play:${victims}`, ...calls(2))
      }

      model.scripts.after = []
      await run(project, ['--session', id], 'after')
      assertTold(model.heard.at(-1), 'after')
      assert.equal(readTree(root), expected)
      assert.equal(
        (await stepsOf(id)).map(({ status }) => status),
        Array(3).fill(['completed', 'failed']).flat(),
      )
      assert.equal(await diff(store, (await loadState(store, id)).ref, (await belay.json('snapshot', root)).ref), [])
    })

    if (mode !== 'headless') {
      test.run()
      continue
    }

    test('calls at once, an edit that fails, and a move to another machine', async () => {
      const project = writeTree({ 'seed.txt': '' })
      const mark = (file) => `touch ${file}; sleep 1`
      model.scripts.odd = [
        [{ sh: mark('p') }, { sh: mark('q') }],
        { edit: `${project}/missing`, from: 'x', to: 'y' },
        { sh: 'env; touch last' },
      ]
      await run(project, ['--id', 'odd'], 'odd')
      const whole = model.heard.at(-1)
      const steps = await stepsOf('odd')
      const [p, q] = steps
      const didOverlap = q.seq < p.endSeq
      assert.equal([!!p.value.overlapped, !!q.value.overlapped], [didOverlap, didOverlap])
      assert.equal([...(await changesOf(p)), ...(await changesOf(q))].sort(), ['p', 'q'])
      assert.equal([await changesOf(steps.at(-1)), steps.at(-1).value.overlapped], [['last'], undefined])
      assert.not.match(JSON.stringify(await eventsOf(store, 'odd')), user.key)

      const archive = join(scratch(), 'odd.belay')
      await belay.ok('export', 'odd', archive, '--allow-secrets')
      const [other, there] = [userOf(name, model), join(scratch(), 'store')]
      await cliOn(there).ok('import', archive)
      model.scripts.moved = [{ sh: 'touch moved' }]
      const settings = { cwd: scratch(), env: { ...other.env, BELAY_STORE: there } }
      const first = model.heard.length
      const { code, shown } = await begin(name, other, ['--session', 'odd'], 'play:moved', settings).finish()
      assert.is(code, 0, shown)
      assert.equal(shapeOf(model.heard[first]), [...shapeOf(whole), 'done:odd', 'play:moved'])
      assert.equal(Object.keys(readTree(join(there, 'sessions/odd'))).sort(), ['last', 'moved', 'p', 'q', 'seed.txt'])
      assert.not.ok(fs.existsSync(join(project, 'moved')))
    })
    test.run()
  }
}
