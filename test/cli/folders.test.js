import { execFileSync } from 'node:child_process'
import { existsSync, readFileSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { findEdits, freeFolder, loadState, saveEdits } from 'belay'
import * as assert from 'uvu/assert'
import { cliOn } from '../support/cli.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventsOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { noise } from '../workspace/support.js'
import { record, sh } from './support.js'

const onDisk = (root) => 1024 * Number.parseInt(execFileSync('du', ['-sk', root], { encoding: 'utf8' }), 10)

eachStore("sessions' folders", (test, { open, location }) => {
  const belay = cliOn(location)

  test('an edit by hand is checkpointed by what uses the latest files, and rm does not drop it', async () => {
    const store = await open()
    const { root } = await record(store, 'job', { a: 'a' }, [['write', 'a', 'b']])
    const { seq } = await loadState(store, 'job')
    assert.is(await belay.ok('diff', 'job', '--name-status'), 'M\ta\n')

    writeTree({ a: 'fixed' }, root)
    assert.match(await belay.fails('rm', 'job'), /saved nowhere: a\. .*--force/)
    assert.is(await belay.ok('cat', `job@${seq}`, 'a'), 'b')
    await belay.ok('replay', 'job')
    assert.is((await loadState(store, 'job')).seq, seq)

    assert.match(await belay.ok('diff', 'job'), '+fixed')
    assert.is((await eventsOf(store, 'job', 'workspace.checkpointed')).at(-1).cause, 'found')
    writeTree({ a: 'forked' }, root)
    await belay.ok('fork', 'job', '--id', 'copy')
    assert.is(await belay.ok('cat', 'copy', 'a'), 'forked')
    writeTree({ a: 'exported' }, root)
    await belay.ok('export', 'job', join(scratch(), 'archive'))
    assert.equal(await findEdits(store, 'job'), [])

    writeTree({ b: 'unwanted' }, root)
    await belay.ok('rm', 'job', '--force')
    assert.not.ok(existsSync(root))
  })

  test("a person's own folder is neither checkpointed nor freed", async () => {
    const cwd = writeTree({ a: 'a' })
    await belay.with({ cwd }).ok('run', '--here', '--id', 'in-place', '--', 'true')
    writeTree({ a: 'mine' }, cwd)
    assert.is(await belay.ok('diff', 'in-place'), '')
    assert.not.ok(await freeFolder(await open(), 'in-place'))
    await belay.ok('rm', 'in-place')
    assert.equal(readTree(cwd), { a: 'mine' })
  })

  test('diff of a running session shows its present files, and journals nothing', async () => {
    const store = await open()
    const run = belay.start('run', '--no-stdin', '--id', 'job', ...sh('echo half > a; echo begun; exec sleep 600'))
    await run.shows(/begun/)
    assert.match(await belay.ok('diff', 'job'), '+half')
    assert.is(await belay.ok('diff', 'job@1'), '')
    assert.is((await eventsOf(store, 'job', 'workspace.checkpointed')).length, 1)
    assert.not.ok(await freeFolder(store, 'job'))

    // After a crash, a resume would roll that change back.
    run.child.kill('SIGKILL')
    await run.done
    assert.is(await belay.ok('diff', 'job'), '')
    assert.not.ok(await saveEdits(store, 'job'))
    await belay.ok('rm', 'job')
  })

  test('du agrees with the disk, and gc --folders frees only what is fully saved', async () => {
    const store = await open()
    const seed = writeTree({ big: noise(1_000_000), 'src/a': 'a', '.belayignore': 'cache\n', '.gitignore': '*.log\n' })
    symlinkSync(join(seed, 'src/a'), join(seed, 'link'))
    const runs = {
      saved: sh('ln big same; echo kept > a.log'),
      clean: ['--gitignore', ...sh('touch b')],
      excluded: sh('touch src/cache'),
      ignored: ['--gitignore', ...sh('touch a.log')],
      edited: sh('true'),
    }
    const roots = {}
    for (const [id, args] of Object.entries(runs)) {
      await belay.ok('run', '--id', id, '--seed', seed, ...args)
      roots[id] = (await loadState(store, id)).workspace.root
    }
    writeTree({ 'src/a': 'by hand' }, roots.edited)
    const left = () => Object.keys(roots).filter((id) => existsSync(roots[id]))
    const spare = onDisk(roots.saved) + onDisk(roots.clean)

    const used = await belay.json('du')
    assert.is(used.folderBytes, spare + onDisk(roots.excluded) + onDisk(roots.ignored) + onDisk(roots.edited))
    assert.is(used.freeableFolderBytes, spare)
    const shown = await belay('du')
    assert.match(shown.stdout, /6\.\d MB +total +store 1\.0 MB, folders 5\.\d MB/)
    for (const { stderr } of [shown, await belay('gc')]) assert.match(stderr, /Free 2\.\d MB .*: belay gc --folders/)
    assert.match(await belay.ok('gc', '--folders', '--dry-run'), 'in 2 folders')
    assert.equal(left(), Object.keys(runs))

    const activity = async () => (await belay.lines('ls')).map(({ activeAt }) => activeAt)
    const before = await activity()
    assert.is((await belay.json('gc', '--folders')).freedFolderBytes, spare)
    assert.equal(left(), ['excluded', 'ignored', 'edited'])
    assert.equal(await activity(), before)
    assert.is(readFileSync(join(roots.edited, 'src/a'), 'utf8'), 'by hand')
    assert.is(await belay.ok('run', '--session', 'saved', '--', 'cat', 'a.log'), 'kept\n')
  })
})
