import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { collect } from '../../async/iterables.js'
import { type Batch, MAX_ENTRY_BYTES, type StoreAdapter } from '../port.js'
import { batch, type Checks, collectPages, count, reader, text } from './support.js'

const contents = (batches: Batch[]) => batches.map(({ bytes }) => text(bytes))
const ids = (items: { id: string }[]) => items.map(({ id }) => id)

async function fill({ logs }: StoreAdapter, id: string, from: number, to: number, span = 1) {
  for (let first = from; first <= to; first += span) assert.ok(await logs.append(id, batch(first, first + span - 1)))
}

export const logChecks: Checks = {
  async 'a batch is stored only at the end of its log'({ store, other }) {
    assert.equal(await store.logs.last('a'), 0)
    assert.equal(await store.logs.append('a', batch(2)), false)
    assert.deepEqual(await collect(other.logs.list()), [])
    for (const [first, last] of [[1, 3] as const, [4, 4] as const, [5, 9] as const]) {
      assert.equal(await store.logs.append('a', batch(first, last)), true)
      for (const wrong of [1, first, last, last + 2]) assert.equal(await other.logs.append('a', batch(wrong)), false)
      assert.equal(await store.logs.append('a', batch(first, last)), false)
      assert.equal(await other.logs.last('a'), last)
    }
    const read = (await collectPages(other.logs.read('a', 0))).map(({ first, last, bytes }) => [
      first,
      last,
      text(bytes),
    ])
    assert.deepEqual(read.flat(), [1, 3, '1-3', 4, 4, '4-4', 5, 9, '5-9'])
  },

  async 'writers can take turns, and one that was overtaken is refused'({ store, other }) {
    for (const seq of count(6)) {
      const [writer, overtaken] = seq % 2 ? [store, other] : [other, store]
      assert.equal(await writer.logs.append('a', batch(seq)), true)
      assert.equal(await overtaken.logs.append('a', batch(seq)), false)
    }
  },

  async 'of appends that race, exactly one is stored'({ store, other }) {
    for (const seq of count(4)) {
      const racers = count(8).map((n) => (n % 2 ? store : other).logs.append('a', batch(seq, seq, `by ${n}`)))
      const stored = await Promise.all(racers)
      assert.equal(stored.filter(Boolean).length, 1)
      assert.deepEqual(contents(await collectPages(store.logs.read('a', seq - 1))), [`by ${stored.indexOf(true) + 1}`])
    }
  },

  async 'reading starts with the batch that holds the next entry'({ store, other }) {
    await Promise.all([fill(store, 'a', 1, 900, 3), fill(store, 'b', 1, 100)])
    for (const after of [0, 1, 3, 64, 65, 449, 450, 451, 896, 897, 899, 900, 5000]) {
      const expected = count(300).filter((n) => n * 3 > after)
      const read = await collectPages(other.logs.read('a', after))
      assert.deepEqual(
        read.map(({ last }) => last / 3),
        expected,
      )
    }
    assert.deepEqual(await collectPages(other.logs.read('absent', 0)), [])
    assert.deepEqual(await collectPages(other.logs.read('absent', 1000)), [])
  },

  async 'empty batches and the largest ones come back byte for byte'({ store, other }) {
    const all = [Buffer.alloc(0), ...count(5).map(() => randomBytes(MAX_ENTRY_BYTES + 1).subarray(1))]
    for (const [index, bytes] of all.entries()) await store.logs.append('a', { ...batch(index + 1), bytes })
    const read = await collectPages(other.logs.read('a', 0))
    assert.deepEqual(
      read.map(({ bytes }, index) => all[index]?.equals(bytes)),
      all.map(() => true),
    )
  },

  async 'ids that differ only in case or length are different logs'({ store, other }) {
    const all = ['a', 'A', 'aa', '-', '_', 'x'.repeat(400)]
    for (const id of all) assert.ok(await store.logs.append(id, batch(1, 1, id)))
    for (const id of all) assert.deepEqual(contents(await collectPages(other.logs.read(id, 0))), [id])
  },

  async 'a follower gets stored and then live batches, once each'({ store, other, signal }) {
    const early = reader(other.logs.follow('a', 0, signal))
    const ahead = reader(other.logs.follow('a', 150, signal))
    await fill(store, 'a', 1, 100)
    const writing = fill(store, 'a', 101, 200)
    const late = reader(other.logs.follow('a', 70, signal))
    const [all, most] = await Promise.all([early.take(200), late.take(130), writing])
    const expected = contents(count(200).map((seq) => batch(seq)))
    assert.deepEqual(contents(all), expected)
    assert.deepEqual(contents(most), expected.slice(70))
    assert.deepEqual(contents(await ahead.take(50)), expected.slice(150))
  },

  async 'following all logs keeps the order of each, and resumes from any cursor'({ store, other, signal }) {
    const logs = count(12).map((n) => `log${n}`)
    await Promise.all(logs.map((id) => fill(store, id, 1, 2)))
    const following = reader(other.logs.followAll(undefined, signal))
    await Promise.all(logs.map((id) => fill(store, id, 3, 4)))
    const all = await following.take(48)
    for (const id of logs) {
      assert.deepEqual(contents(all.filter((each) => each.id === id)), ['1-1', '2-2', '3-3', '4-4'])
    }
    const labels = (items: typeof all) => items.map(({ id, last }) => `${id} ${last}`).sort()
    for (const seen of [1, 20, 47]) {
      const rest = await reader(store.logs.followAll(all[seen - 1]?.cursor, signal)).take(48 - seen)
      assert.deepEqual(labels(rest), labels(all.slice(seen)))
    }
  },

  async 'a cursor taken now gives only what comes later, even after the newest log is removed'({
    store,
    other,
    signal,
  }) {
    await fill(store, 'kept', 1, 2)
    await fill(store, 'removed', 1, 3)
    const cursor = await other.logs.cursor()
    await store.logs.remove('removed')
    await store.compact()
    await fill(store, 'kept', 3, 3)
    assert.deepEqual(contents(await reader(other.logs.followAll(cursor, signal)).take()), ['3-3'])
  },

  async 'logs are listed newest first, from any cursor'({ store, other }) {
    const logs = count(150).map((n) => `log${(n * 37) % 151}`)
    for (const id of logs) await fill(store, id, 1, 1)
    await fill(store, logs[0] as string, 2, 50)
    const listed = await collect(other.logs.list())
    assert.deepEqual(ids(listed), logs.toReversed())
    await fill(store, 'later', 1, 1)
    for (const seen of [1, 64, 150]) {
      assert.deepEqual(ids(await collect(store.logs.list(listed[seen - 1]?.cursor))), ids(listed.slice(seen)))
    }
  },

  async 'ids are found by their first characters'({ store, other }) {
    for (const id of ['abc', 'abd', 'ab', 'a_c', 'Abc', 'xab']) await fill(store, id, 1, 2)
    assert.deepEqual((await other.logs.find('ab', 10)).sort(), ['ab', 'abc', 'abd'])
    assert.deepEqual(await other.logs.find('a_', 10), ['a_c'])
    assert.equal((await other.logs.find('ab', 2)).length, 2)
    assert.deepEqual(await other.logs.find('z', 10), [])
  },

  async 'a log that is made again refuses the writer of the one before, even at the same place'({
    store,
    other,
    signal,
  }) {
    const incarnation = 2 ** 32 - 1
    await fill(store, 'a', 1, 2)
    await other.logs.remove('a')
    for (const seq of count(2)) assert.ok(await other.logs.append('a', { ...batch(seq), incarnation }))
    assert.equal(await store.logs.append('a', batch(3)), false)
    assert.deepEqual([await store.logs.last('a', 1), await store.logs.last('a', incarnation)], [0, 2])
    const batches = [
      ...(await collectPages(store.logs.read('a', 1))),
      ...(await reader(store.logs.follow('a', 1, signal)).take()),
      ...(await reader(store.logs.followAll(undefined, signal)).take()),
    ]
    assert.deepEqual(
      batches.map((read) => read.incarnation),
      Array(3).fill(incarnation),
    )
  },

  async 'a removed log is absent, refuses its old writer, and can be made again'({ store, other, signal }) {
    await fill(store, 'kept', 1, 1)
    for (const length of [1, 3]) {
      await fill(store, 'a', 1, length)
      await other.logs.remove('a')
      assert.equal(await store.logs.append('a', batch(length + 1)), false)
      assert.equal(await store.logs.last('a'), 0)
      assert.deepEqual(await collectPages(store.logs.read('a', 0)), [])
      assert.deepEqual(ids(await collect(store.logs.list())), ['kept'])
      assert.deepEqual(await store.logs.find('a', 10), [])
    }
    await other.logs.remove('a')
    assert.ok(await store.logs.append('a', batch(1, 1, 'anew')))
    assert.deepEqual(
      new Set(contents(await reader(other.logs.followAll(undefined, signal)).take(2))),
      new Set(['1-1', 'anew']),
    )
  },
}
