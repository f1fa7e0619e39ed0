import * as fs from 'node:fs'
import { join } from 'node:path'
import * as belay from 'belay'
import * as assert from 'uvu/assert'
import { rejects } from '../support/async.js'
import { scratch, writeTree } from '../support/files.js'
import { eventsOf, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { isRoot, rerunAsOrdinaryUser, storesOfThisUser } from '../support/users.js'
import { asOrdinaryUser, settle } from '../workspace/support.js'
import { run, seeded, sh, shellRig } from './c-project.js'

const LOCK = 'mkdir -p box/inner && echo deep > box/inner/file && echo top > file && chmod 0 box/inner/* box/* box file'
const modesIn = (dir) => ['box', 'file'].map((name) => fs.statSync(join(dir, name)).mode & 0o777)

/** Every entry's mode, and each file's text. */
async function storedIn(store, ref) {
  const found = {}
  for await (const { path, mode, type } of belay.walk(store, ref))
    found[path] = type === 'file' ? [mode, String(await belay.readFile(store, ref, path))] : [mode]
  return found
}
const LOCKED = { box: [0], 'box/inner': [0], 'box/inner/file': [0, 'deep\n'], file: [0, 'top\n'] }

eachStore(
  'entries that their owner may not read',
  (test, { open }) => {
    const dirs = []
    const folder = () => dirs[dirs.push(scratch()) - 1]
    test.after(() => sh('/', `chmod -R u+rwx ${dirs.join(' ')}`))

    test("in Belay's own folder they are captured with their modes, which stay", async () => {
      const store = await open()
      const session = await shellRig(store, { dir: folder() }).newSession()
      const { ref } = await run(session, LOCK)
      assert.equal(await storedIn(store, ref), LOCKED)
      assert.equal(modesIn(session.root), [0, 0])
      await settle()
      await run(session, 'true')
      assert.is((await eventsOf(store, session.id, 'workspace.checkpointed')).length, 2)
    })

    test('they survive a fork, a checkout, a rewind either way and an eviction', async () => {
      const store = await open()
      const rig = shellRig(store, { dir: folder() })
      const session = await rig.newSession()
      const empty = await run(session, 'true')
      const { seq, ref } = await run(session, LOCK)
      const check = async (each) => assert.is(await each.checkpointWorkspace(), ref)
      await check(await rig.newSession(belay.withForkOf(session.id)))
      const copy = folder()
      await belay.checkout(store, ref, copy)
      assert.equal(modesIn(copy), [0, 0])

      await run(session, `chmod -R u+rwx . && echo other > box/inner/file && chmod 0 box/inner box`)
      const { changes } = await session.rewind(seq, { dryRun: true })
      assert.equal(
        changes.map(({ path }) => path),
        ['box/inner/file', 'file'],
      )
      assert.is(modesIn(session.root)[0], 0)
      await session.rewind(seq)
      await check(session)
      await session.rewind(empty.seq)
      assert.equal(fs.readdirSync(session.root), [])
      await session.rewind(seq)
      await check(session)

      await session.shutdown({ discard: true })
      assert.not(fs.existsSync(session.root))
      await check(await rig.resumeSession(session.id))
    })

    test('a folder that was excluded and locked is restored around', async () => {
      const store = await open()
      const session = await seeded(shellRig(store, { dir: folder() }), store, writeTree({ '.belayignore': 'box\n' }))
      const { seq } = await run(session, 'true')
      await run(session, LOCK)
      await session.rewind(seq)
      assert.equal(fs.readdirSync(session.root), ['.belayignore', 'box'])
    })

    test('a step that locks the whole folder does not stop the session', async () => {
      const store = await open()
      const session = await shellRig(store, { dir: folder() }).newSession()
      await run(session, 'echo top > file && chmod 0 .')
      assert.is((await session.send('cat file')).stdout, 'top\n')
    })

    test('a step that lists its files may lock the folder around them', async () => {
      const store = await open()
      const turn = (turn) => turn.step('lock', () => sh(turn.root, LOCK), { files: ['box/inner/file', 'file'] })
      const session = await rigOf(store, turn, { placement: 'per-session', dir: folder() }).newSession()
      await session.send('')
      assert.equal(await storedIn(store, session.view.get().context.ref), LOCKED)
    })

    test('a database that is locked and at rest is not taken for torn', async () => {
      const session = await shellRig(await open(), { dir: folder() }).newSession()
      const { tornFiles } = await run(session, "printf 'SQLite format 3\\000' > app.db && chmod 0 app.db")
      assert.equal(tornFiles, [])
    })

    // Root can read anything, so only the rerun below meets the error.
    const WAYS_OUT = {
      async 'chmod u+rX'(store, { id, root }) {
        sh(root, 'chmod u+rX locked')
        await belay.connect(store, id).interrupt()
      },
      'list it in .belayignore': (_, { root }) => writeTree({ '.belayignore': 'locked\n' }, root),
    }
    for (const [advice, follow] of isRoot ? [] : Object.entries(WAYS_OUT)) {
      for (const [what, line, mode] of [
        ['file', 'touch locked; chmod 0 locked', 0],
        ['folder', 'mkdir locked; chmod 0 locked', 0],
        ['folder that can only be listed', 'mkdir locked; touch locked/file; chmod 400 locked', 0o400],
      ]) {
        test(`in a person's folder, "${advice}" is a way past a locked ${what}`, async () => {
          const [store, dir] = [await open(), folder()]
          const rig = shellRig(store, { placement: 'exclusive', dir })
          const session = await rig.newSession()
          const { message } = await rejects(session.send(line), 'session_suspended')
          for (const part of [`Cannot read "${dir}/locked"`, advice, `"belay interrupt ${session.id}"`])
            assert.match(message, part)
          await session.closed
          assert.is(fs.statSync(join(dir, 'locked')).mode & 0o777, mode)
          await follow(store, session)
          await run(await rig.resumeSession(session.id), 'true')
        })
      }
    }

    for (const [what, line] of Object.entries({
      'a file of rules': 'touch .belayignore && chmod 0 .belayignore',
      'the top folder': 'chmod 0 .',
    })) {
      test(`nobody is told to exclude ${what}`, () =>
        asOrdinaryUser(async (dir) => {
          const store = await belay.openStore('memory:')
          sh(dir, line)
          const { message } = await rejects(belay.snapshot(store, dir), 'capture_failed')
          assert.match(message, /Make it readable \(chmod u\+rX\)\.$/)
          await store.close()
        }))
    }

    test("they are not written into a person's folder, until they are made readable in the session", () =>
      asOrdinaryUser(async (home) => {
        const store = await belay.openStore('memory:')
        const [sessions, applied, restored] = ['sessions', 'applied', 'restored'].map((name) => join(home, name))
        fs.mkdirSync(applied)
        const lockOrOpen = (turn, mode) =>
          turn.step('write', () => fs.chmodSync(join(writeTree({ other: '' }, turn.root), 'box'), mode))
        const start = (turn) => void fs.mkdirSync(join(turn.root, 'box'))
        const session = await rigOf(store, lockOrOpen, { placement: 'per-session', dir: sessions, start }).newSession()
        const inPlace = await shellRig(store, { placement: 'exclusive', dir: restored }).newSession()
        const writes = (ref) => [
          () => belay.applyChanges(store, belay.EMPTY_REF, ref, applied),
          () => inPlace.restoreWorkspace(ref),
        ]
        const listings = () => [applied, restored].map((dir) => fs.readdirSync(dir).join())

        await session.send(0)
        for (const write of writes(session.view.get().context.ref))
          assert.match((await rejects(write(), 'write_failed')).message, '"box" would be unreadable')
        assert.equal(listings(), ['', ''])
        await session.send(0o500)
        for (const write of writes(session.view.get().context.ref)) await write()
        assert.equal(listings(), ['box,other', 'box,other'])
        await store.close()
      }))
  },
  storesOfThisUser,
)

rerunAsOrdinaryUser(import.meta.url)
