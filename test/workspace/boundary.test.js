import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { collectContent, diff, EMPTY_REF, excludeFolder, listRecords, openFolder, openStore, snapshot } from '#internal'
import { rejects } from '../support/async.js'
import { scratch, writeTree } from '../support/files.js'
import { checkedOut, describe, elsewhere, git, memoryStore, settle } from './support.js'

const filesIn = async (store, ref, options) => (await diff(store, EMPTY_REF, ref, options)).map(({ path }) => path)

async function capture(store, dir, options) {
  const skipped = []
  const ref = await snapshot(store, dir, {
    ...options,
    onSkipped: ({ path, reason }) => skipped.push(`${path} ${reason}`),
  })
  return { ref, files: await filesIn(store, ref), skipped: skipped.sort() }
}

function repository(files, dir) {
  const root = writeTree(files, dir)
  git(root, 'init', '--template=')
  git(root, 'add', '.')
  git(root, 'commit', '-m', 'First')
  return root
}

test('nested repositories and submodules come back as they were', async () => {
  const store = await memoryStore()
  const dir = repository({ top: '1' })
  repository({ inner: '2' }, join(dir, 'nested'))
  git(dir, '-c', 'protocol.file.allow=always', 'submodule', 'add', repository({ part: '3' }), 'module')
  const copy = await checkedOut(store, await snapshot(store, dir))
  assert.equal(describe(copy), describe(dir))
  assert.is(git(join(copy, 'module'), 'rev-parse', '--absolute-git-dir').trim(), join(copy, '.git/modules/module'))
})

test('a .git below the top that leads out of the tree is left out and reported', async () => {
  const store = await memoryStore()
  const original = repository({ file: '1' })
  const dir = join(scratch(), 'worktree')
  git(original, 'worktree', 'add', join(dir, 'side'))
  writeTree(
    {
      'up/.git': 'gitdir: ../../elsewhere\r\n',
      'back/.git': 'gitdir: ../../worktree/x\n',
      'via/.git': 'gitdir: ../door',
      'linked/a': '',
    },
    dir,
  )
  fs.symlinkSync(join(original, '.git'), join(dir, 'linked/.git'))
  fs.symlinkSync(join(original, '.git'), join(dir, 'door'))
  const { files, skipped } = await capture(store, dir)
  assert.equal(files, ['door', 'linked/a', 'side/file'])
  assert.equal(
    skipped,
    ['back/', 'linked/', 'side/', 'up/', 'via/'].map((folder) => `${folder}.git git_pointer`),
  )
})

test("git in a copy reaches neither the original's work tree nor its other worktrees", async () => {
  const store = await memoryStore()
  const [dir, side] = [repository({ file: '1' }), join(scratch(), 'side')]
  git(dir, 'worktree', 'add', side)
  git(dir, 'config', 'core.worktree', dir)
  writeTree({ file: 'edited', untracked: '' }, dir)
  const originals = [describe(dir), describe(side)]
  const { ref, skipped } = await capture(store, dir)
  assert.equal(skipped, ['.git/config git_pointer', '.git/worktrees/side/gitdir git_pointer'])
  const copy = await checkedOut(store, ref)
  for (const command of ['checkout .', 'clean -fd', 'worktree repair']) git(copy, ...command.split(' '))
  assert.equal([describe(dir), describe(side)], originals)
  assert.not(fs.existsSync(join(copy, 'untracked')))
})

test('pipes are left out and reported', async () => {
  const dir = writeTree({ file: '' })
  execFileSync('mkfifo', [join(dir, 'pipe')])
  const { files, skipped } = await capture(await memoryStore(), dir)
  assert.equal([files, skipped], [['file'], ['pipe special_file']])
})

test('stores and folders of sessions are left out of a tree that holds them', async () => {
  const dir = writeTree({ file: '1' })
  const store = await openStore(join(dir, 'own'))
  await (await openStore(join(dir, 'deep/other'))).close()
  const writes = []
  const excluder = elsewhere(store, (call) => writes.push(call))
  await excludeFolder(excluder, join(dir, 'work'))
  await excludeFolder(excluder, join(dir, 'work'))
  assert.equal(writes, ['records.get', 'records.put', 'records.get'])
  writeTree({ 'work/session/file': '2' }, dir)

  const first = await capture(store, dir)
  assert.equal([first.files, first.skipped], [['file'], ['deep/other store', 'own store', 'work sessions']])
  assert.is(await snapshot(store, dir), first.ref)
  assert.equal((await capture(store, join(dir, 'work'))).files, ['session/file'])
  await rejects(snapshot(store, join(dir, 'own')), 'invalid_argument')
  await store.close()
})

test("a person's own file named like a store's database is captured, until its folder becomes a store", async () => {
  const dir = writeTree({ 'data/belay.db': '', 'data/notes': '1', 'half/belay.db': '2', 'half/blobs/a': '3' })
  const store = await memoryStore()
  const first = await capture(store, dir)
  assert.equal([first.files, first.skipped], [['data/belay.db', 'data/notes', 'half/belay.db', 'half/blobs/a'], []])
  await (await openStore(join(dir, 'data'))).close()
  assert.equal((await capture(store, dir)).skipped, ['data store'])
})

test("gc forgets this machine's folders of sessions that have gone, and no others", async () => {
  const [store, dir] = [await memoryStore(), fs.realpathSync(scratch())]
  const on = (machine) =>
    elsewhere(store, undefined, { processes: { ...store.processes, self: { ...store.processes.self, ...machine } } })
  const remembered = async () =>
    (await listRecords(store, 'excluded/')).map(({ value }) => value.path.slice(dir.length + 1))
  const users = { here: store, gone: store, remote: on({ host: 'other' }), namesake: on({ space: 'other' }) }
  for (const [name, user] of Object.entries(users)) await excludeFolder(user, join(dir, name))
  for (const name of ['remote', 'namesake']) fs.rmdirSync(join(dir, name))
  fs.renameSync(join(dir, 'gone'), join(dir, 'aside'))
  await collectContent(store, () => [], { dryRun: true })
  assert.equal(await remembered(), Object.keys(users))
  await collectContent(store, () => [])
  assert.equal(await remembered(), ['here', 'remote', 'namesake'])

  fs.renameSync(join(dir, 'aside'), join(dir, 'gone'))
  await excludeFolder(store, join(dir, 'gone'))
  assert.equal((await capture(elsewhere(store), dir)).skipped, ['gone sessions', 'here sessions'])
})

test('a new folder where one of sessions was is captured, even if it gets the same inode', async () => {
  const [store, dir] = [await memoryStore(), scratch()]
  await excludeFolder(store, join(dir, 'work'))
  await settle()
  fs.rmdirSync(join(dir, 'work'))
  assert.equal((await capture(store, writeTree({ 'work/mine': '1' }, dir))).files, ['work/mine'])
})

const RULES = [
  '# comment',
  '',
  '*.log  ',
  '!keep.log',
  '/top',
  'build/',
  'space\\ ',
  'docs/**/draft',
  'Case',
  'café',
  '\\#hash',
  '   ',
]
const PATHS = [
  'a.log',
  'keep.log',
  'top',
  'sub/top',
  'build/x',
  'sub/build/x',
  'sub/build/y.log',
  'other/build',
  'space ',
  'space',
  'docs/a/b/draft',
  'case',
  'café',
  '#hash',
  'sub/a.log',
  'sub/own',
]

test('a .belayignore whose lines end in a lone CR still excludes', async () => {
  const dir = writeTree({ '.belayignore': 'a\rsecret.env\r', a: '', b: '', 'secret.env': '' })
  assert.equal((await capture(await memoryStore(), dir)).files, ['.belayignore', 'b'])
})

for (const [style, save] of Object.entries({
  plainly: (lines) => lines.join('\n'),
  'on Windows': (lines) => `\ufeff${lines.slice(2).join('\r\n')}\r\n`,
})) {
  test(`rules saved ${style} exclude what they do in git`, async () => {
    const store = await memoryStore()
    const treeWith = (name) =>
      writeTree({
        ...Object.fromEntries(PATHS.map((path) => [path, ''])),
        [name]: save(RULES),
        [`sub/${name}`]: '!build/\n!/a.log\nown',
      })
    const plain = (paths) => paths.filter((path) => path && !/ignore$|^\.git\//.test(path)).sort()
    const forGit = treeWith('.gitignore')
    git(forGit, 'init', '--template=')
    const expected = plain(
      git(forGit, '-c', 'core.ignorecase=false', 'ls-files', '-zo', '--exclude-standard').split('\0'),
    )
    assert.ok(expected.includes('sub/build/x') && !expected.includes('a.log'))

    assert.equal(plain((await capture(store, treeWith('.belayignore'))).files), expected)
    assert.equal(plain((await capture(store, forGit, { gitignore: true })).files), expected)
    const everything = await capture(store, forGit)
    assert.equal(plain(everything.files), PATHS.toSorted())
    assert.equal(plain(await filesIn(store, everything.ref, { hideIgnored: true })), expected)
  })
}

test("git's rules include its exclude file, and never reach into .git", async () => {
  const dir = writeTree({
    '.gitignore': 'logs\n.*',
    '.git/logs/HEAD': '',
    '.git/info/exclude': 'mine',
    mine: '',
    logs: '',
    kept: '',
  })
  const { files } = await capture(await memoryStore(), dir, { gitignore: true })
  assert.equal(files, ['.git/info/exclude', '.git/logs/HEAD', '.gitignore', 'kept'])
})

test('a changed rule applies at once to folders that did not change', async () => {
  const store = await memoryStore()
  const dir = writeTree({ '.belayignore': 'a.txt', 'deep/er/a.txt': '', 'deep/er/b.txt': '' })
  await settle()
  const folder = openFolder(store, dir)
  assert.equal(await filesIn(store, await folder.capture()), ['.belayignore', 'deep/er/b.txt'])
  writeTree({ '.belayignore': 'b.txt' }, dir)
  assert.equal(await filesIn(store, await folder.capture()), ['.belayignore', 'deep/er/a.txt'])
  fs.rmSync(join(dir, '.belayignore'))
  assert.equal(await filesIn(store, await folder.capture()), ['deep/er/a.txt', 'deep/er/b.txt'])
})

test('a diff can keep to some paths, and hides only what every tree that has it ignores', async () => {
  const store = await memoryStore()
  const a = await snapshot(store, writeTree({ 'dist/old': '1', 'src/a': '1', 'src-2/a': '1', '.git/HEAD': '1' }))
  const b = await snapshot(
    store,
    writeTree({ '.gitignore': 'dist', 'dist/new': '2', 'src/a': '2', 'src-2/a': '2', '.git/HEAD': '2' }),
  )
  const shown = async (options) => (await diff(store, a, b, options)).map(({ path, change }) => `${change} ${path}`)
  assert.equal(await shown({ hideIgnored: true }), [
    'added .gitignore',
    'removed dist/old',
    'modified src-2/a',
    'modified src/a',
  ])
  assert.equal(await shown({ paths: ['src', 'dist/new'] }), ['added dist/new', 'modified src/a'])
})

test.run()
