import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { removeTree } from '#internal'
import { cliOn } from '../support/cli.js'
import { scratch, writeTree } from '../support/files.js'
import { rerunAsOrdinaryUser } from '../support/users.js'
import { asOrdinaryUser } from '../workspace/support.js'

/** A program that nests folders to twice the longest path, and leaves each with this mode. */
const nest = (mode) => `
  const name = 'n'.repeat(100)
  for (let i = 0; i < 80; i++) { fs.mkdirSync(name); fs.writeFileSync('file', ''); process.chdir(name) }
  for (let i = 0; i < 80; i++) { process.chdir('..'); fs.chmodSync(name, ${mode}) }`

async function stuckSession() {
  const belay = cliOn(scratch())
  const { stderr } = await belay('run', '--id', 's', '--', process.execPath, '-e', nest(0o755))
  return { belay, stderr }
}

test('a session with paths that are too long can be removed', async () => {
  const { belay } = await stuckSession()
  const { folders } = await belay.json('rm', 's')
  assert.equal(folders.map(fs.existsSync), [false])
})

test('a path that is too long is refused in a few lines, with a way out that works', async () => {
  const { belay, stderr } = await stuckSession()
  const refusal = await belay.fails('interrupt', 's')
  for (const message of [stderr, refusal]) assert.ok(message.length < 1000, message)
  execFileSync('rm', ['-rf', JSON.parse(/too long.*? (".*?")/.exec(refusal)[1])])
  await belay.ok('interrupt', 's')
  await belay.ok('run', '--session', 's', '--', 'true')
})

test('a tree goes whatever its depth, names and modes, and what it links to stays as it was', () =>
  asOrdinaryUser(async (home) => {
    const root = join(writeTree({ 'tree/a': '', 'outside/shared': '' }, home), 'tree')
    fs.chmodSync(join(home, 'outside/shared'), 0o444)
    fs.chmodSync(join(home, 'outside'), 0o555)
    fs.linkSync(join(home, 'outside/shared'), join(root, 'hard'))
    fs.symlinkSync('../outside', join(root, 'link'))
    if (process.platform === 'linux') {
      const odd = Buffer.from(`${root}/caf\xe9`, 'latin1')
      fs.mkdirSync(Buffer.concat([odd, Buffer.from('/inner')]), { recursive: true })
      fs.chmodSync(odd, 0)
    }
    execFileSync(process.execPath, ['-e', nest(0o500)], { cwd: root })
    await removeTree(root)
    assert.equal(fs.readdirSync(home), ['outside'])
    const modeOf = (path) => fs.statSync(join(home, path)).mode & 0o777
    assert.equal(['outside', 'outside/shared'].map(modeOf), [0o555, 0o444])
  }))

test.run()
rerunAsOrdinaryUser(import.meta.url)
