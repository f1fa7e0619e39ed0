import * as fs from 'node:fs'
import { join } from 'node:path'
import { blame, loadState, snapshot, withSeedSnapshot } from 'belay'
import * as assert from 'uvu/assert'
import { inspectProcess } from '#internal'
import { gate, rejects, until } from '../support/async.js'
import { cliOn } from '../support/cli.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventOf, eventsOf, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const SERVER = ['sh', ['-c', 'echo listening; exec sleep 600'], { ready: /listening/ }]
const serving = (turn) => turn.service('server', ...SERVER)
const pidsOf = async (store, id) => (await eventsOf(store, id, 'service.started')).map(({ leader }) => leader.pid)
const areRunning = (pids) => pids.map((pid) => !!inspectProcess(pid))

eachStore('services', (test, { open, location }) => {
  test('a service outlives its turn, ends before a restore and at a shutdown, and starts again when asked for', async () => {
    const store = await open()
    const session = await rigOf(store, serving, { placement: 'per-session' }).newSession()
    await session.send()
    await session.send()
    assert.equal(areRunning(await pidsOf(store, session.id)), [true])
    assert.is((await eventOf(store, session.id, 'service.emitted')).data, 'listening\n')
    await session.rewind(4, { dryRun: true })
    assert.equal(areRunning(await pidsOf(store, session.id)), [true])
    await session.rewind(4)
    await session.send()
    assert.equal(areRunning(await pidsOf(store, session.id)), [false, true])
    await session.shutdown()
    assert.equal(areRunning(await pidsOf(store, session.id)), [false, false])
    assert.equal((await loadState(store, session.id)).services, [])
  })

  test('one that is asked for differently, or has exited, is started again', async () => {
    const store = await open()
    const session = await rigOf(store, (turn, seconds) => turn.service('s', 'sleep', [seconds])).newSession()
    for (const seconds of ['600', '601']) await session.send(seconds)
    const pids = await pidsOf(store, session.id)
    assert.equal(areRunning(pids), [false, true])
    process.kill(pids[1], 'SIGKILL')
    await eventOf(store, session.id, 'service.ended', ({ exitCode }) => exitCode === 137)
    await session.send('601')
    assert.equal(areRunning(await pidsOf(store, session.id)), [false, false, true])
  })

  test('it is ready by a port or by a function, and otherwise fails with its output', async () => {
    const store = await open()
    let call
    const session = await rigOf(store, (turn) => call(turn), { secrets: ['hunter22'] }).newSession()
    const run = (...given) => (
      (call = (turn) => turn.service(...given)), session.send().catch(({ cause }) => Promise.reject(cause))
    )
    const file = join(scratch(), 'port')
    const listen = `require('net').createServer().listen(0, '127.0.0.1', function () { fs.writeFileSync('${file}', '' + this.address().port) })`
    await run('web', process.execPath, ['-e', listen], { ready: () => fs.readFileSync(file, 'utf8') })
    await run('beside', 'sleep', ['600'], { ready: { port: Number(fs.readFileSync(file, 'utf8')) } })

    const dying = run('dies', 'sh', ['-c', 'echo no hunter22 >&2; exit 3'], { ready: /never/ })
    assert.is(
      (await rejects(dying, 'service_not_ready')).message,
      'Service "dies" exited with 3 before it was ready. no [masked]',
    )
    await rejects(run('slow', 'sleep', ['600'], { ready: /never/, readyTimeout: 50 }), 'service_not_ready')
    assert.equal(
      (await loadState(store, session.id)).services.map(({ name }) => name),
      ['web', 'beside'],
    )
  })

  test('it is on record before it works, dies with its owner, and runs again for the rest of the turn', async () => {
    const seen = join(scratch(), 'seen')
    const module = `export default { name: 'test', async turn(turn) {
      await turn.service('server', 'sh', ['-c', 'echo $$ >> ${seen}; echo up; setsid sleep 600 & echo $! >> ${seen}; echo on; wait'], { ready: /on/ })
      await turn.ask('go')
      return turn.exec('sh', ['-c', 'kill -0 $(tail -n 2 ${seen})']).then(({ exitCode }) => exitCode)
    } }`
    const file = join(writeTree({ 'loop.mjs': module }), 'loop.mjs')
    const [store, belay] = [await open(), cliOn(location)]
    const worker = belay.start('worker', file)
    await belay.ok('spawn', 'test', '--id', 's', '1')
    await until(() => store.logs.last('s'))
    const { askId } = await eventOf(store, 's', 'ask.opened')
    const pids = fs.readFileSync(seen, 'utf8').trim().split('\n').map(Number)
    assert.equal(await pidsOf(store, 's'), pids.slice(0, 1))
    worker.child.kill('SIGKILL')
    await until(() => !areRunning(pids).includes(true))

    await belay.ok('answer', 's', askId, 'yes')
    assert.is(await belay.ok('resume', 's', '--loop', file), 'up\non\n0\n')
  })

  test('a takeover ends the services of an owner that is frozen', async () => {
    const module = `export default { name: 'test', turn: (turn) => turn.service('server', 'sleep', ['600']) }`
    const [store, belay] = [await open({ lease: 300 }), cliOn(location)]
    const worker = belay.start('worker', join(writeTree({ 'loop.mjs': module }), 'loop.mjs'))
    await belay.ok('spawn', 'test', '--id', 's', '1')
    await until(() => store.logs.last('s'))
    await eventOf(store, 's', 'turn.completed')
    const pids = await pidsOf(store, 's')
    // The command stops itself between two writes.
    worker.child.kill('SIGTSTP')
    const rig = rigOf(store, serving, { placement: 'per-session' })
    await until(() => rig.resumeSession('s').catch(({ kind }) => assert.is(kind, 'session_busy')))
    assert.equal(areRunning(pids), [false])
  })

  test("what a service writes between steps is no step's", async () => {
    const store = await open()
    const go = join(scratch(), 'go')
    async function work(turn) {
      await turn.service('writer', 'sh', [
        '-c',
        `until [ -e ${go} ]; do sleep 0.01; done; echo w > written; exec sleep 600`,
      ])
      await turn.exec('touch', ['first'])
      const wait = () => (fs.writeFileSync(go, ''), until(() => readTree(turn.root).written))
      await turn.step('wait', wait, { files: false })
      await turn.exec('touch', ['second'])
    }
    const session = await rigOf(store, work, { placement: 'per-session' }).newSession()
    await session.send()
    assert.is((await blame(store, session.id, 'written'))[0].cause, 'found')
  })

  test('steps that overlap run at once, and only their checkpoints are marked', async () => {
    const store = await open()
    async function work(turn) {
      const write = (name) => void writeTree({ [name]: name }, turn.root)
      const [begun, ended] = [gate(), gate()]
      const slow = turn.step('slow', () => (begun.open(), ended.then(() => write('slow'))), { overlaps: true })
      await turn.step('quick', () => begun.then(() => write('quick')), { overlaps: true })
      ended.open()
      await slow
      await turn.step('alone', () => write('alone'), { overlaps: true })
    }
    const seed = withSeedSnapshot(await snapshot(store, scratch()))
    const session = await rigOf(store, work, { placement: 'per-session' }).newSession(seed)
    await session.send()
    for (const [name, overlapped] of [
      ['slow', true],
      ['quick', true],
      ['alone', undefined],
    ]) {
      const [line] = await blame(store, session.id, name)
      assert.equal([line.step, line.overlapped], [name, overlapped])
    }
  })
})
