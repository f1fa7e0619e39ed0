import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { connect, loadState } from 'belay'
import * as assert from 'uvu/assert'
import { PATIENCE } from '../support/async.js'
import { cliOn } from '../support/cli.js'
import { scratch, writeTree } from '../support/files.js'
import { eventOf, eventsOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { MODULE, record, stateWhen } from './support.js'

const script = (...actions) => JSON.stringify(actions)

async function startWorker(belay, ...args) {
  const worker = belay.start('worker', MODULE, ...args)
  await worker.shows(/is ready/)
  async function stop() {
    worker.child.kill('SIGTERM')
    const { code, stdout } = await worker.done
    assert.equal([code, stdout.split('\n').length], [0, 2])
  }
  return { ...worker, stop }
}

eachStore('belay with a worker', (test, { open, location }) => {
  const belay = cliOn(location)

  test('spawns, sends, answers and interrupts without the code of the loop', async () => {
    const [store, worker] = [await open(), await startWorker(belay)]
    const id = (await belay.ok('spawn', 'scripted', '--seed', writeTree({ a: 'a' }), '--wait', `${PATIENCE}ms`)).trim()
    const sending = belay.json('send', id, script(['write', 'b', 'b'], ['ask', 'approve']), '--key', 'first')
    await stateWhen(store, id, ({ asks }) => asks.length > 0)
    await belay.ok('answer', id, 'approve', '{"ok":true}')
    assert.equal((await sending).output, [{ ok: true }])
    assert.equal(await belay.json('send', id, 'ignored', '--key', 'first'), await sending)

    const doomed = belay('send', id, script(['ask', 'never']))
    await stateWhen(store, id, ({ asks }) => asks.length > 0)
    await belay.ok('interrupt', id)
    assert.match((await doomed).stderr, /belay: .*interrupted/)
    await worker.stop()
  })
})

eachStore(
  'workers and their clients',
  (test, { open, location }) => {
    const belay = cliOn(location)

    test('SIGTERM lets the running step finish, and the next worker carries on', async () => {
      const [store, flag, first] = [await open(), join(scratch(), 'flag'), await startWorker(belay)]
      await belay.ok('spawn', 'scripted', script(['await', flag], ['ask', 'hint']), '--id', 'job')
      await eventOf(store, 'job', 'step.started')
      const stopped = first.stop()
      await first.shows(/Stopping/)
      writeFileSync(flag, '')
      await stopped

      await belay.ok('tell', 'job', 'hint', 'go left')
      const second = await startWorker(belay)
      assert.equal((await eventOf(store, 'job', 'turn.completed')).output, ['go left'])
      assert.is((await eventsOf(store, 'job', 'step.started')).length, 1)
      await second.stop()
    })

    test('a request stands until a worker comes, and values arrive as they were meant', async () => {
      const early = await belay.json('spawn', 'scripted', '--id', 'job', '--wait', '0')
      assert.equal(early, { sessionId: 'job', started: false })
      const worker = await startWorker(belay, '--no-files')
      await eventOf(await open(), 'job', 'session.created')
      const got = async (cli, ...args) => (await cli.json('send', 'job', ...args)).output.got
      assert.is(await got(belay, '12'), 12)
      assert.is(await got(belay, '1.10'), '1.10')
      const exact = { id: '12345678901234567891', ratio: 0.1 + 0.2 }
      assert.equal(await got(belay, JSON.stringify(exact)), exact)
      assert.match(await belay.fails('send', 'job', '{"id": 12345678901234567891}'), 'would be rounded')
      assert.is(await got(belay, '{not json', '--text'), '{not json')
      assert.equal(await got(belay.with({ input: '\uFEFF{"é":\r\n1}\r\n' }), '-'), { é: 1 })
      assert.match(await belay.fails('send', 'job', '{not json'), '--text')
      const input = Buffer.alloc(64 * 2 ** 20 + 1, ' ')
      assert.match(await belay.with({ input }).fails('send', 'job', '-'), '64 MiB')
      assert.is(await got(belay.with({ input: input.subarray(1).fill('"', 0, 2) }), '-'), '')
      assert.match(await belay.fails('answer', 'job', 'approve', 'true'), 'no open question')
      await worker.stop()
    })

    for (const [what, verb, ...args] of [
      ['answer', 'answer', 'approve', 'yes'],
      ['value', 'tell', 'approve', 'yes'],
      ['interrupt', 'interrupt'],
    ]) {
      test(`${verb} says so when nothing runs the session, and its remedy ends the turn`, async () => {
        const store = await open()
        await record(store, 'job', {}, [['ask', 'approve']])
        const { code, stdout, stderr } = await belay(verb, 'job', ...args)
        assert.equal([code, stdout], [0, ''])
        assert.match(stderr, `The ${what} is stored, but nothing is running session job.`)
        const [, remedy] = /: belay (.*)\n$/.exec(stderr)
        await belay(...remedy.split(' ').map((word) => (word === 'MODULE' ? MODULE : word)))
        assert.is((await loadState(store, 'job')).turnsEnded, 1)
      })
    }

    test('an interrupt of an input that nobody has read yet is reported as stored', async () => {
      const store = await open()
      await record(store, 'job', {})
      assert.match((await belay('interrupt', 'job')).stderr, 'has no turn under way')
      await connect(store, 'job').submit('unread')
      assert.match((await belay('interrupt', 'job')).stderr, 'The interrupt is stored')
    })

    test('answer is quiet while an owner or a worker may take it, and not once that has been killed', async () => {
      const store = await open()
      await record(store, 'asleep', {}, [['ask', 'approve']])
      await record(store, 'later', {}, [['ask', 'approve']])
      await record(store, 'owned', {}, [
        ['ask', 'approve'],
        ['await', join(scratch(), 'never')],
      ])
      await belay.ok('answer', 'owned', 'approve', 'yes')
      const owner = belay.start('resume', 'owned', '--loop', MODULE)
      await owner.shows(/Step "await"/)
      assert.is((await belay('tell', 'owned', 'hint', 'a')).stderr, '')
      owner.child.kill('SIGKILL')
      await owner.done
      assert.match((await belay('tell', 'owned', 'hint', 'b')).stderr, 'nothing is running')

      const worker = await startWorker(belay)
      assert.is((await belay('answer', 'asleep', 'approve', 'yes')).stderr, '')
      worker.child.kill('SIGKILL')
      await worker.done
      assert.match((await belay('answer', 'later', 'approve', 'yes')).stderr, 'nothing is running')
    })

    test('resume fails with a turn that fails, and Ctrl-C leaves a turn open', async () => {
      const [store, flag] = [await open(), join(scratch(), 'flag')]
      await record(store, 'job', {})
      await connect(store, 'job').submit([
        ['await', flag],
        ['write', 'a', 'a'],
        ['throw', 'no luck'],
      ])
      const { child, shows, done } = belay.start('resume', 'job', '--loop', MODULE)
      await shows(/Step "await"/)
      child.kill('SIGINT')
      await stateWhen(store, 'job', ({ state }) => state === 'unwinding')
      writeFileSync(flag, '')
      assert.is((await done).code, 130)

      const { code, stderr } = await belay('resume', 'job', '--loop', MODULE)
      assert.is(code, 1)
      assert.match(stderr, /^Step "write a"\nTurn \w+ failed: Error: no luck\n/)
    })
  },
  ['sqlite'],
)
