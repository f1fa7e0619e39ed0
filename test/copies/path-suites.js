import * as fs from 'node:fs'
import { basename, dirname, join } from 'node:path'
import { suite } from 'uvu'
import * as assert from 'uvu/assert'
import { inspectProcess } from '#internal'
import { until } from '../support/async.js'
import { readTree, writeTree } from '../support/files.js'
import { accountOf, sh } from './accounts.js'

/** Reads `file` by way of the path in `where`, as a tool would that remembers where it was set up. */
const READ = 'cat "$(cat where)/file"'
const EDIT_AND_READ = `echo copy > file; ${READ}`
const WAIT = 'touch waiting; until [ -e go ]; do sleep 0.02; done'

async function projectOf(account, files, name) {
  const dir = account.folder({ file: 'original\n', ...files }, name)
  await account.with({ cwd: dir }).sh('pwd > where; chmod -R +x .')
  return dir
}

/** For a user who can have a mount namespace. */
export function testCovering(user) {
  const test = suite(`earlier paths, as ${user.name}`)
  const account = accountOf(user)
  const seeded = (dir, ...args) => account.ok('run', '--seed', dir, ...args)

  test("a path that a file names shows the copy, which is said once, and the folder is the copy's own", async () => {
    const dir = await projectOf(account)
    const line = `echo copy > "$(cat where)/file"; cat file; pwd; id -u`
    const { stdout, stderr } = await account.belay('run', '--seed', dir, '--id', 'said', ...sh(line))
    assert.is(stdout, `copy\n${account.rootOf('said')}\n${user.spawnOptions.uid ?? process.getuid()}\n`)
    assert.is(stderr.split('\n').filter((line) => line.includes(dir)).length, 1)
    assert.is(readTree(dir).file, 'original\n')
    assert.equal(fs.readdirSync(account.tmp), [])
  })

  test('a command has the privileges that it would have had, and root sees other users', async () => {
    const line = 'grep ^CapEff /proc/self/status; [ "$(id -u)" != 0 ] || cat /proc/self/uid_map'
    assert.is(await seeded(await projectOf(account), ...sh(line)), await account.sh(line))
  })

  test('where nothing names the path there is no namespace, and variables lead to the copy', async () => {
    const dir = account.folder({ 'bin/tool': '' })
    const env = { PATH: `${dir}/bin:/usr/bin:/bin`, INIT_CWD: dir, OTHER: `${dir}-2` }
    const line = 'echo "$PATH" "$INIT_CWD" "$OTHER"; readlink /proc/self/ns/mnt'
    const root = account.rootOf('env')
    assert.is(
      await account.with({ env, cwd: dir }).ok('run', '--seed', '.', '--id', 'env', ...sh(line)),
      `${root}/bin:/usr/bin:/bin ${root} ${dir}-2\n${fs.readlinkSync('/proc/self/ns/mnt')}\n`,
    )
  })

  test('a path that only the command line names shows the copy, unless --no-cover is given', async () => {
    const dir = account.folder({ file: 'original\n' })
    assert.is(await seeded(dir, ...sh(`echo copy > ${dir}/file; cat file`)), 'copy\n')
    assert.is(await seeded(dir, '--no-cover', ...sh(`echo meant > ${dir}/file; cat file`)), 'original\n')
    assert.is(readTree(dir).file, 'meant\n')
  })

  test('spaces, quotes, newlines and dashes in paths stay text', async () => {
    const name = `-a 'b' "c" \\040\n$(d) #e`
    const odd = account.with({ store: account.folder({}, name), tmp: account.folder({}, name) })
    const dir = await projectOf(account, {}, name)
    assert.is(await odd.ok('run', '--seed', dir, ...sh(EDIT_AND_READ)), 'copy\n')
  })

  for (const [name, output] of Object.entries({
    exec: 'copy\n',
    agent: 'copy\n',
    child: 'child\nchild\noriginal\n',
    uncovered: 'original\n',
    inPlace: '1\n',
  })) {
    test(`through the library: ${name}`, async () => {
      assert.is(await account.script('library.js', name, await projectOf(account)), output)
    })
  }

  test("a fork keeps to its own files while its parent's folder is removed and rebuilt", async () => {
    await account.ok('run', '--id', 'parent', ...sh('pwd > where; echo parent > file'))
    await account.ok('fork', 'parent', '--id', 'fork')
    const running = account.ok('run', '--session', 'fork', ...sh(`${WAIT}; echo fork > "$(cat where)/file"; cat file`))
    await until(() => fs.existsSync(join(account.rootOf('fork'), 'waiting')))
    await account.ok('run', '--session', 'parent', '--discard', '--', 'true')
    assert.not.ok(fs.existsSync(account.rootOf('parent')))
    await account.ok('run', '--session', 'parent', '--', 'true')
    writeTree({ go: '' }, account.rootOf('fork'))
    assert.is(await running, 'fork\n')
    assert.is(readTree(account.rootOf('parent')).file, 'parent\n')
  })

  test("bisect shows each run's folder at the session's own", async () => {
    await account.ok('run', '--id', 'made', ...sh('pwd > where; echo good > file'))
    for (const line of ['touch a', 'echo bad > file', 'touch b'])
      await account.ok('run', '--session', 'made', ...sh(line))
    const { stdout, stderr } = await account.belay('bisect', 'made', ...sh(`[ ! -e where ] || ${READ} | grep good`))
    assert.match(stdout, 'echo bad')
    assert.is(stderr.split(account.rootOf('made')).length, 2)
  })

  test("a seed from another session's files has that session's folder covered, like a fork", async () => {
    await account.ok('run', '--id', 'sower', ...sh('pwd > where; echo sower > file'))
    assert.is(await seeded('sower', ...sh(EDIT_AND_READ)), 'copy\n')
  })

  test("a path that was made in a session leads to the imported session, with or without the exporter's folder", async () => {
    const sender = account.with({ store: join(account.folder(), '.local/share/belay') })
    await sender.ok('run', '--id', 'moved', ...sh('pwd > where; echo sender > file'))
    const archive = join(account.folder(), 'moved.belay')
    await sender.ok('export', 'moved', archive)
    const receiver = accountOf(user)
    await receiver.ok('import', archive)
    assert.is(await receiver.ok('run', '--session', 'moved', ...sh(EDIT_AND_READ)), 'copy\n')
    assert.is(readTree(sender.rootOf('moved')).file, 'sender\n')
    fs.rmSync(sender.store, { recursive: true })
    assert.is(await receiver.ok('run', '--session', 'moved', ...sh(EDIT_AND_READ)), 'copy\n')
    assert.not.ok(fs.existsSync(sender.store))
  })

  test('resume covers the path for a command that it runs again, unless --no-cover is given', async () => {
    await seeded(await projectOf(account), '--id', 'ran', ...sh(EDIT_AND_READ))
    const lines = (await account.ok('--json', 'log', 'ran')).trim().split('\n')
    const { seq } = lines.map((line) => JSON.parse(line)).find(({ type }) => type === 'step.started')
    for (const id of ['covered', 'bare']) await account.ok('fork', `ran@${seq}`, '--id', id)
    assert.is(await account.ok('resume', 'covered'), 'copy\n')
    assert.is(await account.ok('resume', 'bare', '--no-cover'), 'original\n')
  })

  test('a session that has moved finds its files at its former folder, which is not made again', async () => {
    const former = account.folder({}, 'sessions')
    const id = await account.script('library.js', 'move', former)
    assert.is(readTree(former)[`${id}/where`], `${former}/${id}\n`)
    fs.rmSync(former, { recursive: true })
    writeTree({ neighbour: 'seen\n' }, dirname(former))
    const line = `${EDIT_AND_READ} ${dirname(former)}/neighbour`
    assert.is(await account.ok('run', '--session', id, ...sh(line)), 'copy\nseen\n')
    assert.not.ok(fs.existsSync(former))
  })

  test('an import is covered where nothing is, and at the very folder, but not at another', async () => {
    const dir = await projectOf(account, { 'pyvenv.cfg': '' })
    await account.sh('cp "$1/where" "$1/pyvenv.cfg"', dir)
    const archive = join(account.folder(), 'sent.belay')
    await seeded(dir, '--id', 'sent', '--', 'true')
    await account.ok('export', 'sent', archive)
    const other = accountOf(user)
    await other.ok('import', archive)
    const read = () => other.belay('run', '--session', 'sent', ...sh(EDIT_AND_READ))
    assert.is((await read()).stdout, 'copy\n')
    fs.renameSync(dir, `${dir}-aside`)
    assert.is((await read()).stdout, 'copy\n')
    assert.not.ok(fs.existsSync(dir))
    fs.mkdirSync(dir)
    assert.match((await read()).stderr, /"pyvenv.cfg" would use .* imported archive/)
  })

  test("another machine's path directly under / is covered, and nothing is made there", async () => {
    const [root, target] = [account.folder({ file: 'copy\n' }), `/${basename(dirname(account.store))}-absent/project`]
    const view = { root, mounts: [{ source: root, target }], emptied: [], kept: [] }
    assert.is(
      await account.script('library.js', 'view', JSON.stringify(view), `cat ${target}/file; pwd`),
      `copy\n${root}\n`,
    )
    assert.not.ok(fs.existsSync(dirname(target)))
  })

  test('if a mount fails the command does not run, and that is no exit code', async () => {
    const root = account.folder({ file: '' })
    const view = { root, mounts: [{ source: join(root, 'file'), target: account.folder() }], emptied: [], kept: [] }
    assert.is(await account.script('library.js', 'view', JSON.stringify(view), 'touch ran'), 'exec_failed')
    assert.equal(fs.readdirSync(root), ['file'])
    assert.equal(fs.readdirSync(account.tmp), [])
  })

  const IGNORED = {
    '.gitignore': 'node_modules/\nbuild/\n',
    'node_modules/.bin/tool': '#!/bin/sh\necho tool\n',
    'build/old': '',
  }

  test('a left-out folder that a variable or a file names is shown read-only, and leaves no trace', async () => {
    const dir = await projectOf(account, IGNORED)
    const withTools = account.with({ env: { PATH: `${dir}/node_modules/.bin:/usr/bin:/bin` } })
    const line = 'tool; touch "$(cat where)/node_modules/new" || echo refused'
    assert.is(await withTools.ok('run', '--seed', dir, '--gitignore', '--id', 'shown', ...sh(line)), 'tool\nrefused\n')
    assert.equal(fs.readdirSync(account.rootOf('shown')).sort(), ['.gitignore', 'file', 'where'])
    writeTree({ script: `${dir}/node_modules/.bin/tool` }, dir)
    assert.is(await seeded(dir, '--gitignore', '--', 'sh', 'script'), 'tool\n')
  })

  test("a left-out folder that nothing names is the session's to make, and its own then comes first", async () => {
    const dir = await projectOf(account, IGNORED)
    const line = 'rm -rf node_modules && mkdir build node_modules'
    await seeded(dir, '--gitignore', '--id', 'own', ...sh(line))
    assert.is(await account.ok('run', '--session', 'own', ...sh(`touch ${dir}/build/new; ls build`)), 'new\n')
  })

  test('a store in the original stays in reach of a nested belay, and shows as no change', async () => {
    const dir = await projectOf(account)
    const inside = account.with({ store: join(dir, '.belay') })
    const line = `${EDIT_AND_READ}; pwd; "$@" --json ls | grep -c inner`
    const { stdout, stderr } = await inside.belay('run', '--seed', dir, '--id', 'inner', ...sh(line, ...inside.command))
    assert.is(stdout, `copy\n${inside.rootOf('inner')}\n1\n`)
    assert.match(stderr, '1 file changed\n')
    await inside.ok('run', '--session', 'inner', ...sh('pwd > where'))
    assert.is(await inside.ok('run', '--seed', 'inner', ...sh(`echo fork > file; ${READ} ${dir}/file`)), 'fork\nfork\n')
    assert.equal(fs.readdirSync(inside.rootOf('inner')).sort(), ['file', 'where'])
  })

  test('a Belay that is installed in the original can still be run', async () => {
    const dir = await projectOf(account, IGNORED)
    const checkout = join(dir, 'node_modules/belay')
    fs.mkdirSync(checkout)
    for (const name of ['dist', 'package.json'])
      fs.cpSync(join(user.checkout, name), join(checkout, name), { recursive: true })
    fs.symlinkSync(join(user.checkout, 'node_modules'), join(checkout, 'node_modules'))
    const local = account.with({ checkout })
    const line = '"$1" "$(cat where)/node_modules/belay/dist/cli.js" --version'
    assert.is(await local.ok('run', '--seed', dir, '--gitignore', ...sh(line, user.node)), await local.ok('--version'))
  })

  test('the home folder is never covered', async () => {
    const home = await projectOf(account)
    const line = `${EDIT_AND_READ}; echo "$HOME"`
    assert.is(await account.with({ home }).ok('run', '--seed', home, ...sh(line)), `original\n${home}\n`)
  })

  test.run()
}

/** What must hold whether or not the user can have one. */
export function testEitherWay(user) {
  const test = suite(`with or without a namespace, as ${user.name}`)
  const account = accountOf(user)

  test('a write through an absolute link into the project changes the copy, in a fork too', async () => {
    const dir = account.folder({ file: 'original\n' })
    await account.sh('ln -s "$1/file" "$1/link"', dir)
    assert.is(await account.ok('run', '--seed', dir, '--id', 'linked', ...sh('echo copy > link; cat file')), 'copy\n')
    await account.ok('fork', 'linked', '--id', 'fork')
    assert.is(await account.ok('run', '--session', 'fork', ...sh('echo fork > link; cat file')), 'fork\n')
    assert.is(readTree(account.rootOf('linked')).file, 'copy\n')
    assert.is(readTree(dir).file, 'original\n')
  })

  test('bisect has the times of each checkpoint, and finds a step that only touched a file', async () => {
    const dir = account.folder({ output: '', source: '' })
    await account.sh('cd "$1"; touch -t 200001010000 source; touch -t 200101010000 output', dir)
    await account.ok('run', '--seed', dir, '--id', 'touched', '--', 'touch', 'before')
    for (const file of ['source', 'after']) await account.ok('run', '--session', 'touched', '--', 'touch', file)
    const found = await account.ok('--json', 'bisect', 'touched', '--', 'test', 'output', '-nt', 'source')
    assert.is(JSON.parse(found).culprit.step, 'touch source')
  })

  if (process.platform === 'linux') {
    test('a daemon ends with the command that started it', async () => {
      const line = `setsid sh -c 'echo $$ > pid; exec sleep 600' >/dev/null 2>&1 & until [ -s pid ]; do sleep 0.02; done; cat pid`
      const pid = Number(await account.ok('run', '--seed', await projectOf(account), ...sh(line)))
      assert.ok(pid > 0)
      assert.is(inspectProcess(pid), undefined)
    })
  }

  test.run()
}
