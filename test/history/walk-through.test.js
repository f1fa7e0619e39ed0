import { spawnSync } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'
import * as assert from 'uvu/assert'
import { cliOn, MAIN } from '../support/cli.js'
import { scratch, writeTree } from '../support/files.js'
import { eachStore } from '../support/stores.js'

const repository = join(import.meta.dirname, '../..')
const page = fs.readFileSync(join(repository, 'docs/debugging.md'), 'utf8')
const transcript = [...page.matchAll(/```console\n([^]*?)```/g)].map(([, block]) => block).join('')
const squeezed = (text) => text.replace(/[ \t]+/g, ' ').trim()

eachStore('time travel by command', (test, { location }) => {
  test('the debugging walk-through prints what its page shows', () => {
    const cwd = scratch()
    fs.symlinkSync(join(repository, 'examples'), join(cwd, 'examples'))
    const env = { ...process.env, HOME: cwd, XDG_DATA_HOME: cwd, BELAY_STORE: location(), MAIN }
    const commands = transcript.split(/^\$ /m).slice(1)
    assert.ok(commands.length > 8)
    for (const [command, ...lines] of commands.map((each) => each.split('\n'))) {
      const script = `exec 2>&1; belay() { node "$MAIN" "$@"; }; ${command}`
      const { status, stdout } = spawnSync('sh', ['-c', script], { cwd, env, encoding: 'utf8' })
      const [shown] = squeezed(lines.join('\n')).split('…')
      assert.is(lines.join('').endsWith('…') ? squeezed(stdout).slice(0, shown.length) : squeezed(stdout), shown)
      assert.is(status, 0, command)
    }
  })

  test('a session is exported, removed, collected, imported and verified', async () => {
    const belay = cliOn(location, { cwd: scratch() })
    await belay.ok('run', '--seed', writeTree({ '.env': 'A=1' }), '--id', 'job-10', '--', 'touch', 'made')
    assert.match(await belay.fails('export', 'job-10'), '".env"')
    assert.is(await belay.ok('export', 'job', '--allow', '.env'), 'job-10.belay\n')
    assert.match(await belay.ok('du'), 'session job-10')
    assert.match(await belay.fails('rm', 'job-1'), 'job-1 is not in this store')
    assert.is((await belay.json('rm', 'job-10')).folders.length, 1)
    assert.ok((await belay.json('gc')).freedBytes > 0)
    assert.is(await belay.ok('import', 'job-10.belay'), 'job-10\n')
    assert.equal(await belay.json('verify'), { ok: true, problems: [] })
  })
})
