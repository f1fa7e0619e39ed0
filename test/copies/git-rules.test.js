import childProcess, { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import { basename, join } from 'node:path'
import { applyChanges, createRig, defineLoop, diff, openStore, snapshot, withSeedSnapshot } from 'belay'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { cliOn } from '../support/cli.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { rigOf } from '../support/sessions.js'
import { git, settle } from '../workspace/support.js'
import { filesIn, home, pathsOf, repository } from './git-support.js'

const store = await openStore(scratch())
test.after(() => store.close())
test.after.each(() => {
  for (const name of fs.readdirSync(home)) fs.rmSync(join(home, name), { recursive: true })
})

const listedByGit = (cwd) =>
  execFileSync('git', ['ls-files', '-zco', '--exclude-standard'], { cwd, encoding: 'utf8' })
    .split('\0')
    .filter(Boolean)
    .sort()
const captured = async (dir) => filesIn(store, await snapshot(store, dir, { gitignore: true }))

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

const FOLDERS = ['', 'pkg/', 'pkg/a/', 'pkg/a/é/', 'pkg/dist/', 'pkg/dist/a/', 'other/']
const NAMES = ['x', 'X.log', 'y.log', 'ü', '€', '.env', 'b c']
const WORDS = [
  'pkg',
  'a',
  'é',
  'dist',
  'DIST',
  'x',
  '*',
  '**',
  '?',
  '??',
  '*.log',
  '[x-y]*',
  '[!x]',
  'Ü',
  '.*',
  'b\\ c',
]
const anyRule = fc
  .tuple(
    fc.constantFrom('', '', '!'),
    fc.constantFrom('', '', '/'),
    fc.array(fc.constantFrom(...WORDS), { minLength: 1, maxLength: 2 }).map((words) => words.join('/')),
    fc.constantFrom('', '', '/'),
  )
  .map((parts) => parts.join(''))
const anyRules = fc.array(anyRule, { maxLength: 3 }).map((rules) => rules.join('\n'))
const PATHS = FOLDERS.flatMap((folder) => NAMES.map((name) => folder + name))

test("a capture by git's rules holds what git lists, and a diff shows the same", async () => {
  const anyProject = fc.record({
    rules: fc.array(anyRules, { minLength: FOLDERS.length, maxLength: FOLDERS.length }),
    exclude: anyRules,
    global: anyRules,
    tracked: fc.subarray(PATHS, { maxLength: 4 }),
    ignoreCase: fc.boolean(),
    seed: fc.constantFrom('', 'pkg', 'pkg/a'),
  })
  const property = fc.asyncProperty(anyProject, async ({ rules, exclude, global, tracked, ignoreCase, seed }) => {
    const top = writeTree(Object.fromEntries([...PATHS, 'pkg/a/tracked'].map((path) => [path, path])))
    git(top, 'init', '--template=')
    git(top, 'add', 'pkg/a/tracked', ...tracked)
    fs.appendFileSync(join(top, '.git/config'), `[core]\nignorecase = ${ignoreCase}\n`)
    writeTree({ '.git/info/exclude': exclude }, top)
    writeTree(Object.fromEntries(FOLDERS.map((folder, i) => [`${folder}.gitignore`, rules[i]])), top)
    writeTree({ '.config/git/ignore': global }, home)

    const dir = join(top, seed)
    // A capture keeps the rule files even where they ignore themselves.
    const plain = (paths) => paths.filter((path) => basename(path) !== '.gitignore')
    const expected = plain(listedByGit(dir))
    assert.equal(plain(await captured(dir)), expected)
    assert.equal(plain(await filesIn(store, await snapshot(store, dir), { hideIgnored: true })), expected)
  })
  await fc.assert(property, { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 40) })
})

for (const [form, { init, commands }] of Object.entries({
  'with compressed paths': { commands: ['update-index --index-version 4'] },
  'with a file that is only meant to be added': { commands: ['add -fN logs/later.log'] },
  'split in two': {
    commands: ['config splitIndex.maxPercentChange 100', 'update-index --split-index', 'add -f logs/later.log'],
  },
  'with SHA-256 ids': { init: ['--object-format=sha256'], commands: [] },
})) {
  test(`tracked files are found in an index ${form}`, async () => {
    const forced = [`logs/${'long'.repeat(50)}.log`, ...Array.from({ length: 200 }, (_, i) => `logs/n${i + 100}.log`)]
    const files = Object.fromEntries([...forced, 'logs/later.log', 'logs/junk.log'].map((path) => [path, '']))
    const dir = repository({ ...files, '.gitignore': '*.log' }, { forced, init })
    for (const command of commands) git(dir, ...command.split(' '))
    git(dir, 'rm', '--cached', ...forced.slice(10, 150))
    assert.equal(await captured(dir), listedByGit(dir))
  })
}

test('an index that is cut short does not stop a capture', async () => {
  const dir = repository({ '.gitignore': '*.log', a: '' })
  fs.truncateSync(join(dir, '.git/index'), 60)
  assert.equal(await captured(dir), ['.gitignore', 'a'])
})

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

test('a folder that is captured again follows the index and the rules around it', async () => {
  const many = Object.fromEntries(Array.from({ length: 80 }, (_, i) => [`pkg/src/${i}`, '']))
  const top = repository({ ...many, '.gitignore': '*.log', 'pkg/deep/a.log': '', 'pkg/deep/b': '' })
  writeTree({ 'pkg/deep/c': '' }, top)
  for (const change of [
    () => settle(),
    () => git(top, 'add', '-f', 'pkg/deep/a.log'),
    () => writeTree({ '.git/info/exclude': 'c' }, top),
    () => git(top, 'rm', '--cached', 'pkg/deep/a.log'),
  ]) {
    await change()
    for (const dir of [top, join(top, 'pkg')]) assert.equal(await captured(dir), listedByGit(dir))
  }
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

test("the user's excludes are found through their config, and without git in the usual place", async () => {
  const dir = repository({ a: '' })
  writeTree({ usual: '', named: '' }, dir)
  const config = { '.gitconfig': '[include]\npath = more', more: '[core]\nexcludesFile = ~/mine' }
  writeTree({ ...config, mine: 'named', '.config/git/ignore': 'usual' }, home)
  assert.equal(await captured(dir), ['a', 'usual'])
  const location = scratch()
  const env = { HOME: home, PATH: scratch() }
  const { ref } = await cliOn(location, { env }).json('snapshot', '--gitignore', dir)
  const other = await openStore(location)
  assert.equal(await filesIn(other, ref), ['a', 'named'])
  await other.close()
})

test('a folder that its repository ignores as a whole is a project of its own', async () => {
  const top = repository({ '.gitignore': '*', 'try/a': '', 'try/b': '', 'try/.gitignore': 'b' })
  assert.equal(await captured(join(top, 'try')), ['.gitignore', 'a'])
})

test("nothing that a repository's config names is run", async () => {
  const [dir, mark] = [repository({ '.gitattributes': '* filter=mark', a: '' }), join(scratch(), 'ran')]
  for (const key of ['core.fsmonitor', 'core.pager', 'filter.mark.clean']) git(dir, 'config', key, `touch ${mark}`)
  await filesIn(store, await snapshot(store, dir, { gitignore: true }), { hideIgnored: true })
  assert.not(fs.existsSync(mark))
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
    assert.is((await callsTo(childProcess, 'execFile', () => captured(dir))).length, 1)
    await session.shutdown()
  })
}

test.run()
