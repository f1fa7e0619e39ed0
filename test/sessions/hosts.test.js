import { mkdirSync, readFileSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { createRig, createSupervisor, describeSession, openStore } from 'belay'
import { shellLoop } from 'belay/shell'
import * as assert from 'uvu/assert'
import { rejects, until } from '../support/async.js'
import { withClockStopped } from '../support/clock.js'
import { scratch } from '../support/files.js'
import { launch, recordsOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'

const OWNER = new URL('owner.js', import.meta.url)
const LEASE = 500
const BOOT = readFileSync('/proc/sys/kernel/random/boot_id', 'latin1').trim()

/** How a process elsewhere sees itself. Its locks are real, as those of a container on this kernel are. */
const ELSEWHERE = {
  'another container': { host: 'other', space: `${BOOT} pid:[1]` },
  'a container with the same hostname': { space: `${BOOT} pid:[1]` },
  'the same hostname and another boot': { space: 'other-boot pid:[1]' },
  'another hostname and another boot': { host: 'other', space: 'other-boot pid:[1]' },
}

async function isBusy(opening) {
  const { cause } = await rejects(opening, 'allocation_failed')
  assert.is(cause.kind, 'root_busy')
  return cause
}

eachStore('hosts', (test, { open, location }) => {
  const exclusive = (dir = scratch()) => ({ placement: 'exclusive', dir })
  const rigIn = (store, workspace) => createRig({ store, loop: shellLoop, workspace })
  async function ownerAs(self, workspace, rest) {
    const owner = launch(OWNER, {
      location: location(),
      workspace,
      self,
      lease: LEASE,
      // It holds on until it is killed. Nobody here may end a command that runs elsewhere, so that ends with this file.
      script: `touch began; while kill -0 ${process.pid}; do sleep 1; done`,
      ...rest,
    })
    await owner.next()
    return owner
  }

  for (const [where, self] of Object.entries(ELSEWHERE)) {
    test(`an exclusive root that is held from ${where} is busy until its holder dies, and then needs no force`, async () => {
      const [store, workspace] = [await open({ lease: LEASE }), exclusive()]
      const owner = await ownerAs(self, workspace)
      const rig = rigIn(store, workspace)
      assert.match((await isBusy(rig.newSession())).message, 'session s')
      await owner.freeze(store)
      await isBusy(rig.newSession())
      await rejects(rig.resumeSession('s', { force: true }), 'session_busy')
      await owner.kill()
      await (await rig.resumeSession('s')).shutdown({ grace: 0 })
      assert.equal(await recordsOf(store, 'roots/'), [])
    })
  }

  test('where locks do not reach, the heartbeat keeps another machine out', async () => {
    const [store, workspace] = [await open({ lease: LEASE }), exclusive()]
    const owner = await ownerAs(ELSEWHERE['the same hostname and another boot'], workspace, { locksFolders: false })
    // Otherwise an owner that is only slow could outlast the lease.
    await withClockStopped(() => isBusy(rigIn(store, workspace).newSession()))
    await owner.kill()
    await rigIn(store, workspace).newSession()
  })

  test('a root has one holder among all stores, by any path, nested ones included', async () => {
    const [dir, alias] = [scratch(), join(scratch(), 'alias')]
    for (const name of ['a/inner', 'b']) mkdirSync(join(dir, name), { recursive: true })
    symlinkSync(dir, alias)
    const holder = await rigIn(await open(), exclusive(join(dir, 'a'))).newSession()
    const other = await openStore('memory:')
    for (const path of ['a', 'a/inner', '.']) await isBusy(rigIn(other, exclusive(join(alias, path))).newSession())
    await rigIn(other, exclusive(join(dir, 'b'))).newSession()
    await holder.shutdown()
    await rigIn(other, exclusive(join(dir, 'a'))).newSession()
    await other.close()
  })

  test('after a reboot a live session lists as crashed, and its heartbeat is swept', async () => {
    const store = await open({ lease: LEASE })
    const owner = await ownerAs(ELSEWHERE['the same hostname and another boot'], undefined)
    await owner.kill()
    await until(async () => (await describeSession(store, 's')).crashed)
    const [heartbeat] = await recordsOf(store, 'owners/')
    await createSupervisor(createRig({ store, loop: { name: 'other', turn() {} } }))
    assert.is(await store.records.get(heartbeat), undefined)
    assert.ok((await describeSession(store, 's')).crashed)
  })
})
