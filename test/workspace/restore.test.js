import { execFileSync, spawnSync } from 'node:child_process'
import fs from 'node:fs'
import { join, relative } from 'node:path'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'

import { identityOf, openFolder, openStore, planBetween, readFile, snapshot, undoSeeding, unseed } from '#internal'
import { rejects } from '../support/async.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import {
  anyTree,
  asOrdinaryUser,
  checkedOut,
  damagePacks,
  describe,
  elsewhere,
  memoryStore,
  noise,
  plant,
  withFs,
} from './support.js'

async function restore(folder, ref) {
  await folder.capture()
  return (await folder.planRestore(ref)).apply()
}

/** Whether the job was killed before it could finish. */
function runUntil(nth, ...args) {
  const { signal, status, stderr } = spawnSync(process.execPath, [join(import.meta.dirname, 'killed.js'), ...args, nth])
  assert.ok(signal === 'SIGKILL' || status === 0, String(stderr))
  return !!signal
}

test('a file that changes at the last moment is not replaced', async () => {
  const store = await memoryStore()
  const ref = await snapshot(store, writeTree({ file: 'old' }))
  const dir = writeTree({ file: 'new' })
  const writeSync = (write, ...args) => (execFileSync('sh', ['-c', 'echo late > file'], { cwd: dir }), write(...args))
  await withFs({ writeSync }, () => rejects(restore(openFolder(store, dir), ref), 'conflict'))
  assert.equal(readTree(dir), { file: 'late\n' })
})

test('read-only folders are changed, left read-only, and cleared', () =>
  asOrdinaryUser(async (home) => {
    const store = await memoryStore()
    const locked = (entries) => ({ mode: 0o555, entries })
    const file = (seed) => ({ size: 5, seed, mode: 0o444 })
    const tree = (name, entries) => plant(entries, fs.mkdtempSync(join(home, name)))
    const a = tree('a', [
      [
        'top',
        locked([
          ['edited', file(1)],
          ['old', locked([['f', file(1)]])],
        ]),
      ],
    ])
    const b = tree('b', [
      [
        'top',
        locked([
          ['edited', file(2)],
          ['new', locked([['f', file(2)]])],
        ]),
      ],
    ])
    const dir = join(home, 'work')
    const folder = openFolder(store, dir)
    await folder.seed(await snapshot(store, a))
    assert.equal(describe(dir), describe(a))
    await restore(folder, await snapshot(store, b))
    assert.equal(describe(dir), describe(b))
    await folder.remove()
    assert.not(fs.existsSync(dir))
  }))

test('a restore between random trees arrives at the target, as planned, and can go back', async () => {
  const store = await memoryStore()
  const thereAndBack = fc.asyncProperty(anyTree, anyTree, async (from, to) => {
    const [dir, target] = [plant(from), plant(to)]
    const original = describe(dir)
    const folder = openFolder(store, dir)
    const [start, ref] = [await folder.capture(), await snapshot(store, target)]
    const plan = await folder.planRestore(ref)
    assert.equal(plan.changes, await planBetween(store, start, ref))
    assert.is(await plan.apply(), ref)
    assert.equal(describe(dir), describe(target))
    assert.is(await (await folder.planRestore(start)).apply(), start)
    assert.equal(describe(dir), original)
    assert.is(await folder.capture(), start)
    await folder.close()
  })
  await fc.assert(thereAndBack, { seed: 2, numRuns: 80 })
})

test('what either tree excludes is left alone', async () => {
  const store = await memoryStore()
  const ignoring = await snapshot(store, writeTree({ '.belayignore': 'data/', code: '1' }))
  const including = await snapshot(store, writeTree({ 'data/db': 'stale', code: '2' }))
  const dir = writeTree({ 'data/db': 'precious', code: '3' })
  const folder = openFolder(store, dir)

  assert.is(await restore(folder, ignoring), ignoring)
  assert.equal(readTree(dir), { '.belayignore': 'data/', code: '1', 'data/db': 'precious' })
  const held = await restore(folder, including)
  assert.equal(readTree(dir), { code: '2', 'data/db': 'precious' })
  assert.is(String(await readFile(store, held, 'data/db')), 'precious')
})

test('a folder that holds something unsaved stays, even where the target has a file', async () => {
  const store = await memoryStore()
  const ref = await snapshot(store, writeTree({ '.belayignore': '*.db', taken: 'file', 'pipe/below': '' }))
  const dir = writeTree({
    '.belayignore': '*.db',
    'taken/a.db': '1',
    'taken/b': '2',
    'gone/deep/c.db': '3',
    'gone/d': '4',
  })
  execFileSync('mkfifo', [join(dir, 'pipe')])
  assert.is(await restore(openFolder(store, dir), ref), await snapshot(store, dir))
  assert.equal(readTree(dir), { '.belayignore': '*.db', 'gone/deep/c.db': '3', 'taken/a.db': '1' })
  assert.is(describe(dir).pipe, 'special')
})

test('a restore brings back what was removed and then excluded, and lists only what it writes', async () => {
  const store = await memoryStore()
  const ref = await snapshot(store, writeTree({ 'dist/app': '1', blocked: '1' }))
  const dir = writeTree({ '.belayignore': 'dist\n*.o', 'blocked/deep/a.o': '2' })
  const folder = openFolder(store, dir)
  await folder.capture()
  const { changes, apply } = await folder.planRestore(ref)
  assert.is(await apply(), await snapshot(store, dir))
  assert.equal(readTree(dir), { 'blocked/deep/a.o': '2', 'dist/app': '1' })
  assert.equal(
    changes.map(({ path }) => path),
    ['.belayignore', 'dist/app'],
  )
})

test('an excluded folder stays where the target has a file of its name', async () => {
  const store = await memoryStore()
  const ref = await snapshot(store, writeTree({ '.belayignore': 'data/\nbuild/', data: 'file', build: 'file' }))
  const dir = writeTree({ '.belayignore': 'data/\nbuild/', 'data/db': 'precious' })
  await restore(openFolder(store, dir), ref)
  assert.equal(readTree(dir), { '.belayignore': 'data/\nbuild/', build: 'file', 'data/db': 'precious' })
})

test('a plan that failed halfway can be applied again', async () => {
  const store = await memoryStore()
  const target = writeTree({ 'new/a': '1', edited: '2', retyped: 'a file' })
  const ref = await snapshot(store, target)
  const dir = writeTree({ 'old/a': '3', edited: '4', 'retyped/inner': 'a folder' })
  const folder = openFolder(store, dir)
  await folder.capture()
  const plan = await folder.planRestore(ref)
  const writeSync = () => {
    throw Object.assign(new Error('ENOSPC: no space left on device'), { code: 'ENOSPC' })
  }
  await withFs({ writeSync }, () => rejects(plan.apply(), 'write_failed'))
  assert.equal(readTree(dir), { edited: '4' })
  assert.is(await plan.apply(), ref)
  assert.equal(describe(dir), describe(target))
})

test("what is captured or restored in a person's folder is synced first, and nothing else is", async () => {
  const store = await memoryStore()
  const dir = writeTree({ 'a/edited': '1', same: '1' })
  const folder = openFolder(store, dir, { personal: true })
  const first = await folder.capture()
  const synced = []
  const { open } = fs.promises
  fs.promises.open = async (path, flags) => {
    const handle = await open(path, flags)
    return { close: () => handle.close(), sync: () => handle.sync().then(() => synced.push(relative(dir, path))) }
  }
  await withFs({}, async () => {
    writeTree({ 'a/edited': '2' }, dir)
    await folder.capture()
    assert.equal(synced.splice(0).sort(), ['', 'a', 'a/edited'])
    await (await folder.planRestore(first)).apply()
    assert.match(synced.slice(0, 2).join(), /^a\/\.belay-draft-\w+,a$/)
  }).finally(() => withFs({}, () => (fs.promises.open = open)))
})

test("every .git in a person's folder is left alone, and restored in any other", async () => {
  const store = await memoryStore()
  const old = { '.git/HEAD': 'old', code: 'old' }
  const ref = await snapshot(store, writeTree(old))
  const now = { '.git/HEAD': 'new', '.git/index': 'new', 'vendor/.git/HEAD': 'new', 'vendor/code': 'new', code: 'new' }
  const [personal, own] = [writeTree(now), writeTree(now)]
  await restore(openFolder(store, personal, { personal: true }), ref)
  await restore(openFolder(store, own), ref)
  assert.equal(readTree(personal), { '.git/HEAD': 'new', '.git/index': 'new', code: 'old', 'vendor/.git/HEAD': 'new' })
  assert.equal(readTree(own), old)
})

test('a restore writes only what differs, and never through a link of either kind', async () => {
  const store = await memoryStore()
  const wanted = { 'folder/file': 'in', soft: 'in', hard: 'in', twin: 'in', same: 'same' }
  const ref = await snapshot(store, writeTree(wanted))
  const outside = writeTree({ file: 'out' })
  const dir = writeTree({ same: 'same' })
  fs.symlinkSync(outside, join(dir, 'folder'))
  fs.symlinkSync(join(outside, 'file'), join(dir, 'soft'))
  for (const name of ['hard', 'twin', 'extra']) fs.linkSync(join(outside, 'file'), join(dir, name))
  const { ino } = fs.statSync(join(dir, 'same'))
  await restore(openFolder(store, dir), ref)
  assert.equal([readTree(dir), readTree(outside)], [wanted, { file: 'out' }])
  assert.is(fs.statSync(join(dir, 'same')).ino, ino)
})

test('what changed after it was saved stops a restore before any write', async () => {
  const store = await memoryStore()
  const ref = await snapshot(store, writeTree({ a: 'old' }))
  const dir = writeTree({ a: 'new', extra: 'one' })
  const folder = openFolder(store, dir)
  await folder.capture()
  const plan = await folder.planRestore(ref)
  writeTree({ extra: 'two' }, dir)
  assert.match((await rejects(plan.apply(), 'conflict')).message, '"extra"')
  assert.equal(readTree(dir), { a: 'new', extra: 'two' })
})

test('damaged content stops a restore before any write', async () => {
  const store = await memoryStore()
  const ref = await snapshot(store, writeTree({ large: noise(200_000) }))
  await damagePacks(store)
  const dir = writeTree({ mine: 'mine' })
  assert.match((await rejects(restore(openFolder(elsewhere(store), dir), ref), 'damaged')).message, '"large"')
  assert.equal(readTree(dir), { mine: 'mine' })
})

test('a restore that is killed can be done again, and leaves no drafts', async () => {
  const location = scratch()
  const store = await openStore(location)
  const target = writeTree({ edited: 'new', 'was-file/a': 'a', 'was-folder': 'b', large: noise(300_000) })
  const ref = await snapshot(store, target)
  let kills = 0
  for (let killed = true; killed; kills++) {
    const dir = writeTree({ '.belayignore': 'data', data: 'mine', edited: 'old', 'was-file': '', 'was-folder/c': 'c' })
    killed = runUntil(1 + 2 * kills, 'restore', location, dir, ref)
    const folder = openFolder(store, dir)
    const found = await folder.capture()
    await (await folder.planRestore(ref)).apply()
    const { data, ...rest } = describe(dir)
    assert.equal(rest, describe(target))
    // Once the rule has gone, the file that it covered is saved like any other.
    if (!data) assert.is(String(await readFile(store, found, 'data')), 'mine')
  }
  assert.ok(kills > 4)
  await store.close()
})

test('unseed removes what a killed seed wrote, and nothing that a person did', async () => {
  const location = scratch()
  const store = await openStore(location)
  const ref = await snapshot(store, writeTree({ 'a/b/one': '1', 'a/two': '2', large: noise(300_000) }))
  for (const nth of [1, 3, 4]) {
    const dir = scratch()
    assert.ok(runUntil(nth, 'seed', location, dir, ref))
    await unseed(store, dir, ref)
    assert.equal(fs.readdirSync(dir), [])
  }
  const dir = writeTree({ 'a/two': 'edited', 'a/mine': 'added' }, await checkedOut(store, ref))
  await unseed(store, dir, ref)
  assert.equal(Object.keys(describe(dir)).sort(), ['a', 'a/mine', 'a/two'])
  await store.close()
})

test("an abandoned seed of a person's folder is taken back only while nobody else has written there", async () => {
  const store = await memoryStore()
  const files = { 'a/one': '1', two: '2' }
  const seed = await snapshot(store, writeTree(files))
  /** Seeds a folder, and returns its seeding as it was at the end, and a copy of it as it was before it had a period. */
  async function fill() {
    const [root, early] = [scratch(), scratch()]
    const seeding = { root, isOwn: false, identity: identityOf(root), seed }
    const staged = { ...seeding, root: early, identity: identityOf(early) }
    const onStaged = async (written) => {
      fs.cpSync(root, early, { recursive: true })
      seeding.written = written
    }
    await openFolder(store, root, { personal: true }).seed(seed, { onStaged })
    assert.equal(readTree(root), files)
    return [seeding, staged]
  }
  for (const seeding of await fill()) {
    await undoSeeding(store, seeding)
    assert.equal(fs.readdirSync(seeding.root), [])
  }
  for (const mtime of [new Date(0), new Date('2100')]) {
    for (const seeding of await fill()) {
      fs.utimesSync(join(writeTree(files, seeding.root), 'a/one'), mtime, mtime)
      await undoSeeding(store, seeding)
      assert.equal(readTree(seeding.root), files)
    }
  }
})

test('a folder is removed with what is excluded from it', async () => {
  const dir = writeTree({ '.belayignore': 'node_modules', 'node_modules/a': '1', saved: '2' })
  const folder = openFolder(await memoryStore(), dir)
  await folder.capture()
  await folder.remove()
  assert.not(fs.existsSync(dir))
})

test.run()
