import { conformance } from 'belay/conformance'
import { suite } from 'uvu'
import * as assert from 'uvu/assert'
import { memoryAdapter } from '#internal'
import { collect, collectPages, rejects } from '../support/async.js'
import { eachStore } from '../support/stores.js'

const memory = suite('the contract (memory)')
for (const { name, run } of conformance) {
  const adapter = memoryAdapter()
  memory(name, () => run(() => adapter))
}

memory('the suite fails an adapter that ignores the expected revision', async () => {
  const honest = memoryAdapter()
  const careless = { ...honest, records: { ...honest.records, put: (name, value) => honest.records.put(name, value) } }
  const { run } = conformance.find(({ name }) => name.startsWith('a record is written only'))
  assert.is(await run(() => careless).catch((error) => error.code), 'ERR_ASSERTION')
})
memory.run()

eachStore('the contract', (test, { open }) => {
  for (const { name, run } of conformance) test(name, () => run(open))

  test('what could escape a path or a subject, or is too large, is refused and stores nothing', async () => {
    const { logs, records, blobs } = await open()
    const bytes = Buffer.from('x')
    for (const name of ['', '..', 'a.b', 'a b', '*', '>', 'a\r\nPUB b', 'é', 'a//b', '/a', 'a\n', 'x'.repeat(401), 7]) {
      await rejects(logs.append(name, { first: 1, last: 1, incarnation: 1, bytes }), 'invalid_argument')
      await rejects(records.put(name, bytes), 'invalid_argument')
      await rejects(blobs.put(name, bytes), 'invalid_argument')
      await rejects(collect(records.list(name)), 'invalid_argument')
    }
    await rejects(logs.append('a/b', { first: 1, last: 1, incarnation: 1, bytes }), 'invalid_argument')
    await rejects(logs.append('a', { first: 1, last: 0, incarnation: 1, bytes }), 'invalid_argument')
    await rejects(logs.append('a', { first: 1, last: 2 ** 48, incarnation: 1, bytes }), 'invalid_argument')
    await rejects(logs.append('a', { first: 1, last: 1, incarnation: 1, bytes: true }), 'invalid_argument')
    await rejects(
      logs.append('a', { first: 1, last: 1, incarnation: 1, bytes: Buffer.alloc(512 * 1024 + 1) }),
      'limit_exceeded',
    )
    await rejects(records.put('a', Buffer.alloc(512 * 1024 + 1)), 'limit_exceeded')
    await rejects(collectPages(logs.read('a', -1)), 'invalid_argument')
    await rejects(collect(logs.list('nonsense')), 'invalid_argument')
    await rejects(collect(logs.followAll('1.2')), 'invalid_argument')
    assert.equal(await logs.find('*', 10), [])
    assert.equal(await collect(logs.list()), [])
  })

  test('a thousand followers of one log, and of a log each, all hear of an append', async () => {
    const [writer, { logs }] = [await open(), await open()]
    const ids = Array.from({ length: 1000 }, (_, index) => `log${index}`)
    const { signal } = new AbortController()
    const heard = [...ids, ...ids.map(() => 'log0')].map(async (id) => {
      for await (const { bytes } of logs.follow(id, 0, signal)) return String(bytes) === id
      return false
    })
    await Promise.all(
      ids.map((id) => writer.logs.append(id, { first: 1, last: 1, incarnation: 1, bytes: Buffer.from(id) })),
    )
    assert.is((await Promise.all(heard)).filter(Boolean).length, 2000)
  })
})
