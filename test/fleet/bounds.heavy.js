import { existsSync, readdirSync } from 'node:fs'
import { connect, createSupervisor } from 'belay'
import * as assert from 'uvu/assert'
import { inLanes } from '#internal'
import { gate, rejects, until } from '../support/async.js'
import { withClockStopped } from '../support/clock.js'
import { scratch, writeTree } from '../support/files.js'
import { eventOf, recordsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

eachStore('bounds', (test, { open }) => {
  test('folders go as fast as short sessions come, with what is excluded from them', async () => {
    const [store, dir] = [await open(), scratch()]
    const files = { '.belayignore': 'node_modules', 'node_modules/a/index.js': '' }
    const turn = (turn) => turn.step('install', () => void writeTree(files, turn.root))
    const limits = { maxLive: 8, maxFolders: 4, maxStarting: 8 }
    const supervisor = await createSupervisor(rigOf(store, turn, { placement: 'per-session', dir }), limits)
    let most = 0
    await inLanes(Array(150).keys(), 16, async () => {
      await (await supervisor.spawn()).submit()
      most = Math.max(most, readdirSync(dir).length)
    })
    assert.ok(most <= 40, `${most} folders`)
    await until(() => readdirSync(dir).length <= limits.maxLive + limits.maxFolders)
  })

  test('discarding a folder removes what is excluded too', async () => {
    const session = await rigOf(await open(), () => {}, { placement: 'per-session' }).newSession()
    writeTree({ '.belayignore': 'out', 'out/a': '' }, session.root)
    await session.shutdown({ discard: true })
    assert.not(existsSync(session.root))
  })

  for (const [what, send] of [
    ['inputs', (handle) => handle.submit()],
    ['things told', (handle) => handle.tell('note', 1)],
  ]) {
    test(`${String(what)} that wait as mail count towards the limit`, async () => {
      const store = await open()
      const session = await rigOf(store, (turn) => turn.ask('never')).newSession()
      await session.submit()
      await session.idle()
      await session.shutdown()
      await send(connect(store, session.id))
      const [name] = await recordsOf(store, 'mail/')
      const { value } = await store.records.get(name)
      await inLanes(Array(9989).keys(), 256, (n) => store.records.put(`${name}${n}`, value))

      const client = await open()
      // A count of the mail lasts a second, and the next one would miss the messages that are still on their way.
      const results = await withClockStopped(() =>
        Promise.allSettled(Array.from({ length: 30 }, () => send(connect(client, session.id)))),
      )
      assert.equal(
        results.flatMap(({ reason }) => reason?.kind ?? []),
        Array(20).fill('overloaded'),
      )
      await rejects(send(connect(await open(), session.id)), 'overloaded')
    })
  }
})

eachStore(
  'progress on a slow store',
  (test, { open }) => {
    const piece = 'x'.repeat(8 * 1024 * 1024)

    test('a step that emits without end is refused', async () => {
      const [isRefused, mayStore] = [gate(), gate()]
      let emitted = 0
      const intercept = async (call, proceed) => (call === 'logs.append' && emitted > 0 && (await mayStore), proceed())
      const turn = (turn) =>
        turn.step('flood', () => {
          try {
            for (;;) turn.emit('data', piece, emitted++)
          } catch (error) {
            isRefused.open()
            return error.kind
          }
        })
      const session = await rigOf(await simulate(await open(), { intercept }), turn).newSession()
      const sending = session.send()
      await isRefused
      mayStore.open()
      assert.equal([await sending, emitted], ['overloaded', 33])
    })

    test('one that awaits flush can emit more than that', async () => {
      const store = await open()
      const turn = (turn) =>
        turn.step('flood', async ({ flush }) => {
          for (let count = 0; count < 34; count++, await flush()) turn.emit('data', piece)
        })
      const session = await rigOf(store, turn).newSession()
      await session.send()
      assert.is((await eventOf(store, session.id, 'turn.emitted')).data, piece)
    })
  },
  ['memory'],
)
