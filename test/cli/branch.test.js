import * as fs from 'node:fs'
import { join } from 'node:path'
import * as api from 'belay'
import { shellLoop } from 'belay/shell'
import * as assert from 'uvu/assert'
import { repository } from '../copies/git-support.js'
import { rejects } from '../support/async.js'
import { cliOn } from '../support/cli.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eachStore } from '../support/stores.js'
import { git } from '../workspace/support.js'
import { record, sh } from './support.js'

const { branchSession, createRig, snapshot, withSeedSnapshot, withSessionId } = api
const COMMIT = 'git -c user.name=Agent -c user.email=agent@example.com commit -q'
const SEED = 'Edits that were uncommitted when the session began'

const rigOn = (store, workspace = { placement: 'per-session', dir: scratch() }) =>
  createRig({ store, loop: shellLoop, workspace })

async function send(session, ...lines) {
  for (const line of lines) {
    const { exitCode, stderr } = await session.send(line)
    assert.is(exitCode, 0, stderr)
  }
  return session
}

/** The session `s`, which has run these lines in a copy of a folder. */
const ran = async (store, dir, ...lines) =>
  send(await rigOn(store).newSession(withSessionId('s'), withSeedSnapshot(await snapshot(store, dir))), ...lines)

/** The commits that a branch adds to main, oldest first, each as its subject and its changes. */
const logOf = (repo, range = 'main..belay/s') =>
  git(repo, 'log', '--reverse', '--no-renames', '--name-status', '--format=%x00%s', range)
    .split('\0')
    .slice(1)
    .map((commit) => commit.replaceAll('\t', ' ').split('\n').filter(Boolean))

const changesOf = (repo, range) => logOf(repo, range).map((commit) => commit.slice(1))
const branchesOf = (repo) => git(repo, 'branch', '--format=%(refname:short)')

eachStore('belay branch', (test, { open, location }) => {
  const belay = cliOn(location, { cwd: scratch() })

  test("a run names its commits, and branch brings them and the rest without touching the user's state", async () => {
    const repo = repository({ a: 'a\n', b: 'b\n' })
    const line = `git switch -qc fix && echo A > a && ${COMMIT} -am 'Fix a' && git rev-parse HEAD && echo B > b`
    const { stdout, stderr } = await belay('run', '--seed', repo, '--id', 's', ...sh(line))
    assert.match(stderr, `made 1 commit and set the branch fix.\n${stdout.slice(0, 12)} Fix a\n`)
    assert.match(stderr, 'belay branch s\n')

    const own = () => Object.entries(readTree(repo)).filter(([path]) => !/^\.git\/objects|belay\/s$/.test(path))
    const before = own()
    const { branch, commits } = await belay.json('branch', 's')
    assert.is(branch, 'belay/s')
    assert.equal(own(), before)
    assert.is(commits[0].commit, stdout.trim())
    assert.is(git(repo, 'rev-parse', 'belay/s^'), stdout)
    assert.equal(changesOf(repo), [['M a'], ['M b']])
    assert.is(git(repo, 'fsck', '--strict'), '')
    assert.match(await belay.fails('branch', 's'), 'already has a branch belay/s')
  })

  test("a fork's branch begins with its parent's turns, and lacks those that were rewound", async () => {
    const [store, repo] = [await open(), repository({ a: 'a' })]
    const parent = await ran(store, repo, 'echo 1 > a', 'true')
    const { seq } = await api.loadState(store, 's')
    await send(parent, `touch wrong && git add wrong && ${COMMIT} -m Wrong`)
    await parent.rewind(seq)
    await send(parent, 'touch b')
    await send(await rigOn(store).newSession(withSessionId('f'), api.withForkOf('s')), ['sh', '-c', 'rm a'])

    await branchSession(store, 'f')
    assert.equal(logOf(repo, 'main..belay/f'), [
      ['echo 1 > a', 'M a'],
      ['touch b', 'A b'],
      ["sh -c 'rm a'", 'D a'],
    ])
    await belay.ok('branch', `s@${seq}`, 'early')
    assert.equal(logOf(repo, 'main..early'), [['echo 1 > a', 'M a']])
  })
})

eachStore(
  'branchSession',
  (test, { open, location }) => {
    test('a turn is one commit, or one for each step', async () => {
      const [store, repo] = [await open(), repository({ a: 'a' })]
      await record(store, 's', { a: 'a' }, [
        ['write', 'a', 'A'],
        ['write', 'b', 'B'],
      ])
      await rejects(branchSession(store, 's'), 'folder_not_found')
      await branchSession(store, 's', { repo })
      assert.equal(logOf(repo), [['A turn of scripted', 'M a', 'A b']])
      await branchSession(store, 's', { repo, steps: true, name: 'steps' })
      assert.equal(logOf(repo, 'main..steps'), [
        ['write a', 'M a'],
        ['write b', 'A b'],
      ])
    })

    test("the user's edits get a commit of their own where the session changed the file, and else stay out", async () => {
      const [store, repo] = [await open(), repository({ a: 'a\n', b: 'b\n' })]
      await ran(store, writeTree({ a: 'mine\n', b: 'mine\n', notes: 'mine' }, repo), 'echo more >> a')
      await branchSession(store, 's')
      assert.equal(logOf(repo), [
        [SEED, 'M a'],
        ['echo more >> a', 'M a'],
      ])
      assert.is(git(repo, 'show', 'belay/s^:a'), 'mine\n')
    })

    test('what a later commit of the session holds is not committed again', async () => {
      const [store, repo] = [await open(), repository({ a: 'a', b: 'b' })]
      await ran(store, repo, 'echo 1 > a', 'echo 1 > b', `echo 2 > a && ${COMMIT} -m Own a && git gc -q`, 'echo 3 > a')
      await branchSession(store, 's')
      assert.equal(logOf(repo), [
        ['Own', 'M a'],
        ['echo 1 > b', 'M b'],
        ['echo 3 > a', 'M a'],
      ])
    })

    test('files that a reset left uncommitted are kept', async () => {
      const [store, repo] = [await open(), repository({ a: 'a' })]
      git(writeTree({ a: 'second' }, repo), 'commit', '-am', 'Second')
      await ran(store, repo, 'git reset -q HEAD^')
      await branchSession(store, 's')
      assert.equal(logOf(repo), [['git reset -q HEAD^', 'M a']])
    })

    test("a commit of what the user had staged does not make their other edits the session's", async () => {
      const [store, repo] = [await open(), repository({ a: 'a' })]
      git(writeTree({ a: 'staged' }, repo), 'add', 'a')
      await ran(store, writeTree({ a: 'not staged' }, repo), `${COMMIT} -m Own`)
      await branchSession(store, 's')
      assert.equal(logOf(repo), [['Own', 'M a']])
    })

    test('a branch that the session has left is named, and can be brought alone', async () => {
      const [store, repo] = [await open(), repository({ a: 'a' })]
      await ran(store, repo, `git switch -qc side && echo 1 > a && ${COMMIT} -am Side`, 'git switch -q main')
      const { stderr } = await cliOn(location)('branch', 's')
      assert.match(stderr, /nothing to bring.*\n.*belay branch s belay\/s-side --only side\n/)
      assert.is(branchesOf(repo), 'main\n')
      await branchSession(store, 's', { only: 'side' })
      assert.equal(logOf(repo), [['Side', 'M a']])
    })

    test('what git ignores in the end is in no commit, and what it no longer ignores is in one', async () => {
      const [store, repo] = [await open(), repository({ '.gitignore': 'x.*\n', 'x.kept': '' }, { forced: ['x.kept'] })]
      await ran(store, repo, 'touch x.log x.txt out; echo 1 > x.kept', "printf 'x.log\\nout' > .gitignore")
      await branchSession(store, 's')
      assert.equal(changesOf(repo), [['M x.kept'], ['M .gitignore', 'A x.txt']])
    })

    for (const format of ['sha1', 'sha256']) {
      test(`modes, links, odd bytes and line endings are stored as git would store them (${format})`, async () => {
        const files = { 'was/folder': '', file: '', run: '', 'dos.bat': 'a\r\n', '.gitattributes': '*.id ident\n' }
        const [store, repo] = [await open(), repository(files, { init: [`--object-format=${format}`] })]
        git(repo, 'config', 'core.autocrlf', 'input')
        const { root } = await ran(
          store,
          repo,
          `${COMMIT} --allow-empty -m Own`,
          'chmod +x run; rm -r was file; ln -s run was; mkdir file; touch file/inner',
          String.raw`printf '\377\0' > "$(printf 'n\377\n"')"; printf 'b\r\n' | tee -a dos.bat > new; echo '$Id: 1 $' > a.id`,
        )
        await branchSession(store, 's')
        git(root, 'add', '-A')
        assert.is(git(repo, 'rev-parse', 'belay/s^{tree}'), git(root, 'write-tree'))
      })
    }

    test("a subfolder's work goes on the commit that was checked out then, and keeps its path", async () => {
      const [store, repo] = [await open(), repository({ 'sub/a': 'a', top: '' })]
      await ran(store, join(repo, 'sub'), 'echo 1 > a')
      const start = git(repo, 'rev-parse', 'HEAD')
      git(writeTree({ 'sub/a': 'later' }, repo), 'commit', '-am', 'Later')
      await branchSession(store, 's')
      assert.is(git(repo, 'rev-parse', 'belay/s^'), start)
      assert.equal(logOf(repo), [['echo 1 > a', 'M sub/a']])
      assert.equal(fs.readdirSync(join(repo, 'sub')), ['a'])
    })

    test('a session in place keeps edits between its turns apart', async () => {
      const [store, dir] = [await open(), repository({ a: 'a' })]
      const session = await rigOn(store, { placement: 'exclusive', dir }).newSession(withSessionId('s'))
      await send(session, 'echo 1 > a')
      await session.shutdown()
      writeTree({ mine: '' }, dir)
      await send(await rigOn(store, { placement: 'exclusive', dir }).resumeSession('s'), 'echo 2 > a')
      await branchSession(store, 's')
      assert.equal(logOf(dir), [
        ['echo 1 > a', 'M a'],
        ['Changes made outside any step', 'A mine'],
        ['echo 2 > a', 'M a'],
      ])
    })

    test('a linked worktree of a shallow clone gets its branch', async () => {
      const [store, origin, repo, linked] = [await open(), repository({ a: 'a' }), scratch(), scratch()]
      git(origin, 'commit', '--allow-empty', '-m', 'Second')
      git(repo, 'clone', '--depth=1', `file://${origin}`, '.')
      git(repo, 'worktree', 'add', '-b', 'linked', linked)
      await ran(store, linked, `echo 1 > a && ${COMMIT} -am Own`, 'touch b')
      await branchSession(store, 's')
      assert.equal(logOf(repo), [
        ['Own', 'M a'],
        ['touch b', 'A b'],
      ])
    })

    test('a repository with no commit and no user gets a first commit, but not on its HEAD', async () => {
      const [store, repo] = [await open(), scratch()]
      git(repo, 'init', '-b', 'main')
      git(repo, 'config', 'user.useConfigOnly', 'true')
      await ran(store, repo, 'touch a')
      await rejects(branchSession(store, 's', { name: 'main' }), 'conflict')
      await branchSession(store, 's')
      assert.is(git(repo, 'log', '--format=%an: %s', 'belay/s'), 'Belay: touch a\n')
    })

    test("none of the session's hooks, filters or monitors runs", async () => {
      const [store, repo, ranIt] = [await open(), repository({ a: 'a' }), join(scratch(), 'ran')]
      const settings = ['core.fsmonitor', 'filter.own.clean'].map((name) => `git config ${name} 'touch ${ranIt}'`)
      const hook = '.git/hooks/reference-transaction'
      const addHook = `mkdir -p .git/hooks; printf '#!/bin/sh\\ntouch ${ranIt}' > ${hook}; chmod +x ${hook}`
      await ran(
        store,
        repo,
        `${COMMIT} --allow-empty -m Own`,
        ...settings,
        addHook,
        "echo '* filter=own' > .gitattributes",
      )
      await branchSession(store, 's')
      assert.equal(changesOf(repo), [[], ['A .gitattributes']])
      assert.not.ok(fs.existsSync(ranIt))
    })

    test('of two that race for a name, one gets it', async () => {
      const [store, repo] = [await open(), repository({ a: 'a' })]
      await ran(store, repo, 'touch b')
      const outcomes = await Promise.allSettled([branchSession(store, 's'), branchSession(store, 's')])
      assert.equal(outcomes.map(({ status }) => status).sort(), ['fulfilled', 'rejected'])
    })

    test('what cannot be done rightly is refused, and makes no branch', async () => {
      const [store, repo] = [await open(), repository({ '.gitattributes': '*.bin filter=large\n' })]
      const refusal = async (options) => (await rejects(branchSession(store, 's', options), 'invalid_argument')).message
      git(repo, 'config', 'filter.large.clean', 'cat')
      const session = await ran(store, repo, 'touch a.bin')
      for (const name of ['a..b', '-f', 'HEAD', 'a\0']) assert.match(await refusal({ name }), 'allows no branch')
      assert.match(await refusal({ repo: scratch() }), 'no usable repository')
      assert.match(await refusal({ repo: repository({ other: '' }) }), 'does not have the history')
      assert.match(await refusal(), '"a.bin" through a filter')
      await send(session, 'git init -q inner && touch inner/a')
      assert.match(await refusal(), 'inner repository: "inner/a"')
      assert.is(branchesOf(repo), 'main\n')
    })

    test('a submodule stays as it is, and a change in it is refused', async () => {
      const [store, repo] = [await open(), repository({ a: 'a' })]
      git(repo, '-c', 'protocol.file.allow=always', 'submodule', 'add', repository({ b: 'b' }), 'sub')
      git(repo, 'commit', '-m', 'Add a submodule')
      const session = await ran(store, repo, 'echo 1 > a')
      await branchSession(store, 's')
      assert.equal(changesOf(repo), [['M a']])
      await send(session, 'rm -rf sub/.git; echo 1 > sub/b')
      await rejects(branchSession(store, 's', { name: 'other' }), 'invalid_argument')
    })

    test("an imported session's source is not trusted", async () => {
      const [store, repo, archive] = [await open(), repository({ a: 'a' }), join(scratch(), 's.tar')]
      await (await ran(store, repo, 'touch b')).shutdown()
      await api.exportSession(store, 's', archive)
      const elsewhere = cliOn(scratch())
      await elsewhere.ok('import', archive)
      assert.match(await elsewhere.fails('branch', 's'), 'Name a repository with --repo')
    })

    test('a repository that has moved must be named', async () => {
      const [store, repo, moved] = [await open(), repository({ a: 'a' }), join(scratch(), 'moved')]
      await ran(store, repo, 'touch b')
      fs.renameSync(repo, moved)
      await rejects(branchSession(store, 's'), 'folder_not_found')
      await branchSession(store, 's', { repo: moved })
      assert.equal(changesOf(moved), [['A b']])
    })
  },
  ['sqlite'],
)
