import { connect, createSupervisor, openStore, StoreError } from 'belay'
import * as assert from 'uvu/assert'
import { until } from '../support/async.js'
import { scratch } from '../support/files.js'
import { eventOf, leaveAsleep, recordsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const DAMAGE = ['{"wakeAt', 'null', '{"owner":5}']

eachStore('trouble with bookkeeping', (test, { open }) => {
  async function listening(settings) {
    const warnings = []
    const onWarning = (warning) => warnings.push(warning)
    const heard = (kind) => warnings.filter((warning) => warning.kind === kind)
    return { store: await open({ ...settings, onWarning }), onWarning, heard }
  }

  const asleepFor = async (rig, ms) => leaveAsleep(await rig.newSession(), ms)
  const napping = (turn, ms) => turn.sleep(ms).then(() => 'woke')

  for (const bytes of DAMAGE) {
    test(`an agenda record that reads ${bytes} is named and repaired, and stops no timer`, async () => {
      const { store, heard } = await listening()
      const rig = rigOf(store, napping)
      const [soon, late] = [await asleepFor(rig, 100), await asleepFor(rig, 3_600_000)]
      const names = await recordsOf(store, 'agenda/')
      for (const name of names) await store.records.put(name, Buffer.from(bytes))
      await createSupervisor(rig)
      for (const id of [soon, await asleepFor(rig, 100)])
        assert.is((await eventOf(store, id, 'turn.completed')).output, 'woke')
      const name = names.find((each) => each.endsWith(late))
      await until(async () => /"wakeAt":\d{13}/.test(Buffer.from((await store.records.get(name)).value).toString()))
      assert.ok(heard('record_damaged').some(({ message }) => message.includes(name)))
    })

    test(`heartbeats, claims, notes and versions that read ${bytes} stop no start`, async () => {
      const { store, heard } = await listening()
      const rigIn = (store) => rigOf(store, () => 'ran', { placement: 'exclusive', dir: scratch(), version: 'abc' })
      await rigIn(await open()).newSession()
      const [roots] = await recordsOf(store, 'roots/')
      const names = [
        roots,
        'owners/gone',
        `${roots.replace('roots', 'starts')}/gone`,
        ...(await recordsOf(store, 'versions/')),
      ]
      for (const name of names) await store.records.put(name, Buffer.from(bytes))
      const supervisor = await createSupervisor(rigIn(store))
      assert.is(await (await supervisor.spawn()).send(), 'ran')
      for (const name of names) {
        assert.ok(
          heard('record_damaged').some(({ message }) => message.includes(name)),
          name,
        )
        assert.is.not(String((await store.records.get(name))?.value), bytes)
      }
    })
  }

  test("a damaged record of a key is rebuilt, and the key's turn does not run again", async () => {
    const { store } = await listening()
    let runs = 0
    const turn = (turn) => (Array.from({ length: 600 }, () => turn.emit('tick')), ++runs)
    const session = await rigOf(store, turn).newSession()
    await session.send(null, { key: 'k' })
    await session.shutdown()
    const [name] = await recordsOf(store, `cache/${session.id}/keys/`)
    await store.records.put(name, Buffer.from('?'))
    assert.is(await connect(store, session.id).send(null, { key: 'k' }), 1)
  })

  test('a watch that fails or ends is started again', async () => {
    const { store, onWarning, heard } = await listening()
    const breaks = [() => Promise.reject(new Error('cut')), async () => ({ done: true })]
    const watch = (prefix, signal) => {
      const next = prefix.startsWith('agenda/') && breaks.shift()
      return next ? { [Symbol.asyncIterator]: () => ({ next }) } : store.records.watch(prefix, signal)
    }
    const whole = await simulate(store)
    const fragile = await openStore({ ...whole, records: { ...whole.records, watch } }, { onWarning })
    const id = await asleepFor(rigOf(store, napping), 50)
    await createSupervisor(rigOf(fragile, napping))
    await eventOf(store, id, 'turn.completed')
    assert.is(heard('watch_failed').length, 2)
    await fragile.close()
  })

  const refusing = (isRefused) => (call, proceed, args) =>
    isRefused(call, ...args) ? Promise.reject(new StoreError('store_refused', 'Not allowed.')) : proceed()

  test('a heartbeat that fails is reported once', async () => {
    const { store, onWarning, heard } = await listening()
    let beats = 0
    const intercept = refusing((call, name) => call === 'records.put' && name.startsWith('owners/') && ++beats > 1)
    await rigOf(await simulate(store, { intercept, onWarning, lease: 100 }), napping).newSession()
    await until(() => beats > 4)
    assert.equal(
      heard('heartbeat_failed').map(({ cause }) => cause.kind),
      ['store_refused'],
    )
  })

  test('a cache that cannot be saved is reported', async () => {
    const { store, onWarning, heard } = await listening()
    const intercept = refusing((call, name) => call === 'records.put' && name.startsWith('cache/'))
    const turn = (turn) => void Array.from({ length: 600 }, () => turn.emit('tick'))
    const session = await rigOf(await simulate(store, { intercept, onWarning }), turn).newSession()
    await session.send()
    await session.shutdown()
    assert.is(heard('cache_failed')[0].sessionId, session.id)
  })

  test('a retry.when that throws is reported, without secrets', async () => {
    const { store, heard } = await listening()
    const fail = (message) => () => {
      throw new Error(message)
    }
    const turn = (turn) =>
      turn.step('s', fail('no'), { retry: { attempts: 3, when: fail('bad hunter22') } }).catch(({ message }) => message)
    assert.is(await (await rigOf(store, turn, { secrets: ['hunter22'] }).newSession()).send(), 'no')
    assert.is(heard('callback_threw')[0].cause.message, 'bad [masked]')
  })

  test('parking that cannot be recorded is reported', async () => {
    const { store, onWarning, heard } = await listening()
    const id = await asleepFor(rigOf(store, napping), 20)
    const intercept = refusing((call) => call === 'logs.append')
    await createSupervisor(rigOf(await simulate(store, { intercept, onWarning }), napping), {
      maxRestarts: 0,
      onFault() {},
    })
    await until(() => heard('session_parked').length > 0)
    assert.equal([heard('session_parked')[0].sessionId, heard('session_parked')[0].cause.kind], [id, 'store_refused'])
  })
})
