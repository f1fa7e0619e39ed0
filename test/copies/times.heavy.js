import * as fs from 'node:fs'
import { join } from 'node:path'
import * as belay from 'belay'
import { shellLoop } from 'belay/shell'
import * as assert from 'uvu/assert'
import { until } from '../support/async.js'
import { cliOn } from '../support/cli.js'
import { needPackages } from '../support/debian.js'
import { scratch } from '../support/files.js'
import { eventsOf, launch, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { rerunAsOrdinaryUser, storesOfThisUser } from '../support/users.js'
import { settle } from '../workspace/support.js'
import { builtProject, builtWordIn, edit, outputsIn, run, seeded, sh, shellRig, timesIn } from './c-project.js'

needPackages('make', 'gcc', 'libc6-dev')

const OUTPUTS = 'app\nobj/\n'

/** A session that was built, edited and built again, and its state at the `stale` and the `fresh` moment. */
async function editedAndBuilt(store, files, workspace) {
  const rig = shellRig(store, workspace)
  const session = await seeded(rig, store, await builtProject(files))
  const first = await run(session, 'make')
  return { rig, session, first, stale: await run(session, edit('TWO')), fresh: await run(session, 'make') }
}

eachStore(
  'file times',
  (test, { open, location }) => {
    test('a seed has the times of its project, so make has nothing to do', async () => {
      const [store, dir] = [await open(), await builtProject()]
      sh(dir, 'ln -s main.c link && head -c 600000 /dev/urandom > large && touch -h -t 200102030405 link large')
      const session = await seeded(shellRig(store), store, dir)
      assert.equal(timesIn(session.root), timesIn(dir))
      assert.is(outputsIn(session.root), 'fresh')
    })

    test('a seed from between an edit and its build gives the new program', async () => {
      const dir = await builtProject()
      sh(dir, edit('TWO'))
      assert.is(await cliOn(location).ok('run', '--seed', dir, '--', 'sh', '-c', 'make -s && ./app'), 'TWO\n')
    })

    test('a checkout and a fork are as stale or as fresh as their moment, in any process', async () => {
      const { session, stale, fresh } = await editedAndBuilt(await open())
      const other = await open()
      for (const [expected, { seq }] of Object.entries({ stale, fresh })) {
        const dir = scratch()
        await cliOn(location).ok('checkout', `${session.id}@${seq}`, dir)
        assert.is(outputsIn(dir), expected)
        const fork = await shellRig(other).newSession(belay.withForkOf(session.id, { at: seq }))
        assert.equal(timesIn(fork.root), timesIn(dir))
        assert.is(builtWordIn(fork.root), 'TWO')
      }
    })

    test('a rewind brings back the recorded times, and so does its undo', async () => {
      const { session, stale } = await editedAndBuilt(await open())
      const times = timesIn(session.root)
      const { undo } = await session.rewind(stale.seq)
      assert.is(outputsIn(session.root), 'stale')
      assert.is(session.view.get().context.capture, stale.capture)
      assert.is(builtWordIn(session.root), 'TWO')
      await session.rewind(undo)
      assert.equal(timesIn(session.root), times)
    })

    test('a restore to a bare ref finds the times that an earlier owner captured', async () => {
      const { session, stale, fresh } = await editedAndBuilt(await open())
      await session.shutdown()
      const resumed = await shellRig(await open()).resumeSession(session.id)
      for (const [expected, { ref }] of Object.entries({ stale, fresh })) {
        await resumed.restoreWorkspace(ref)
        assert.is(outputsIn(resumed.root), expected)
      }
    })

    for (const [by, [files, workspace]] of Object.entries({
      '.belayignore': [{ '.belayignore': OUTPUTS }],
      '.gitignore': [{ '.gitignore': OUTPUTS }, { gitignore: true }],
      '.belayignore in an exclusive root': [{ '.belayignore': OUTPUTS }, { placement: 'exclusive' }],
    })) {
      test(`a source that goes back is newer than the outputs excluded by ${by}`, async () => {
        const { session, first, stale } = await editedAndBuilt(await open(), files, workspace)
        await session.rewind(first.seq)
        assert.is(builtWordIn(session.root), 'ONE')
        assert.is(outputsIn(session.root), 'fresh')
        await session.rewind(stale.seq)
        assert.is(builtWordIn(session.root), 'TWO')
      })
    }

    test('captured outputs keep their order when a restore must move times to the present', async () => {
      const { session, first, stale, fresh } = await editedAndBuilt(await open(), { '.belayignore': 'other\n' })
      for (const [expected, { seq }] of [
        ['stale', stale],
        ['fresh', first],
        ['stale', stale],
        ['fresh', fresh],
      ]) {
        await session.rewind(seq)
        assert.is(outputsIn(session.root), expected)
      }
    })

    test('a restore that changes nothing leaves excluded outputs fresh', async () => {
      const { session, fresh } = await editedAndBuilt(await open(), { '.belayignore': OUTPUTS })
      await session.rewind(fresh.seq)
      assert.is(outputsIn(session.root), 'fresh')
    })

    /** What a step that was killed finds when it runs again. Its first attempt runs `line`. */
    async function afterKill(project, line) {
      const [store, notes, workspace] = [await open(), scratch(), { placement: 'per-session', dir: scratch() }]
      const script = `if test -e ${notes}/ran; then make -q; echo $?; make -s; ./app
        else ${line} && touch ${notes}/ran && sleep 600; fi`
      const seed = await belay.snapshot(store, project)
      const owner = launch(new URL('../sessions/owner.js', import.meta.url), {
        location: location(),
        workspace,
        seed,
        script,
      })
      await until(() => fs.existsSync(join(notes, 'ran')))
      await owner.kill()
      const session = await shellRig(store, workspace).resumeSession('s')
      const [status, word] = (await session.send('', { key: 'k' })).stdout.split('\n')
      return { outputs: ['fresh', 'stale'][status], word }
    }

    test('a rollback after kill -9 makes stale again what the step had built', async () => {
      const project = await builtProject()
      sh(project, edit('TWO'))
      assert.equal(await afterKill(project, 'make -s'), { outputs: 'stale', word: 'TWO' })
    })

    test('a rollback after kill -9 makes fresh again what the step had only touched', async () => {
      assert.equal(await afterKill(await builtProject(), 'touch main.c'), { outputs: 'fresh', word: 'ONE' })
    })

    test('a rollback after kill -9 does not leave the excluded program of the edit that it undid', async () => {
      const project = await builtProject({ '.belayignore': OUTPUTS })
      assert.equal(await afterKill(project, `${edit('TWO')} && make -s`), { outputs: 'stale', word: 'ONE' })
    })

    test('a folder that was evicted is rebuilt with its times', async () => {
      const [store, dir] = [await open(), scratch()]
      let session = await seeded(shellRig(store, { dir }), store, await builtProject())
      for (const [expected, line] of Object.entries({ stale: edit('TWO'), fresh: 'make' })) {
        const { capture } = await run(session, line)
        await session.shutdown({ discard: true })
        assert.not(fs.existsSync(session.root))
        session = await shellRig(await open(), { dir }).resumeSession(session.id)
        assert.is(outputsIn(session.root), expected)
        assert.is((await run(session, 'true')).capture, capture)
      }
    })

    test("a child starts with its parent's times, and what it applies is new to the parent", async () => {
      const store = await open()
      async function turn(turn, line) {
        const child = await turn.spawn(shellLoop, line)
        const { exitCode } = await child.result
        await child.apply()
        return exitCode
      }
      const parent = await seeded(rigOf(store, turn, { placement: 'per-session' }), store, await builtProject())
      assert.is(await parent.send('make -q'), 0)
      await parent.send(`${edit('TWO')} && touch -t 200102030405 main.c`)
      assert.is(await parent.send('make -q'), 1)
    })

    test('an archive carries the times of every moment', async () => {
      const [store, file, other] = [await open(), join(scratch(), 'archive'), await belay.openStore('memory:')]
      const { session, stale, fresh } = await editedAndBuilt(store)
      await belay.exportSession(store, session.id, file)
      await belay.importSession(other, file)
      await belay.gc(other)
      for (const [expected, { seq }] of Object.entries({ stale, fresh })) {
        const fork = await shellRig(other).newSession(belay.withForkOf(session.id, { at: seq }))
        assert.is(outputsIn(fork.root), expected)
      }
      await other.close()
    })

    test('equal trees have equal refs, and a bare ref stands for the latest snapshot of it', async () => {
      const [store, dir, copy] = [await open(), await builtProject(), scratch()]
      const ref = await belay.snapshot(store, dir)
      sh(dir, `cp -a . ${copy} && touch ${copy}/main.c`)
      assert.is(await belay.snapshot(store, copy), ref)
      const session = await shellRig(await open()).newSession(belay.withSeedSnapshot(ref))
      assert.is(outputsIn(session.root), 'stale')
    })

    test('a touch is a change, and a look or a passing file is none', async () => {
      const store = await open()
      const session = await seeded(shellRig(store), store, await builtProject())
      const checkpoints = () => eventsOf(store, session.id, 'workspace.checkpointed')
      await run(session, 'make && cat main.c && touch obj/tmp && rm obj/tmp')
      assert.is((await checkpoints()).length, 1)
      await run(session, 'touch main.c')
      const [seed, touched] = await checkpoints()
      assert.is(touched.ref, seed.ref)
      assert.is.not(touched.capture, seed.capture)
      assert.is(outputsIn((await shellRig(store).newSession(belay.withForkOf(session.id))).root), 'stale')
    })

    test('apply and its undo write the present time', async () => {
      const [store, dir] = [await open(), await builtProject()]
      const session = await seeded(shellRig(store), store, dir)
      const base = session.view.get().context.ref
      const { ref } = await run(session, `${edit('TWO')} && touch -t 200102030405 main.c`)
      const { undo } = await belay.applyChanges(store, base, ref, dir)
      assert.is(builtWordIn(dir), 'TWO')
      await settle()
      await belay.applyChanges(store, ...undo, dir)
      assert.is(builtWordIn(dir), 'ONE')
    })
  },
  storesOfThisUser,
)

rerunAsOrdinaryUser(import.meta.url)
