import * as fs from 'node:fs'
import { join } from 'node:path'
import * as belay from 'belay'
import { shellLoop } from 'belay/shell'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { linksIn } from '#internal'
import { cliOn } from '../support/cli.js'
import { scratch, writeTree } from '../support/files.js'
import { rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { rerunAsOrdinaryUser, storesOfThisUser } from '../support/users.js'
import { describe } from '../workspace/support.js'
import { run, seeded, sh, shellRig } from './c-project.js'

const links = linksIn('/copy', { paths: ['/real/app', '/alias'] }, ['/parent'])

for (const [what, stored, onDisk] of [
  ['into the source', '/real/app/a/b', '/copy/a/b'],
  ['to the source itself', '/real/app', '/copy'],
  ['with a last slash', '/real/app/', '/copy/'],
  ['that turns back inside the source', '/real/app/a/../b', '/copy/a/../b'],
  ['by another spelling of the source', '/alias/a', '/copy//./a'],
  ['that leaves the source again', '/real/app/../lib', '/real/app/../lib'],
  ['into a folder with a longer name', '/real/app2/a', '/real/app2/a'],
  ["to the source's parent", '/real', '/real'],
  ['that is relative', 'real/app/a', 'real/app/a'],
]) {
  test(`a link ${what} is written as ${onDisk}, and stored as it was`, () => {
    assert.is(links.toDisk(stored), onDisk)
    assert.is(links.toStored(onDisk), stored)
  })
}

test('a link into a former folder is stored as leading into the source', () =>
  assert.is(links.toStored('/parent/a'), '/real/app/a'))

test('a copy inside its source is told apart from it', () =>
  assert.is(linksIn('/app/work/1', { paths: ['/app'] }).toStored('/app/work/1/a'), '/app/a'))

test('links in the source itself stay as they are', () => assert.is(linksIn('/app', { paths: ['/app'] }), undefined))

test.run()

function linkedProject() {
  const dir = writeTree({ 'data/file': 'original' })
  fs.symlinkSync(join(dir, 'data'), join(dir, 'link'))
  return dir
}

const targetIn = (dir, name = 'link') => fs.readlinkSync(join(dir, name))
const stateOf = (session) => session.view.get().context

eachStore(
  'absolute links into the tree',
  (test, { open, location }) => {
    test('a command or a function that writes through one changes the copy only', async () => {
      const [store, dir] = [await open(), linkedProject()]
      const before = describe(dir)
      async function turn(turn) {
        await turn.exec('sh', ['-c', 'echo command > link/file'])
        await turn.step('write', () => fs.appendFileSync(join(turn.root, 'link/file'), 'function'))
      }
      const session = await seeded(rigOf(store, turn, { placement: 'per-session' }), store, dir)
      await session.send('')
      assert.is(String(await belay.readFile(store, stateOf(session).ref, 'data/file')), 'command\nfunction')
      assert.equal(describe(dir), before)
    })

    test("a seed from a checkpoint's ref alone, in another process, leads into its own copy", async () => {
      const [store, dir] = [await open(), linkedProject()]
      const session = await seeded(shellRig(store), store, dir)
      await session.send('echo new > new')
      const second = await shellRig(await open()).newSession(belay.withSeedSnapshot(stateOf(session).ref))
      assert.is(targetIn(second.root), join(second.root, 'data'))
    })

    test('an untouched seed captures to its own ref, however the project was reached', async () => {
      const [store, dir, alias] = [await open(), linkedProject(), join(scratch(), 'alias')]
      fs.symlinkSync(dir, alias)
      fs.symlinkSync(join(alias, 'data'), join(dir, 'aliased'))
      const ref = await belay.snapshot(store, alias)
      const session = await shellRig(store).newSession(belay.withSeedSnapshot(ref))
      assert.is(fs.realpathSync(join(session.root, 'aliased')), join(session.root, 'data'))
      assert.is((await run(session, 'touch -h link aliased')).ref, ref)
    })

    test('they lead into the present folder after a fork, a rewind, a move and an import', async () => {
      const [store, file, other] = [await open(), join(scratch(), 'archive'), await belay.openStore('memory:')]
      const session = await seeded(shellRig(store), store, linkedProject())
      function check({ root }) {
        for (const name of ['link', 'made']) assert.is(targetIn(root, name), join(root, 'data'))
      }
      const { seq } = await run(session, 'ln -s "$PWD/data" made')
      check(await shellRig(await open()).newSession(belay.withForkOf(session.id)))
      await run(session, 'rm link made')
      await session.rewind(seq)
      check(session)
      await session.shutdown()
      await belay.exportSession(store, session.id, file)
      check(await shellRig(await open()).resumeSession(session.id))
      await belay.importSession(other, file)
      check(await shellRig(other).resumeSession(session.id))
      await other.close()
    })

    test("one that a child makes leads into its parent's folder once it is applied", async () => {
      const store = await open()
      const turn = async (turn, line) => (await turn.spawn(shellLoop, line)).apply()
      const parent = await seeded(rigOf(store, turn, { placement: 'per-session' }), store, linkedProject())
      await parent.send('ln -s "$PWD/data" made')
      assert.is(targetIn(parent.root, 'made'), join(parent.root, 'data'))
    })

    test('a checkout writes them as they were, as cp -a does', async () => {
      const [store, dir, copy] = [await open(), linkedProject(), scratch()]
      await belay.checkout(store, await belay.snapshot(store, dir), copy)
      assert.is(targetIn(copy), join(dir, 'data'))
    })

    test("apply never brings a session's path home, and can be undone", async () => {
      const cli = cliOn(location)
      const [project, empty] = [linkedProject(), scratch()]
      const line = 'ln -s "$PWD/data" made && ln -sfn "$PWD/other" link'
      await cli.ok('run', '--id', 'seeded', '--seed', project, '--', 'sh', '-c', line)
      await cli.ok('run', '--id', 'unseeded', '--', 'sh', '-c', line)
      for (const [id, dir] of [
        ['seeded', project],
        ['seeded', linkedProject()],
        ['unseeded', empty],
      ]) {
        const before = describe(dir)
        const { undo } = await cli.json('apply', id, dir)
        assert.equal([targetIn(dir, 'made'), targetIn(dir)], [join(dir, 'data'), join(dir, 'other')])
        await belay.applyChanges(await open(), undo.from, undo.ref, dir)
        assert.equal(describe(dir), before)
      }
    })

    test('apply takes a checkout, whose links lead into the source, for unchanged', async () => {
      const [store, dir, copy] = [await open(), linkedProject(), scratch()]
      sh(dir, `cp -a . ${copy}`)
      const before = describe(copy)
      const session = await seeded(shellRig(store), store, dir)
      const base = stateOf(session).ref
      const { undo } = await belay.applyChanges(store, base, (await run(session, 'rm link')).ref, copy)
      await belay.applyChanges(store, ...undo, copy)
      assert.equal(describe(copy), before)
    })
  },
  storesOfThisUser,
)

rerunAsOrdinaryUser(import.meta.url)
