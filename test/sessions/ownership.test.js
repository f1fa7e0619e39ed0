import { existsSync, readdirSync, readFileSync, rmSync, utimesSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { createRig, gc, readFile, removeSnapshot, snapshot, withSeedSnapshot, withSessionId } from 'belay'
import { shellLoop } from 'belay/shell'
import * as assert from 'uvu/assert'
import { inspectProcess } from '#internal'
import { gate, rejects, until } from '../support/async.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventsOf, launch, recordsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const OWNER = new URL('owner.js', import.meta.url)
const LEASE = 400

eachStore('ownership', (test, { open, location }) => {
  test('a session that is live elsewhere, or here, is busy, and the attempt creates nothing', async () => {
    const rig = rigOf(await open(), (_, input) => input, { placement: 'per-session' })
    const session = await rig.newSession()
    const other = rigOf(await open(), (_, input) => input, { placement: 'per-session' })
    await rejects(other.resumeSession(session.id), 'session_busy')
    await rejects(rig.resumeSession(session.id), 'session_busy')
    assert.equal([readdirSync(other.workspace.dir), await session.send(1)], [[], 1])
  })

  test('of several who resume at once, one wins and the rest leave nothing', async () => {
    const dir = scratch()
    const rigs = await Promise.all(
      [1, 2, 3].map(async () => rigOf(await open(), () => 1, { placement: 'per-session', dir })),
    )
    const session = await rigs[0].newSession()
    await session.shutdown({ discard: true })
    const results = await Promise.allSettled(rigs.map((rig) => rig.resumeSession(session.id)))
    assert.equal(
      results.map(({ reason }) => reason?.kind ?? 'won').sort((a, b) => a.localeCompare(b)),
      ['session_busy', 'session_busy', 'won'],
    )
    assert.is(readdirSync(dir).length, 1)
  })

  test("a dead owner's children are all dead before the files go back and the step runs again", async () => {
    const store = await open()
    const [notes, workspace] = [scratch(), { placement: 'per-session', dir: scratch() }]
    const seed = await snapshot(store, writeTree({ 'a.txt': 'seed' }))
    const escape = process.platform === 'linux' ? 'setsid' : ''
    const script = `
      if [ -e ${notes}/pids ]; then ls; cat a.txt; exit; fi
      echo half > a.txt
      write='while :; do echo x >> spam; sleep 0.01; done'
      sh -c "$write" >/dev/null 2>&1 & first=$!
      ${escape} sh -c "$write" >/dev/null 2>&1 &
      echo $$ $first $! > ${notes}/tmp; mv ${notes}/tmp ${notes}/pids; wait`
    const owner = launch(OWNER, { location: location(), workspace, seed, script })
    const { root } = await owner.next()
    await until(() => existsSync(join(notes, 'pids')) && existsSync(join(root, 'spam')))
    await owner.kill()
    const pids = readFileSync(join(notes, 'pids'), 'utf8').trim().split(' ').map(Number)
    assert.ok(pids.every(inspectProcess))

    const session = await createRig({ store, loop: shellLoop, workspace }).resumeSession('s')
    assert.not(pids.some(inspectProcess))
    assert.equal([session.root, (await session.send(script, { key: 'k' })).stdout], [root, 'a.txt\nseed'])
    const salvage = (await eventsOf(store, 's', 'workspace.checkpointed')).find(({ cause }) => cause === 'salvage')
    assert.is(String(await readFile(store, salvage.ref, 'a.txt')), 'half\n')
  })

  test('a frozen owner is replaced in a fresh folder, and on waking records nothing and says it lost', async () => {
    const store = await open({ lease: LEASE })
    const [notes, workspace] = [scratch(), { placement: 'per-session', dir: scratch() }]
    const first = `echo first > file; touch ${notes}/ran; sleep 600`
    const script = `if [ -e ${notes}/ran ]; then echo second > file; else ${first}; fi`
    const owner = launch(OWNER, { location: location(), workspace, script, lease: LEASE })
    const { root } = await owner.next()
    await until(() => existsSync(join(notes, 'ran')))
    await owner.freeze(store)

    const rig = createRig({ store, loop: shellLoop, workspace })
    const session = await rig.resumeSession('s')
    await session.send(script, { key: 'k' })
    const last = await store.logs.last('s')
    owner.signal('SIGCONT')
    assert.equal(await owner.next(), { kind: 'session_lost' })
    assert.equal(await owner.exited, [0, null])
    assert.equal(
      [await store.logs.last('s'), readTree(session.root), readTree(root)],
      [last, { file: 'second\n' }, { file: 'first\n' }],
    )
  })

  test('the path of an owner who may wake is never used again, even once its folder has gone', async () => {
    const store = await open({ lease: LEASE })
    const workspace = { placement: 'per-session', dir: scratch() }
    const frozen = await simulate(store, { lease: LEASE })
    const { id, root } = await rigOf(frozen, () => {}, workspace).newSession()
    await frozen.freeze()
    const rig = rigOf(await simulate(store, { lease: LEASE }), () => {}, workspace)
    const second = await rig.resumeSession(id)
    await second.shutdown({ discard: true })
    rmSync(root, { recursive: true })
    assert.is.not(second.root, root)
    assert.is((await rig.resumeSession(id)).root, second.root)
  })

  test('an exclusive root is not taken from an owner who may wake, unless a person vouches for its death', async () => {
    const store = await open({ lease: LEASE })
    const [dir, running] = [scratch(), gate()]
    const turn = (turn) =>
      turn.step('s', ({ attempt }) =>
        attempt > 1
          ? readTree(turn.root)
          : (writeTree({ half: 'done' }, turn.root), running.open(), new Promise(() => {})),
      )
    const frozen = await simulate(store, { lease: LEASE })
    await (await rigOf(frozen, turn, { placement: 'exclusive', dir }).newSession(withSessionId('s'))).submit(null, {
      key: 'k',
    })
    await running
    await frozen.freeze()
    const rig = rigOf(await simulate(store, { lease: LEASE }), turn, { placement: 'exclusive', dir })
    assert.match((await rejects(rig.resumeSession('s'), 'session_busy')).message, 'force')
    // A person's files stay as they are found.
    assert.equal(await (await rig.resumeSession('s', { force: true })).send(null, { key: 'k' }), { half: 'done' })
    frozen.thaw()
  })

  for (const placement of ['per-session', 'exclusive']) {
    test(`what a killed start wrote in the ${placement} placement is swept, and its id is free at once`, async () => {
      const store = await open()
      const workspace = { placement, dir: scratch() }
      const seed = await snapshot(store, writeTree({ 'src/a.txt': 'a' }))
      await launch(OWNER, { location: location(), workspace, seed, dieWhileSeeding: true }).exited
      assert.is(Object.keys(readTree(workspace.dir)).length, 1)
      const rig = createRig({ store, loop: shellLoop, workspace })
      await rejects(rig.resumeSession('s'), 'session_not_found')
      await rig.newSession(withSessionId('s'), withSeedSnapshot(await snapshot(store, writeTree({ b: 'b' }))))
      assert.equal(readTree(workspace.dir), placement === 'exclusive' ? { b: 'b' } : { 's/b': 'b' })
      assert.equal(await recordsOf(store, 'starts/'), [])
    })

    test(`gc takes a killed start's seed out of the ${placement} placement before it frees that seed`, async () => {
      const store = await open()
      const workspace = { placement, dir: scratch() }
      const seed = await snapshot(store, writeTree({ 'src/a.txt': 'a' }))
      await launch(OWNER, { location: location(), workspace, seed, dieWhileSeeding: true }).exited
      await removeSnapshot(store, seed)
      assert.ok((await gc(store)).freedBytes > 0)
      assert.equal([readdirSync(workspace.dir), await recordsOf(store, 'starts/')], [[], []])
    })
  }

  test("a sweep leaves an exclusive root that a person has put the seed's own files into since", async () => {
    const store = await open()
    const [workspace, files] = [
      { placement: 'exclusive', dir: scratch() },
      { a: 'a', 'src/b': 'b' },
    ]
    const seed = await snapshot(store, writeTree(files))
    await launch(OWNER, { location: location(), workspace, seed, dieWhileSeeding: true }).exited
    // As `cp -p` would: a new file, with an old time.
    rmSync(`${workspace.dir}/src/b`)
    writeFileSync(`${workspace.dir}/src/b`, 'b')
    utimesSync(`${workspace.dir}/src/b`, 1, 1)
    await gc(store)
    assert.equal([readTree(workspace.dir), await recordsOf(store, 'starts/')], [files, []])
  })
})
