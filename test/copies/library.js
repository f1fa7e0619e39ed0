// Uses the library as whoever runs it: `node library.js CASE PROJECT`. The project's `where` holds its own path.

import { text } from 'node:stream/consumers'
import { createRig, defaultSessionsDir, defineLoop, openStore, snapshot, withSeedSnapshot } from 'belay'
import { shellLoop } from 'belay/shell'
import { startProcess } from '#internal'

const [name, project, line] = process.argv.slice(2)
const store = await openStore(process.env.BELAY_STORE)
const own = { placement: 'per-session', dir: defaultSessionsDir(store) }
const shell = async (turn, line) => (await turn.exec('sh', ['-c', line])).stdout
const READ = 'cat "$(cat where)/file"'

async function inSession(loop, input, workspace = own) {
  const seed = workspace.dir === project ? [] : [withSeedSnapshot(await snapshot(store, project))]
  const session = await createRig({ store, loop, workspace }).newSession(...seed)
  return session.send(input).finally(() => session.shutdown())
}
const loop = defineLoop({ name: 'lines', turn: shell })

const CASES = {
  exec: () => inSession(loop, `echo copy > file; ${READ}`),
  uncovered: () => inSession(loop, `echo copy > file; ${READ}`, { ...own, cover: false }),
  inPlace: () =>
    inSession(loop, `readlink /proc/self/ns/mnt /proc/${process.pid}/ns/mnt | uniq | wc -l # ${project}`, {
      placement: 'exclusive',
      dir: project,
    }),
  child() {
    const family = defineLoop({
      name: 'family',
      async turn(turn, isChild) {
        if (isChild) return shell(turn, `echo child > file; ${READ} "$(cat parent)/file"`)
        await shell(turn, 'pwd > parent')
        const child = await turn.spawn(family, true)
        return (await child.result) + (await shell(turn, READ))
      },
    })
    return inSession(family, false)
  },
  async agent() {
    const { agentLoop, workspaceTools } = await import('belay/ai')
    const { call, modelOf } = await import('../loops/support.js')
    const model = modelOf(call('shell', { command: `echo copy > file; ${READ}` }))
    await inSession(agentLoop({ name: 'agent', model, tools: workspaceTools({ needsApproval: false }) }), 'go')
    return `${/copy|original/.exec(JSON.stringify(model.doStreamCalls[1].prompt.at(-1)))?.[0]}\n`
  },
  async move() {
    const session = await createRig({ store, loop: shellLoop, workspace: { ...own, dir: project } }).newSession()
    await session.send('pwd > where')
    return session.id
  },
  /** Runs a line in a view that is given as JSON. */
  async view() {
    const view = JSON.parse(project)
    const command = { command: 'sh', args: ['-c', line], cwd: view.root, env: process.env, view }
    const child = await startProcess(command, { stdin: 'empty', output: 'pipe' })
    return child.ready
      .then(child.begin)
      .then(
        () => text(child.stdout),
        ({ kind }) => kind,
      )
      .finally(child.close)
  },
}
process.stdout.write(await CASES[name]())
await store.close()
