import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import { basename, join } from 'node:path'
import { openStore, snapshot } from 'belay'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { cliOn } from '../support/cli.js'
import { scratch, writeTree } from '../support/files.js'
import { rerunAsOrdinaryUser } from '../support/users.js'
import { git, settle } from '../workspace/support.js'
import { filesIn, home, repository } from './git-support.js'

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

test.run()
rerunAsOrdinaryUser(import.meta.url)
