import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import { join } from 'node:path'
import { checkout, entryAt, openStore, snapshot } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { cliOn, MAIN } from '../support/cli.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { rerunAsOrdinaryUser } from '../support/users.js'
import { describe, git } from '../workspace/support.js'
import { filesIn, repository } from './git-support.js'

const store = await openStore(scratch())
test.after(() => store.close())

const submodule = (dir, ...args) => git(dir, '-c', 'protocol.file.allow=always', 'submodule', ...args)
const stateOf = (dir) =>
  ['status --porcelain --branch', 'log --format=%H', 'submodule status --recursive'].map((command) =>
    git(dir, '--no-optional-locks', ...command.split(' ')),
  )

function withSubmodule(part, dir) {
  const top = repository({ file: '1' }, { dir })
  submodule(top, 'add', part, 'part')
  submodule(top, 'update', '--init', '--recursive')
  git(top, 'commit', '-m', 'Add a part')
  return top
}

function worktreeOf(main, home) {
  git(main, 'worktree', 'add', '-b', 'other', join(home, 'other'))
  git(main, 'worktree', 'add', '-b', 'side', join(home, 'side'))
  return join(home, 'side')
}

/** Each makes all that it needs in `home`, and gives the seed. */
const SEEDS = {
  'a linked worktree': (home) => worktreeOf(repository({ file: '1' }, { dir: join(home, 'main') }), home),
  'a worktree of a bare repository, with its own config'(home) {
    git(home, 'clone', '--bare', repository({ file: '1' }), 'bare')
    const side = worktreeOf(join(home, 'bare'), home)
    git(side, 'config', 'extensions.worktreeConfig', 'true')
    git(side, 'config', '--worktree', 'core.bare', 'false')
    git(side, 'config', '--worktree', 'core.worktree', side)
    return side
  },
  'a worktree that borrows objects, which are borrowed in turn'(home) {
    repository({ file: '1' }, { dir: join(home, 'first') })
    git(home, 'clone', '--shared', 'first', 'second')
    git(join(home, 'second'), 'commit', '--allow-empty', '-m', 'Second')
    git(home, 'clone', '--shared', 'second', 'main')
    return worktreeOf(join(home, 'main'), home)
  },
  'a worktree with a submodule'(home) {
    const side = worktreeOf(withSubmodule(repository({ inner: '1' }), join(home, 'main')), home)
    submodule(side, 'update', '--init')
    return side
  },
  'a submodule with one of its own': (home) =>
    join(withSubmodule(withSubmodule(repository({ inner: '1' })), join(home, 'main')), 'part'),
}

for (const [kind, make] of Object.entries(SEEDS)) {
  test(`the copy of ${kind} has a repository of its own`, async () => {
    const [home, copy] = [scratch(), scratch()]
    const seed = writeTree({ file: 'staged', untracked: '' }, make(home))
    git(seed, 'add', 'file')
    const [state, original] = [stateOf(seed), describe(home)]
    const ref = await snapshot(store, seed, { onSkipped: ({ path }) => assert.unreachable(path) })
    await checkout(store, ref, copy)
    assert.is(await snapshot(store, copy), ref)
    assert.equal(stateOf(copy), state)
    assert.is(git(copy, 'worktree', 'list').trim().split('\n').length, 1)

    for (const command of ['commit -m More', 'clean -fd', 'worktree repair', 'worktree prune', 'gc --prune=now'])
      git(copy, ...command.split(' '))
    submodule(copy, 'foreach', 'git commit --allow-empty -m More')
    assert.equal(describe(home), original)
    fs.rmSync(home, { recursive: true })
    git(copy, 'fsck')
  })
}

test("what the main worktree is in the middle of stays out of a linked one's copy", async () => {
  const [home, copy] = [scratch(), scratch()]
  const side = SEEDS['a linked worktree'](home)
  git(join(home, 'main'), 'bisect', 'start', 'HEAD')
  writeTree({ 'main/.git/MERGE_HEAD': git(side, 'rev-parse', 'HEAD'), 'main/.git/index.lock': '' }, home)
  await checkout(store, await snapshot(store, side), copy)
  for (const command of ['status', 'for-each-ref', 'reflog']) assert.is(git(copy, command), git(side, command))
  git(copy, 'commit', '--allow-empty', '-m', 'More')
})

test("a worktree's capture follows the common excludes, and .belayignore reaches into its .git", async () => {
  const home = scratch()
  const side = SEEDS['a linked worktree'](home)
  writeTree({ 'main/.git/info/exclude': '.env', 'main/.git/lfs/large': '', 'side/.env': '' }, home)
  writeTree({ '.belayignore': '/.git/lfs' }, side)
  const ref = await snapshot(store, side, { gitignore: true })
  assert.equal(await filesIn(store, ref), ['.belayignore', 'file'])
  assert.is(await entryAt(store, ref, '.git/lfs'), undefined)
  assert.ok(await entryAt(store, ref, '.git/HEAD'))
})

test('git works in a session that is seeded with a worktree, and an idle one changes nothing', async () => {
  const belay = cliOn(scratch())
  const seed = SEEDS['a worktree with a submodule'](scratch())
  const run = await belay('run', '--id', 's', '--seed', seed, '--', 'git', 'branch', '--show-current')
  assert.is(run.stdout, 'side\n')
  assert.match(run.stderr, /^Session s: exit 0, 0 files changed\n$/)
})

test("a worktree gets a session's files back, and nothing of its repository", async () => {
  const [belay, home] = [cliOn(scratch()), scratch()]
  const seed = SEEDS['a worktree with a submodule'](home)
  const line = 'echo 2 | tee file part/inner; git -c user.name=A -c user.email=a@example.com commit -am More'
  await belay.ok('run', '--id', 's', '--seed', seed, '--', 'sh', '-ec', line)
  const expected = { ...readTree(home), 'side/file': '2\n', 'side/part/inner': '2\n' }
  await belay.ok('apply', 's', seed, '--all')
  assert.equal(readTree(home), expected)
})

test('a seed below the top of a repository comes with advice that makes git work', async () => {
  const location = scratch()
  const top = repository({ "it's/$here/a": '' }, { dir: join(scratch(), 'my repo') })
  const cwd = join(top, "it's/$here")
  const { stderr } = await cliOn(location, { cwd })('run', '--seed', '.', '--', 'true')
  const [, advice] = /git will not work.*: belay (.*) COMMAND\n/.exec(stderr)
  const line = `"$0" "$1" ${advice} git rev-parse --show-prefix`
  const options = { cwd, env: { ...process.env, BELAY_STORE: location }, encoding: 'utf8', stdio: 'pipe' }
  assert.is(execFileSync('sh', ['-c', line, process.execPath, MAIN], options), "it's/$here/\n")
})

test.run()
rerunAsOrdinaryUser(import.meta.url)
