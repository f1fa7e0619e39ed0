import fs from 'node:fs'
import { join } from 'node:path'
import * as assert from 'uvu/assert'
import {
  checkout,
  collectContent,
  contentUsage,
  hasSnapshot,
  holdSnapshot,
  listSnapshots,
  openFolder,
  readFile,
  removeSnapshot,
  snapshot,
  verifyContent,
} from '#internal'
import { collect, gate, rejects } from '../support/async.js'
import { scratch, writeTree } from '../support/files.js'
import { eachStore } from '../support/stores.js'
import { checkedOut, damagePacks, describe, elsewhere, noise, noRoots, settle, storedBytes } from './support.js'

const treeOf = (...seeds) => writeTree(Object.fromEntries(seeds.map((seed) => [`dir/${seed}`, noise(200_000, seed)])))
const assertWhole = async (store, ref, dir) =>
  assert.equal(describe(await checkedOut(elsewhere(store), ref)), describe(dir))

async function garbage(store, dir) {
  const ref = await snapshot(store, dir)
  await removeSnapshot(store, ref)
  return ref
}

async function filesRead(store, dir) {
  let read = 0
  await snapshot(store, dir, { onProgress: ({ totalFiles }) => (read = totalFiles) })
  return read
}

eachStore('gc', (test, { open }) => {
  test('fresh garbage goes at once, out of packs that are partly live too', async () => {
    const store = await open()
    const dead = await garbage(store, treeOf(1, 2, 3, 4))
    const [keptDir, rootDir] = [treeOf(1), treeOf(2)]
    const [kept, root] = [await snapshot(store, keptDir), await garbage(store, rootDir)]
    const before = await storedBytes(store)

    const dry = await collectContent(store, () => [root], { dryRun: true })
    assert.is(await storedBytes(store), before)
    const { freedBytes } = await collectContent(store, () => [root])
    assert.is(freedBytes, before - (await storedBytes(store)))
    for (const bytes of [freedBytes, dry.freedBytes]) assert.ok(bytes > 395_000 && bytes < 410_000, `${bytes}`)
    assert.not(await hasSnapshot(store, dead))
    await assertWhole(store, kept, keptDir)
    await assertWhole(store, root, rootDir)
    assert.equal(await collectContent(store, () => [root]), { freedBytes: 0, removedPacks: 0 })
  })

  test('all that an open folder was seeded with or captured stays, until it closes', async () => {
    const [store, other] = [await open(), await open()]
    const dir = scratch()
    const folder = openFolder(store, dir)
    const refs = [await garbage(store, writeTree({ file: 'seed' }))]
    await garbage(store, writeTree({ file: 'stored before' }))
    await folder.seed(refs[0])
    for (const file of ['new', 'stored before', 'newer']) refs.push((writeTree({ file }, dir), await folder.capture()))
    await collectContent(other, noRoots)
    assert.equal(await verifyContent(other, refs), [])
    await folder.close()
    await collectContent(other, noRoots)
    assert.is(await storedBytes(store), 0)
    await rejects(holdSnapshot(store, refs[0]), 'snapshot_not_found')
    assert.equal(await collect(store.records.list('holds/')), [])
  })

  test('a stat cache outlives its process, but not its content', async () => {
    const dir = treeOf(1, 2, 3)
    await settle()
    const store = await open()
    const ref = await snapshot(store, dir)
    assert.is(await filesRead(await open(), dir), 0)
    await removeSnapshot(store, ref)
    await collectContent(elsewhere(store, undefined, { folders: {} }), noRoots)
    assert.is(await filesRead(store, dir), 3)
    await assertWhole(store, ref, dir)
  })

  test('damage is named by path, spares the rest, and is repaired by capturing again', async () => {
    const store = await open()
    const dir = treeOf(1, 2, 3)
    await settle()
    const folder = openFolder(await open(), dir)
    const [ref, small] = [await folder.capture(), await snapshot(store, writeTree({ other: 'fine' }))]
    await damagePacks(store)

    const [problem, ...more] = await verifyContent(store, [ref, small])
    assert.equal([problem.kind, problem.ref, problem.paths, more], ['damaged', ref, ['dir/2'], []])
    const target = join(scratch(), 'copy')
    assert.match((await rejects(checkout(store, ref, target), 'damaged')).message, '"dir/2"')
    assert.not(fs.existsSync(target))
    assert.equal(await readFile(store, ref, 'dir/1'), noise(200_000, 1))

    assert.is(await folder.capture(), ref)
    assert.equal(await verifyContent(store, [ref]), [])
    await collectContent(store, noRoots)
    await assertWhole(store, ref, dir)
  })
})

eachStore(
  'gc beside others',
  (test, { open }) => {
    /**
     * Runs `first` again and again, each time with `second` run whole just before one more of its calls to the
     * store.
     */
    async function atEveryCall(prepare, first, second, check) {
      for (let nth = 1, reached = true; reached; nth++) {
        const store = await open()
        const state = await prepare(store)
        let calls = 0
        const results = {}
        const interrupt = async () => ++calls === nth && (results.second = await second(elsewhere(store), state))
        results.first = await first(elsewhere(store, interrupt), state)
        reached = calls >= nth
        if (reached) await check(store, state, results)
        for (const { ref } of await listSnapshots(store)) await removeSnapshot(store, ref)
        await collectContent(store, noRoots)
        assert.is(await storedBytes(store), 0)
      }
    }
    const matchingGarbage = async (store) => (await garbage(store, treeOf(1, 2)), treeOf(1, 3))
    const gc = (store) => collectContent(store, noRoots)
    const partlyLive = async (store) => {
      const dir = await matchingGarbage(store)
      return { dir, ref: await snapshot(store, dir) }
    }

    test('a capture that matches garbage is whole, wherever in it a gc runs', () =>
      atEveryCall(matchingGarbage, snapshot, gc, (store, dir, { first }) => assertWhole(store, first, dir)))

    test('a capture that matches garbage is whole, wherever in a gc it runs', () =>
      atEveryCall(matchingGarbage, gc, snapshot, (store, dir, { second }) => assertWhole(store, second, dir)))

    test('a hold taken during a gc is refused, or else protects', () =>
      atEveryCall(
        (store) => garbage(store, treeOf(1, 2)),
        gc,
        (store, ref) => holdSnapshot(store, ref).catch((error) => assert.is(error.kind, 'snapshot_not_found')),
        async (store, ref, { second: hold }) => {
          if (hold) assert.equal(await verifyContent(elsewhere(store), [ref]), [])
          await hold?.release()
        },
      ))

    test('two gcs at once lose nothing', () =>
      atEveryCall(partlyLive, gc, gc, (store, { ref, dir }) => assertWhole(store, ref, dir)))

    test('a reader follows content that gc moves, and reports no damage', () =>
      atEveryCall(
        partlyLive,
        async (store, { ref }) => [await checkedOut(store, ref), await verifyContent(store, [ref])],
        gc,
        (_, { dir }, { first: [copy, problems] }) => assert.equal([describe(copy), problems], [describe(dir), []]),
      ))

    /** The store as seen by a process that dies at its nth call. */
    function dying(store, nth) {
      const self = { ...store.processes.self, started: 'earlier' }
      let calls = 0
      return elsewhere(store, () => ++calls >= nth && Promise.reject(new Error('Killed.')), {
        processes: { ...store.processes, self },
      })
    }
    const outlives = (work) =>
      work.then(
        () => true,
        (error) => assert.is(error.message, 'Killed.'),
      )

    test('a gc or a capture that dies anywhere loses nothing, and the next gc frees all that it left', async () => {
      for (const work of [gc, (store) => openFolder(store, treeOf(4)).capture()]) {
        for (let nth = 1, finished; !finished; nth++) {
          const store = await open()
          const { dir, ref } = await partlyLive(store)
          finished = await outlives(work(dying(store, nth)))
          await assertWhole(store, ref, dir)
          await gc(store)
          await assertWhole(store, ref, dir)
          assert.ok((await storedBytes(store)) < 405_000)
        }
      }
    })

    test('a hold from another machine lasts a day, and its writer notices when it has gone', async () => {
      const store = await open()
      const self = { ...store.processes.self, space: 'another machine' }
      const dir = treeOf(1)
      await settle()
      const folder = openFolder(elsewhere(store, undefined, { processes: { ...store.processes, self } }), dir)
      const ref = await folder.capture()
      const { now } = Date
      const gcAfter = (hours) => (
        (Date.now = () => now() + hours * 3_600_000), gc(store).finally(() => (Date.now = now))
      )
      await gcAfter(23)
      assert.ok(await hasSnapshot(store, ref))
      await gcAfter(25)
      assert.not(await hasSnapshot(store, ref))
      assert.is(await folder.capture(), ref)
      await gc(store)
      await assertWhole(store, ref, dir)
    })

    test('gc frees nothing while it cannot tell what a root needs', async () => {
      const store = await open()
      await garbage(store, treeOf(1))
      const before = await storedBytes(store)
      await rejects(
        collectContent(store, () => ['0'.repeat(64)]),
        'damaged',
      )
      assert.is(await storedBytes(store), before)
    })

    test('damage that a reader met is repaired by the next snapshot', async () => {
      const store = await open()
      const dir = treeOf(1, 2, 3)
      const ref = await snapshot(store, dir)
      await damagePacks(store)
      await rejects(readFile(elsewhere(store), ref, 'dir/2'), 'damaged')
      await gc(store)
      await snapshot(store, dir)
      await assertWhole(store, ref, dir)
    })

    for (const { finder, size, find } of [
      { finder: 'verify', size: 5_000_000, find: (store, ref) => verifyContent(store, [ref]) },
      { finder: 'a reader', size: 200_000, find: (store, ref) => rejects(readFile(store, ref, 'a'), 'damaged') },
    ]) {
      test(`one capture repairs what lay below a lost page that ${finder} found`, async () => {
        const store = await open()
        const dir = writeTree({ a: noise(size, 1), b: noise(size, 2) })
        const ref = await snapshot(store, dir)
        for (const { name } of await collect(store.blobs.list('packs/'))) await store.blobs.remove(name)
        await find(elsewhere(store), ref)
        await snapshot(elsewhere(store), dir)
        await assertWhole(store, ref, dir)
      })
    }

    test('a small pack whose record is damaged is repaired by a folder that was open all along', async () => {
      const store = await open()
      const dir = writeTree({ file: 'small' })
      await settle()
      const folder = openFolder(store, dir)
      const ref = await folder.capture()
      const [{ name, value }] = await collect(store.records.list('packs/'))
      await store.records.put(name, Buffer.from(value).fill(0, 50, 60))
      assert.is((await verifyContent(elsewhere(store), [ref])).length, 1)
      await folder.capture()
      await assertWhole(store, ref, dir)
    })

    test('usage tells what each owner alone needs', async () => {
      const store = await open()
      await garbage(store, treeOf(9))
      const owners = []
      for (const [name, dir] of Object.entries({ a: treeOf(1, 2, 3), b: treeOf(1), c: treeOf(1) })) {
        owners.push({ name, refs: [await snapshot(store, dir)] })
      }
      const { totalBytes, ownBytes, sharedBytes, unusedBytes } = await contentUsage(store, owners)
      assert.is(totalBytes, await storedBytes(store))
      assert.equal(
        [...ownBytes.values(), sharedBytes, unusedBytes].map((bytes) => Math.round(bytes / 200_000)),
        [2, 0, 0, 1, 1],
      )
    })
  },
  ['memory'],
)

eachStore(
  'the index',
  (test, { open }) => {
    test('a new process lists only the packs that its local copy lacks, and gc merges small ones', async () => {
      const store = await open()
      const dir = scratch()
      const folder = openFolder(store, dir)
      const refs = []
      for (let i = 0; i < 300; i++) refs.push((writeTree({ file: `${i}` }, dir), await folder.capture()))
      await folder.close()
      await readFile(await open(), refs[0], 'file')

      const reader = elsewhere(store)
      let listed = 0
      reader.records.list = async function* (...args) {
        for await (const record of store.records.list(...args)) yield (listed++, record)
      }
      assert.is(String(await readFile(reader, refs[150], 'file')), '150')
      assert.ok(listed < 100, `${listed} listed`)

      const copy = join(store.folders.cache, 'workspace/index')
      fs.writeFileSync(copy, fs.readFileSync(copy).fill(7, 20_000))
      assert.equal(await verifyContent(await open(), refs), [])

      await collectContent(store, () => refs)
      assert.is((await collect(store.records.list('packs/'))).length, 1)
      assert.equal(await verifyContent(reader, refs), [])
    })

    test('a walk through many small checkpoints asks for several of their packs at once', async () => {
      const [store, refs] = [await open(), []]
      for (let n = 0; n < 20; n++) refs.push(await snapshot(store, writeTree({ n: `${n}` })))
      const [crowded, asked] = [gate(), new Set()]
      const reader = elsewhere(store, (_, name) => {
        if (!name.startsWith('packs/')) return undefined
        if (asked.add(name).size === 8) crowded.open()
        return crowded
      })
      assert.equal(await verifyContent(reader, refs), [])
    })
  },
  ['sqlite'],
)
