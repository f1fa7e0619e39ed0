import { once } from 'node:events'
import { connect, createSupervisor, StoreError } from 'belay'
import * as assert from 'uvu/assert'
import { indexEntryOf, readRecord } from '#internal'
import { gate, until } from '../support/async.js'
import { eventOf, eventsOf, recordsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const lease = 200
const echo = (turn, input) => turn.step('echo', () => input)
const down = () => Promise.reject(new StoreError('store_unavailable', 'Down.'))
const isHeartbeat = (call, [name]) => call === 'records.put' && name.startsWith('owners/')

eachStore('races in a fleet', (test, { open }) => {
  test('an input whose owner hears of a takeover before it hears that the input was stored runs once', async () => {
    const store = await open()
    const [stored, toldOfTakeover] = [gate(), gate()]
    let phase = 'well'
    async function intercept(call, proceed, args) {
      if (phase === 'cut off' && isHeartbeat(call, args)) return down()
      const result = await proceed()
      if (phase === 'back' && call === 'logs.last') setImmediate(() => toldOfTakeover.open())
      if (phase !== 'sending' || call !== 'logs.append') return result
      phase = 'cut off'
      stored.open()
      return toldOfTakeover.then(() => result)
    }
    const first = await createSupervisor(rigOf(await simulate(store, { intercept, lease }), echo))
    const handle = await first.spawn()
    phase = 'sending'
    const sent = handle.send('once')
    await stored
    await createSupervisor(rigOf(await simulate(store, { lease }), echo))
    await eventOf(store, handle.id, 'session.claimed')
    phase = 'back'
    assert.equal([await sent, (await eventsOf(store, handle.id, 'turn.submitted')).length], ['once', 1])
  })

  test("an owner that was taken for gone cannot put itself on the agenda in its successor's place", async () => {
    const store = await open()
    const [checked, takenOver] = [gate(), gate()]
    let phase = 'well'
    async function intercept(call, proceed, args) {
      if (phase === 'checked' && isHeartbeat(call, args)) return down()
      const result = await proceed()
      if (phase === 'back' && call === 'logs.last') {
        phase = 'checked'
        checked.open()
        await takenOver
      }
      return result
    }
    const stale = await rigOf(await simulate(store, { intercept, lease }), echo).newSession()
    await stale.send()
    const forgetOwners = async () => {
      for (const name of await recordsOf(store, 'owners/')) await store.records.remove(name)
    }
    phase = 'back'
    await forgetOwners()
    await checked
    await forgetOwners()
    const successor = await rigOf(store, echo).resumeSession(stale.id)
    await successor.send()
    const entry = () => readRecord(store, indexEntryOf({ id: stale.id, loop: 'test' }))
    const before = await entry()
    takenOver.open()
    await until(async () => stale.actor.getSnapshot().status === 'done' || (await entry()).revision > before.revision)
    assert.is((await entry()).value.owner?.id ?? before.value.owner.id, before.value.owner.id)
  })

  test('an input acknowledged elsewhere comes before a later one that goes straight to the owner', async () => {
    const store = await open()
    const unnoticing = await simulate(store)
    const { watch } = unnoticing.records
    unnoticing.records.watch = (_, signal) => watch('nothing/', signal)
    const handle = await (await createSupervisor(rigOf(unnoticing, echo))).spawn()
    await connect(store, handle.id).submit('first')
    await handle.send('second')
    assert.equal(
      (await eventsOf(store, handle.id, 'turn.submitted')).map(({ input }) => input),
      ['first', 'second'],
    )
  })

  test("finding a dead owner's sessions reads the agenda a few times, not once for each", async () => {
    const store = await open()
    const doomed = await simulate(store)
    const rig = rigOf(doomed, echo)
    await Promise.all(Array.from({ length: 300 }, async () => (await rig.newSession()).send()))
    doomed.crash()
    const heir = await simulate(store)
    let listings = 0
    const { list } = heir.records
    heir.records.list = (prefix) => ((listings += Number(prefix.startsWith('agenda/'))), list(prefix))
    await createSupervisor(rigOf(heir, echo))
    await until(async () => (await recordsOf(store, 'agenda/')).length === 0)
    assert.ok(listings <= 10, `${listings} listings`)
  })

  test('closing the store stops its supervisor first, which then takes no session back', async () => {
    const [store, closing] = [await open(), await open()]
    const cutOff = ({ signal }) => once(signal, 'abort')
    const supervisor = await createSupervisor(rigOf(closing, (turn) => turn.step('s', cutOff)))
    const handles = await Promise.all(Array.from({ length: 10 }, () => supervisor.spawn()))
    await Promise.all(handles.map((handle) => handle.submit()))
    await closing.close()
    for (const { id } of handles) assert.equal(await eventsOf(store, id, 'session.claimed'), [])
  })

  test('mail is kept when a stale read says that its session does not exist', async () => {
    const store = await open()
    const session = await rigOf(store, echo).newSession()
    await session.shutdown()
    await connect(store, session.id).submit('kept')
    const misled = await simulate(store)
    const { read } = misled.logs
    misled.logs.read = () => ((misled.logs.read = read), read('absent', 0))
    await createSupervisor(rigOf(misled, echo))
    await until(async () => (await recordsOf(store, 'mail/')).length === 0)
    assert.is((await eventsOf(store, session.id, 'turn.submitted')).length, 1)
  })
})
