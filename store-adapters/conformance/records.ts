import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { collect } from '../../async/iterables.js'
import { MAX_ENTRY_BYTES, type StoredRecord } from '../port.js'
import { AWKWARD_NAMES, bytes, type Checks, count, reader, text } from './support.js'

const names = (records: StoredRecord[]) => records.map(({ name }) => name)

export const recordChecks: Checks = {
  async 'a record is written only if its revision is the expected one'({ store, other }) {
    assert.equal(await store.records.get('a'), undefined)
    assert.equal(await store.records.put('a', bytes('no'), 7), undefined)
    const first = await store.records.put('a', bytes('one'), 0)
    assert.ok(first)
    assert.equal(await other.records.put('a', bytes('no'), 0), undefined)
    assert.equal(await other.records.put('a', bytes('no'), first + 1), undefined)
    const second = await other.records.put('a', bytes('two'), first)
    assert.equal(await store.records.put('a', bytes('no'), first), undefined)
    const found = await store.records.get('a')
    assert.deepEqual([found?.name, text(found?.value), found?.revision], ['a', 'two', second])
    assert.ok(await store.records.put('a', bytes('three')))
    assert.equal(text((await other.records.get('a'))?.value), 'three')
  },

  async 'a record is removed only if its revision is the expected one'({ store, other }) {
    const old = await store.records.put('a', bytes('one'))
    const current = await store.records.put('a', bytes('two'))
    for (const wrong of [0, old, Number(current) + 1]) assert.equal(await other.records.remove('a', wrong), false)
    assert.equal(await other.records.remove('a', current), true)
    assert.equal(await store.records.get('a'), undefined)
    assert.equal(await store.records.remove('a', current), false)
    assert.equal(await store.records.put('a', bytes('no'), current), undefined)
    assert.equal(await store.records.remove('a', 0), true)
    assert.equal(await store.records.remove('a'), true)
    assert.ok(await store.records.put('a', bytes('anew'), 0))
    assert.equal(await other.records.remove('a'), true)
    assert.equal(await store.records.get('a'), undefined)
  },

  async 'of puts and removes that race for one revision, exactly one wins'({ store, other }) {
    for (const round of count(6)) {
      const name = `round${round}`
      const handle = (n: number) => (n % 2 ? store : other).records
      const created = await Promise.all(count(6).map((n) => handle(n).put(name, bytes('new'), 0)))
      const [revision, ...alsoCreated] = created.filter(Boolean)
      assert.ok(revision && alsoCreated.length === 0)
      const removes = (n: number) => (n + round) % 3 === 0
      const race = (n: number) =>
        removes(n) ? handle(n).remove(name, revision) : handle(n).put(name, bytes(`${n}`), revision)
      const won = await Promise.all(count(6).map(async (n) => ((await race(n)) ? [n] : [])))
      const [winner, ...alsoWon] = won.flat()
      assert.ok(winner && alsoWon.length === 0)
      assert.equal(text((await store.records.get(name))?.value), removes(winner) ? undefined : `${winner}`)
    }
  },

  async 'revisions rise across all records, and are never used again'({ store, other }) {
    let highest = 0
    for (const n of count(6)) {
      const revision = await (n % 2 ? store : other).records.put(`r${n % 3}`, bytes(''))
      assert.ok(revision && revision > highest)
      highest = revision
      await store.records.remove(`r${n % 3}`)
      await store.compact()
    }
  },

  async 'empty records and the largest ones come back byte for byte'({ store, other }) {
    for (const value of [Buffer.alloc(0), randomBytes(MAX_ENTRY_BYTES)]) {
      await store.records.put('r/a', value)
      const found = [await other.records.get('r/a'), ...(await collect(other.records.list('r/')))]
      assert.deepEqual(
        found.map((record) => record && value.equals(record.value)),
        [true, true],
      )
    }
  },

  async 'records with alike names are kept apart'({ store, other }) {
    for (const name of AWKWARD_NAMES) assert.ok(await store.records.put(name, bytes(name), 0))
    for (const name of AWKWARD_NAMES) assert.equal(text((await other.records.get(name))?.value), name)
    assert.deepEqual(names(await collect(other.records.list('n/'))), AWKWARD_NAMES)
    assert.deepEqual(names(await collect(other.records.list('n/a/'))), ['n/a/b'])
  },

  async 'records are listed by prefix and rising revision, from any revision'({ store, other }) {
    const all = count(300).map((n) => `in/${(n * 37) % 301}`)
    const revisions = []
    for (const name of all) revisions.push(await store.records.put(name, bytes(name)))
    for (const name of ['in', 'inbox/a', 'out/in/a']) await store.records.put(name, bytes(name))
    const [rewritten, removed, ...rest] = all as [string, string, ...string[]]
    await store.records.put(rewritten, bytes('again'))
    await store.records.remove(removed)
    assert.deepEqual(names(await collect(other.records.list('in/'))), [...rest, rewritten])
    assert.deepEqual(names(await collect(other.records.list('in/', revisions[289]))), [...all.slice(290), rewritten])
    assert.deepEqual(await collect(other.records.list('none/')), [])
  },

  async 'a watcher gets stored and then live records under its prefix, and no removals'({ store, other, signal }) {
    await store.records.put('in/gone', bytes(''))
    await store.records.put('in/stored', bytes(''))
    await store.records.remove('in/gone')
    const watcher = reader(other.records.watch('in/', signal))
    assert.deepEqual(names(await watcher.take()), ['in/stored'])
    await store.records.remove('in/stored')
    await store.records.put('out/a', bytes(''))
    await store.records.put('in/deep/live', bytes(''))
    assert.deepEqual(names(await watcher.take()), ['in/deep/live'])

    for (const n of count(20)) await store.records.put('in/busy', bytes(`${n}`))
    for (let seen = 0; seen < 20; ) {
      const [record] = await watcher.take()
      assert.ok(Number(text(record?.value)) > seen)
      seen = Number(text(record?.value))
    }
  },
}
