import childProcess from 'node:child_process'
import fs from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import { join } from 'node:path'
import { applyChanges, createRig, defineLoop, diff, openStore, snapshot, withSeedSnapshot } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { cliOn } from '../support/cli.js'
import { readTree, scratch } from '../support/files.js'
import { rigOf } from '../support/sessions.js'
import { rerunAsOrdinaryUser } from '../support/users.js'
import { git, settle } from '../workspace/support.js'
import { filesIn, pathsOf, repository } from './git-support.js'

const store = await openStore(scratch())
test.after(() => store.close())

/** A session whose turns run a line of shell. `sh` resolves to the files of the checkpoint after it. */
async function shellSession(workspace, ...options) {
  const run = (turn, line) => turn.step('sh', ({ exec }) => exec('sh', ['-ec', line]))
  const loop = defineLoop({ name: 'sh', turn: run })
  const session = await createRig({ store, loop, workspace }).newSession(...options)
  const now = () => session.view.get().context
  async function sh(line) {
    const { exitCode, stderr } = await session.send(line)
    assert.is(exitCode, 0, stderr)
    return filesIn(store, now().ref)
  }
  return { session, now, sh }
}
const ownFolder = (gitignore) => ({ placement: 'per-session', dir: scratch(), gitignore })

test('checkpoints follow git add -f and git rm --cached at once, and a rewind takes a tracked file back', async () => {
  const dir = repository({ '.gitignore': 'dist', 'dist/old': '1' }, { forced: ['dist/old'] })
  const seed = withSeedSnapshot(await snapshot(store, dir, { gitignore: true }))
  const { session, now, sh } = await shellSession(ownFolder(true), seed)
  const quiet = ['.gitignore', 'dist/old']
  await sh('mkdir -p a/dist/b; touch a/dist/b/new a/dist/b/junk')
  await settle()
  assert.equal(await sh('true'), quiet)
  const { seq } = now()
  assert.equal(await sh('git add -f a/dist/b/new'), ['.gitignore', 'a/dist/b/new', 'dist/old'])
  assert.equal(await sh('git rm --cached a/dist/b/new; echo 2 > dist/old'), quiet)
  await session.rewind(seq)
  assert.is(fs.readFileSync(join(now().workspace.root, 'dist/old'), 'utf8'), '1')
  await session.shutdown()
})

test('a submodule has its own tracked files', async () => {
  const dir = repository({ '.gitignore': 'top' })
  const part = repository({ '.gitignore': '*.log', 'a.log': '', top: '' }, { forced: ['a.log'] })
  git(dir, '-c', 'protocol.file.allow=always', 'submodule', 'add', part, 'part')
  const { session, sh } = await shellSession(ownFolder(true), withSeedSnapshot(await snapshot(store, dir)))
  const inPart = async (line) => (await sh(line)).filter((path) => /^part\/\w/.test(path))
  assert.equal(await inPart('touch part/b.log; sleep 0.05'), ['part/a.log', 'part/top'])
  assert.equal(await inPart('git -C part add -f b.log'), ['part/a.log', 'part/b.log', 'part/top'])
  await session.shutdown()
})

test("a session in a person's subfolder follows the repository around it", async () => {
  const top = repository({ '.gitignore': '*.log', 'pkg/a': '', 'pkg/b.log': '' })
  const { session, now, sh } = await shellSession({ placement: 'exclusive', dir: join(top, 'pkg'), gitignore: true })
  const { ref, seq } = now()
  assert.equal(await sh('touch c.log'), ['a'])
  assert.equal(await sh('git add -f b.log'), ['a', 'b.log'])
  assert.equal(pathsOf(await diff(store, ref, now().ref, { hideIgnored: true })), ['b.log'])
  await session.rewind(seq)
  assert.ok(fs.existsSync(join(top, 'pkg/b.log')), 'it was there then too, though not captured')
  await session.shutdown()
})

for (const flags of [[], ['--gitignore']]) {
  const how = flags.length > 0 ? 'with --gitignore' : 'by default'
  test(`${how}, tracked files that a rule matches are shown and applied`, async () => {
    const belay = cliOn(scratch())
    const files = { '.gitignore': '*.log\ndist', 'a.log': '1', 'b.log': '1', 'dist/gone': '1' }
    const dir = repository(files, { forced: ['a.log', 'b.log', 'dist/gone'] })
    const line = 'git mv a.log c.log; echo 2 > b.log; git rm -q dist/gone; touch d.log junk.log; git add -f d.log'
    const { stderr } = await belay('run', '--id', 's', '--seed', dir, ...flags, '--', 'sh', '-ec', line)
    assert.match(stderr, '5 files changed')
    await belay.ok('apply', 's', dir)
    const left = Object.entries(readTree(dir)).filter(([path]) => !path.startsWith('.git'))
    assert.equal(Object.fromEntries(left), { 'b.log': '2\n', 'c.log': '1', 'd.log': '' })
  })

  test(`${how}, what a package's repository ignores stays ignored, also in another store`, async () => {
    const [belay, elsewhere, archive] = [cliOn(scratch()), cliOn(scratch()), join(scratch(), 's.belay')]
    const files = { '.gitignore': '.env\n/pkg/dist/\n*.gen', 'pkg/.env': 'secret', 'pkg/a': '1', 'pkg/b.gen': '1' }
    const top = repository(files, { forced: ['pkg/b.gen'] })
    const line = 'mkdir dist; touch dist/out c.gen; echo 2 > a; echo 2 > b.gen; ls -A'
    const run = await belay('run', '--id', 's', '--seed', join(top, 'pkg'), ...flags, '--', 'sh', '-ec', line)
    assert.is(run.stdout.includes('.env'), flags.length === 0)
    assert.match(run.stderr, '2 files changed')

    await belay.ok('export', 's', archive, '--allow-secrets')
    await elsewhere.ok('import', archive)
    fs.rmSync(join(top, '.git'), { recursive: true })
    fs.rmSync(join(top, '.gitignore'))
    await elsewhere.ok('run', '--session', 's', '--', 'sh', '-c', 'mkdir -p dist; touch dist/more d.gen')
    assert.equal(pathsOf(await elsewhere.json('diff', 's')), ['a', 'b.gen'])
    await elsewhere.ok('apply', 's', join(top, 'pkg'))
    assert.equal(readTree(join(top, 'pkg')), { '.env': 'secret', a: '2\n', 'b.gen': '2\n' })
  })
}

test('a file that stops being tracked and becomes ignored is not removed at home', async () => {
  const dir = repository({ '.env': 'secret' })
  const seed = await snapshot(store, dir, { gitignore: true })
  const { session, now, sh } = await shellSession(ownFolder(true), withSeedSnapshot(seed))
  await sh('echo .env > .gitignore; git rm --cached .env')
  const { changes, ignored } = await applyChanges(store, seed, now().ref, dir)
  assert.equal(pathsOf(changes), ['.gitignore'])
  assert.equal(ignored, ['.env'])
  await session.shutdown()
})

test("a child's changes to tracked files come back, and its ignored ones do not", async () => {
  const top = repository({ '.gitignore': '*.log', 'pkg/a.log': '1' }, { forced: ['pkg/a.log'] })
  const write = (turn) => turn.step('write', ({ exec }) => exec('sh', ['-c', 'echo 2 | tee a.log b.log']))
  const child = defineLoop({ name: 'child', turn: write })
  const rig = rigOf(store, async (turn) => (await turn.spawn(child)).apply(), { placement: 'per-session' })
  const session = await rig.newSession(withSeedSnapshot(await snapshot(store, join(top, 'pkg'))))
  assert.equal(pathsOf(await session.send()), ['a.log'])
  await session.shutdown()
})

/** The arguments of each call to a built-in function while `work` runs. */
async function callsTo(module, name, work) {
  const [real, calls] = [module[name], []]
  module[name] = (...args) => (calls.push(args), real(...args))
  syncBuiltinESMExports()
  try {
    await work()
    return calls
  } finally {
    module[name] = real
    syncBuiltinESMExports()
  }
}

for (const folder of ['', 'pkg']) {
  test(`checkpoints of ${folder ? 'a subfolder' : 'a repository'} start no git, and read its index only after a change`, async () => {
    const dir = join(repository({ '.gitignore': '*.log', 'pkg/a': '' }), folder)
    await settle()
    const { session, sh } = await shellSession({ placement: 'exclusive', dir, gitignore: true })
    const indexReads = async (line) =>
      (await callsTo(fs, 'readFileSync', () => sh(line))).filter(([path]) => String(path).endsWith('.git/index'))
    assert.equal(await indexReads('touch b c.log'), [])
    assert.ok((await indexReads('git add -f c.log')).length > 0)
    assert.equal(await callsTo(childProcess, 'execFile', () => sh('touch d')), [])
    assert.is((await callsTo(childProcess, 'execFile', () => snapshot(store, dir))).length, 1)
    await session.shutdown()
  })
}

test.run()
rerunAsOrdinaryUser(import.meta.url)
