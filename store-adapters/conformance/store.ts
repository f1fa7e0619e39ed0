import assert from 'node:assert/strict'
import { isAbsolute } from 'node:path'
import { collect } from '../../async/iterables.js'
import { batch, bytes, type Checks, collectPages, reader, text } from './support.js'

export const storeChecks: Checks = {
  async 'a store says where it is'({ store }) {
    assert.match(store.location, /\S/)
    assert.doesNotMatch(store.location, /\/\/[^/]*@/)
    for (const folder of Object.values(store.folders)) assert.ok(isAbsolute(folder))
  },

  async 'a log, a record and a blob can share a name, and compacting keeps them all'({ store, other }) {
    await store.logs.append('a', batch(1, 1, 'log'))
    await store.records.put('a', bytes('record'))
    await store.blobs.put('a', bytes('blob'))
    await store.compact()
    assert.equal(text((await collectPages(other.logs.read('a', 0)))[0]?.bytes), 'log')
    assert.equal(text((await other.records.get('a'))?.value), 'record')
    assert.equal(text(await other.blobs.get('a')), 'blob')
  },

  async 'live iterables end quietly when their signal aborts, before or while they wait'({ store }) {
    const stop = new AbortController()
    const live = (): AsyncIterable<unknown>[] => [
      store.logs.follow('a', 0, stop.signal),
      store.logs.followAll(undefined, stop.signal),
      store.records.watch('r/', stop.signal),
    ]
    await store.logs.append('a', batch(1))
    await store.records.put('r/a', bytes(''))
    const waiting = live().map(reader)
    for (const each of waiting) await each.take()
    stop.abort()
    for (const each of [...waiting, ...live().map(reader)]) await each.end()
  },

  async 'closing ends live iterables quietly, can be repeated, and fails every later call'({ store, signal }) {
    const { logs, records, blobs } = store
    const live: AsyncIterable<unknown>[] = [logs.follow('a', 0), logs.followAll(undefined), records.watch('r/', signal)]
    const waiting = live.map(reader)
    await logs.last('a')
    await Promise.all([store.close(), store.close()])
    await store.close()
    for (const each of waiting) await each.end()

    const calls = [
      () => logs.append('a', batch(1)),
      () => logs.last('a'),
      () => collectPages(logs.read('a', 0)),
      () => logs.cursor(),
      () => collect(logs.list()),
      () => logs.find('a', 1),
      () => logs.remove('a'),
      () => records.get('a'),
      () => records.put('a', bytes('')),
      () => records.remove('a'),
      () => collect(records.list('r/')),
      () => blobs.put('a', bytes('')),
      () => blobs.get('a'),
      () => collect(blobs.list('b/')),
      () => blobs.remove('a'),
      () => store.compact(),
    ]
    for (const call of calls) await assert.rejects(async () => call(), { kind: 'store_closed' })
  },
}
