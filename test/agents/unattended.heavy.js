// The real agents as loops, with nobody at a terminal.
import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { loadState, openStore, requestSession, withSessionId } from 'belay'
import { claudeLoop, codexLoop, opencodeLoop } from 'belay/agents'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { until } from '../support/async.js'
import { startBelay } from '../support/cli.js'
import { readTree, writeTree } from '../support/files.js'
import { startNats } from '../support/nats.js'
import { isolate, userOf } from './agents.js'
import { startModel } from './model.js'

isolate('claude', 'codex', 'opencode')
const model = await startModel()
const server = await startNats()
test.after(() => server.kill())

/** Settings under which each agent asks before it runs a command that the script marks. */
const ASKING = {
  claude: [claudeLoop, { args: ['--permission-mode', 'acceptEdits'] }],
  codex: [codexLoop, { args: ['-s', 'workspace-write', '-m', 'gpt-5.5'] }],
  opencode: [opencodeLoop, { env: { OPENCODE_PERMISSION: JSON.stringify({ bash: { '*': 'allow', 'sh *': 'ask' } }) } }],
}
const guarded = (file) => ({ sh: `sh -c 'echo run >> ${file}'`, escalates: true })
const openAsk = (store, id) => until(async () => (await loadState(store, id)).asks[0])
const resultsIn = (heard) => heard.flatMap(({ result }) => result ?? [])

for (const [name, [loopOf, options]] of Object.entries(ASKING)) {
  test(`${name} moves between workers that share no folder, with an approval open`, async () => {
    const location = `${server.url}?namespace=${name}`
    const store = await openStore(location)
    function startWorker() {
      const user = userOf(name, model)
      const dir = join(user.home, 'sessions')
      const module = `import { ${loopOf.name} } from '${import.meta.resolve('belay/agents')}'
        export default { loop: ${loopOf.name}(${JSON.stringify(options)}), workspace: { placement: 'per-session', dir: '${dir}' } }`
      const env = { ...Object.fromEntries(Object.keys(process.env).map((key) => [key, undefined])), ...user.env }
      const file = join(writeTree({ 'loop.mjs': module }), 'loop.mjs')
      return {
        ...startBelay(['worker', file], { store: location, env: { ...env, BELAY_STORE: location } }),
        home: user.home,
      }
    }

    const first = startWorker()
    const handle = await requestSession(store, `agent:${name}`, withSessionId('job'))
    model.scripts.job = [{ sh: 'touch before' }, guarded('allowed'), guarded('refused'), { sh: 'touch after' }]
    const answer = handle.send('play:job')
    await until(() => store.logs.last('job'))
    const asked = await openAsk(store, 'job')
    assert.is(asked.name, 'approval')
    assert.match(asked.data.input.command, 'allowed')

    first.child.kill('SIGKILL')
    await first.done
    const second = startWorker()
    await until(async () => (await loadState(store, 'job')).workspace.root.startsWith(second.home))
    rmSync(first.home, { recursive: true, maxRetries: 10 })
    await handle.answer(asked.askId, true)
    const next = await until(async () =>
      (await loadState(store, 'job')).asks.find(({ askId }) => askId !== asked.askId),
    )
    assert.match(next.data.input.command, 'refused')
    await handle.answer(next.askId, 'Not that one.')
    assert.is(await answer, 'done:job')
    const { root } = (await loadState(store, 'job')).workspace
    assert.equal(readTree(root), { before: '', allowed: 'run\n', after: '' })
    assert.match(resultsIn(model.heard.at(-1)).at(-2), 'Not that one.')

    model.scripts.more = []
    const before = model.heard.at(-1)
    assert.is(await handle.send('play:more'), 'done:more')
    assert.equal(model.heard.at(-1), [...before, 'done:job', 'play:more'])
    second.child.kill('SIGTERM')
    await second.done
    await store.close()
  })
}

test.run()
