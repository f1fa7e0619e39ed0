// The guide's commands for many repositories, as they are written there.
import { spawnSync } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'
import * as assert from 'uvu/assert'
import { read } from '../project/project.js'
import { cliOn, MAIN } from '../support/cli.js'
import { scratch, writeTree } from '../support/files.js'
import { eachStore } from '../support/stores.js'
import { git } from '../workspace/support.js'

const section = /^## Many repositories\n(.*?)^## /ms.exec(read('docs/home.md'))[1]
const [running, reviewing, finishing] = Array.from(section.matchAll(/^```sh\n(.*?)^```/gms), ([, code]) => code)

eachStore('a codemod over 30 repositories', (test, { location }) => {
  test('is reviewed, becomes 29 branches, and is cleaned up', async () => {
    const cwd = writeTree({ 'codemod.sh': 'sed -i s/old/new/ code.js' })
    const repos = Array.from({ length: 30 }, (_, index) => join(cwd, 'repos', `r${index + 1}`))
    for (const repo of repos) {
      writeTree({ [repo.endsWith('r7') ? 'other.js' : 'code.js']: 'old\n' }, repo)
      for (const args of [
        ['init', '-b', 'main'],
        ['add', '.'],
        ['commit', '-m', 'First'],
      ])
        git(repo, ...args)
    }
    const data = scratch()
    function shell(code) {
      const script = `belay() { "${process.execPath}" "${MAIN}" "$@" < /dev/null; }\n${code}`
      const env = { ...process.env, BELAY_STORE: location(), XDG_DATA_HOME: data }
      const { status, stdout, stderr } = spawnSync('sh', ['-c', script], { cwd, env, encoding: 'utf8' })
      assert.is(status, 0, stderr)
      return stdout
    }

    shell(running)
    const review = shell(reviewing)
    assert.match(review, /^ID.*\nr7 .* failed \(2\) .*\n[^]*can't read code\.js[^]*\n-old\n\+new\n$/)
    const belay = cliOn(location, { env: { XDG_DATA_HOME: data } })
    const { folders } = await belay.json('du')
    shell(finishing)

    const branched = repos.filter((repo) => git(repo, 'branch', '--list', 'codemod'))
    assert.equal(branched, repos.toSpliced(6, 1))
    for (const repo of branched)
      assert.equal([git(repo, 'show', 'codemod:code.js'), git(repo, 'status', '--short')], ['new\n', ''])
    assert.equal(
      [folders.length, folders.filter(({ root }) => fs.existsSync(root)), await belay.lines('ls')],
      [30, [], []],
    )
  })
})
