import { readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { diff, readFile, replay, snapshot, withForkOf, withSeedSnapshot } from 'belay'
import * as assert from 'uvu/assert'
import { readRuns } from '#internal'
import { collect, collectPages, gate, rejects } from '../support/async.js'
import { readTree, writeTree } from '../support/files.js'
import { eventsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const write = (turn, files, options) => turn.step('write', () => void writeTree(files, turn.root), options)
const checkpoints = async (store, id) => (await eventsOf(store, id, 'workspace.checkpointed')).map(({ cause }) => cause)
const seeded = async (rig, files) => rig.newSession(withSeedSnapshot(await snapshot(rig.store, writeTree(files))))

eachStore('steps and their files', (test, { open }) => {
  test("a rewind to a turn's start keeps what a person changed before that turn", async () => {
    const store = await open()
    const dir = writeTree({ mine: 'old' })
    const turn = async (turn) => {
      await turn.step('plan', () => {}, { files: false })
      await turn.sleep(1)
      await write(turn, { made: 'by the turn' }, { files: ['made'] })
    }
    const session = await rigOf(store, turn, { placement: 'exclusive', dir }).newSession()
    writeTree({ mine: 'new' }, dir)
    await session.send()
    await session.rewind((await eventsOf(store, session.id, 'turn.started'))[0].seq)
    assert.equal(readTree(dir), { mine: 'new' })
  })

  test("a paused fork can be checkpointed, and an edit by hand is not taken for its next step's", async () => {
    const store = await open()
    const rig = rigOf(store, (turn) => write(turn, { made: 'by the step' }), { placement: 'per-session' })
    const original = await rig.newSession()
    await original.send()
    const [{ seq }] = await eventsOf(store, original.id, 'turn.started')
    const fork = await rig.newSession(withForkOf(original.id, { at: seq }))
    await fork.idle()
    await fork.checkpointWorkspace()
    writeTree({ mine: 'by hand' }, fork.root)
    await fork.proceed()
    assert.equal(await checkpoints(store, fork.id), ['seed', 'found', 'step'])
  })

  test('what a shell command changes is in the checkpoint that is appended with its outcome', async () => {
    const store = await open()
    const rig = rigOf(store, (turn, script) => turn.exec('sh', ['-c', script]), { placement: 'per-session' })
    const session = await seeded(rig, { 'a.txt': 'old', 'b.txt': 'b', 'dir/c.txt': 'c' })
    await session.send('sed -i.bak s/old/new/ a.txt && rm a.txt.bak && mv b.txt moved.txt && rm -r dir')
    await session.send('cat a.txt')

    const [seed, step, ...others] = await eventsOf(store, session.id, 'workspace.checkpointed')
    assert.equal(others, [])
    assert.equal(await diff(store, seed.ref, step.ref), [
      { path: 'a.txt', change: 'modified' },
      { path: 'b.txt', change: 'removed' },
      { path: 'dir/c.txt', change: 'removed' },
      { path: 'moved.txt', change: 'added' },
    ])
    const [batch] = await collectPages(store.logs.read(session.id, step.seq - 1))
    const [[outcome]] = await collect(readRuns(store, session.id, { after: step.seq }))
    assert.ok(outcome.type === 'step.completed' && outcome.seq <= batch.last)
  })

  test('steps that may touch files take turns, while others run beside them', async () => {
    const [beside, order] = [gate(), []]
    const session = await rigOf(
      await open(),
      (turn) => {
        const slow = turn.step('slow', async () => (order.push('slow begins'), await beside, order.push('slow ends')))
        const next = turn.step('next', () => order.push('next'))
        return Promise.all([slow, next, turn.step('beside', () => beside.open(), { files: false })])
      },
      { placement: 'per-session' },
    ).newSession()
    await session.send()
    assert.equal(order, ['slow begins', 'slow ends', 'next'])
  })

  test('a step that timed out keeps the files until its function has settled, and its writes are its own', async () => {
    const store = await open()
    const session = await rigOf(
      store,
      async (turn) => {
        const late = ({ signal }) =>
          new Promise((resolve) =>
            signal.addEventListener('abort', () => setTimeout(() => resolve(writeTree({ late: '' }, turn.root)), 20)),
          )
        const kind = await turn.step('late', late, { timeout: 1 }).catch((error) => error.kind)
        return [kind, await turn.step('look', () => readdirSync(turn.root))]
      },
      { placement: 'per-session' },
    ).newSession()
    assert.equal(await session.send(), ['step_timeout', ['late']])
    assert.is((await eventsOf(store, session.id, 'workspace.checkpointed')).at(-1).stepId, 1)
  })

  test('a step that lists its files has only those looked at, and the turn ends by scanning the rest', async () => {
    const store = await open()
    const session = await rigOf(
      store,
      async (turn) => {
        await write(turn, { 'new/listed': '1', unlisted: '2' }, { files: [join(turn.root, 'new/listed')] })
        return write(turn, {}, { files: ['../outside'] }).catch(({ kind }) => kind)
      },
      { placement: 'per-session' },
    ).newSession()
    assert.is(await session.send(), 'path_outside_workspace')
    const [baseline, step, end] = await eventsOf(store, session.id, 'workspace.checkpointed')
    assert.equal(
      (await diff(store, baseline.ref, step.ref)).map(({ path }) => path),
      ['new/listed'],
    )
    assert.equal([end.cause, (await diff(store, step.ref, end.ref)).map(({ path }) => path)], ['turn', ['unlisted']])
  })

  test('edits made by hand between turns are not put down to the next step', async () => {
    const store = await open()
    const session = await rigOf(store, (turn) => write(turn, { step: '' }), { placement: 'exclusive' }).newSession()
    writeTree({ hand: '' }, session.root)
    await session.send()
    assert.equal(await checkpoints(store, session.id), ['baseline', 'found', 'step'])
  })

  test('a checkpoint can be restored, a restore undone, and neither during a turn', async () => {
    const store = await open()
    const rig = rigOf(store, (turn, files) => (files ? write(turn, files) : turn.ask('wait')), {
      placement: 'per-session',
    })
    const session = await seeded(rig, { a: '1' })
    const before = await session.checkpointWorkspace()
    await session.send({ a: '2', b: '2' })
    writeTree({ hand: 'unsaved' }, session.root)
    const { undo, changes } = await session.restoreWorkspace(before)
    assert.equal([readTree(session.root), changes.length, await session.checkpointWorkspace()], [{ a: '1' }, 3, before])
    await session.rewind(undo)
    assert.equal(readTree(session.root), { a: '2', b: '2', hand: 'unsaved' })
    await rejects(session.restoreWorkspace('a'.repeat(64)), 'snapshot_not_found')
    await rejects(session.restoreWorkspace('nonsense'), 'invalid_ref')
    await session.submit()
    await rejects(session.restoreWorkspace(before), 'turn_open')
  })

  test('a resume keeps edits made while the session was stopped, and rebuilds a folder that is gone', async () => {
    const store = await open()
    const rig = rigOf(store, write, { placement: 'per-session' })
    const session = await seeded(rig, { a: '1' })
    await session.shutdown()
    writeTree({ hand: 'edit' }, session.root)
    await (await rig.resumeSession(session.id)).shutdown()
    assert.is(String(await readFile(store, (await replay(store, session.id)).ref, 'hand')), 'edit')
    rmSync(session.root, { recursive: true })
    const again = await rig.resumeSession(session.id)
    assert.equal(readTree(again.root), { a: '1', hand: 'edit' })
    await again.shutdown({ discard: true })
    assert.equal(readdirSync(rig.workspace.dir), [])
  })

  test('a folder that a session left behind on one machine is not taken for current when it comes back', async () => {
    const store = await open()
    const [here, there] = [0, 1].map(() => rigOf(store, write, { placement: 'per-session' }))
    const session = await seeded(here, { a: 'stale' })
    await session.shutdown()
    const moved = await there.resumeSession(session.id)
    await moved.send({ a: 'current' })
    await moved.shutdown()
    assert.equal(readTree((await here.resumeSession(session.id)).root), { a: 'current' })
  })

  test('an exclusive root has one session at a time, by real path and with nested roots', async () => {
    const [store, other] = [await open(), await open()]
    const dir = writeTree({ 'repo/inner/a': '', 'repo2/b': '' })
    symlinkSync(join(dir, 'repo'), join(dir, 'link'))
    const on = (path) => rigOf(other, write, { placement: 'exclusive', dir: join(dir, path) }).newSession()
    const holder = await rigOf(store, write, { placement: 'exclusive', dir: join(dir, 'repo') }).newSession()
    for (const path of ['repo', 'link', 'repo/inner', '.'])
      assert.is((await rejects(on(path), 'allocation_failed')).cause.kind, 'root_busy')
    await on('repo2')
    await holder.shutdown()
    assert.is((await on('link')).root, join(dir, 'repo'))
  })

  test('a shared root takes many sessions, marks its checkpoints as torn and refuses restores', async () => {
    const store = await open()
    const rig = rigOf(store, write, { placement: 'shared' })
    const [one, two] = [await rig.newSession(), await rig.newSession()]
    await Promise.all([one.send({ one: '' }), two.send({ two: '' })])
    assert.ok((await eventsOf(store, one.id, 'workspace.checkpointed')).every(({ torn }) => torn))
    await rejects(one.restoreWorkspace(await one.checkpointWorkspace()), 'restore_on_shared_root')
    await rejects(one.rewind(1), 'restore_on_shared_root')
  })

  test('a step that waits for the files does not start when the capture before it fails', async () => {
    let isRefusing = false
    const intercept = (call, proceed) =>
      isRefusing && call.endsWith('.put') ? Promise.reject(new Error('no')) : proceed()
    const store = await simulate(await open(), { intercept })
    const edit = (turn) => () => void (writeTree({ file: 'edited' }, turn.root), (isRefusing = true))
    const both = (turn) => Promise.all([turn.step('edit', edit(turn)), turn.step('pay', () => {}, { once: true })])
    const session = await rigOf(store, both, { placement: 'per-session' }).newSession()
    await rejects(session.send(), 'session_suspended')
    isRefusing = false
    const started = await eventsOf(store, session.id, 'step.started')
    assert.equal(
      started.map(({ name }) => name),
      ['edit'],
    )
  })

  test('a capture that fails suspends the session, and is not thrown into the loop', async () => {
    let [caught, isRefusing] = [false, false]
    const intercept = (call, proceed) =>
      isRefusing && call.endsWith('.put') ? Promise.reject(new Error('no')) : proceed()
    const store = await simulate(await open(), { intercept })
    const rig = rigOf(
      store,
      (turn) =>
        turn
          .step('break', ({ attempt }) => {
            writeFileSync(join(turn.root, 'file'), `attempt ${attempt}`)
            isRefusing = attempt === 1
            return attempt
          })
          .catch(() => (caught = true)),
      { placement: 'per-session' },
    )
    const session = await rig.newSession()
    await rejects(session.send(null, { key: 'k' }), 'session_suspended')
    assert.is((await session.closed).error.kind, 'session_suspended')
    assert.equal(await checkpoints(store, session.id), ['baseline'])
    isRefusing = false
    assert.equal([await (await rig.resumeSession(session.id)).send(null, { key: 'k' }), caught], [2, false])
  })

  test('a folder of sessions inside a captured tree is left out', async () => {
    const store = await open()
    const project = writeTree({ 'a.txt': 'a' })
    const before = await snapshot(store, project)
    await rigOf(store, write, { placement: 'per-session', dir: join(project, 'work') }).newSession(
      withSeedSnapshot(before),
    )
    assert.is(await snapshot(store, project), before)
  })
})
