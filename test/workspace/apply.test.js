import fs from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { applyChanges, collectContent, diff, listSnapshots, snapshot } from '#internal'
import { rejects } from '../support/async.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { anyTree, checkedOut, describe, memoryStore, noRoots, plant, storedBytes, withFs } from './support.js'

async function between(before, after) {
  const store = await memoryStore()
  const refs = [await snapshot(store, writeTree(before)), await snapshot(store, writeTree(after))]
  return { store, apply: (dir, options) => applyChanges(store, ...refs, dir, options) }
}

test("changes arrive around a person's own edits, and can be undone after a gc", async () => {
  const base = { edited: '1', removed: '1', theirs: '1', 'old/file': '1', 'lost/file': '1', '.git/HEAD': '1' }
  const { store, apply } = await between(base, {
    edited: '2',
    theirs: '1',
    'new/file': '2',
    'lost/file': '1',
    'lost/new': '2',
    '.git/HEAD': '2',
  })
  const dir = writeTree({ ...base, theirs: 'mine', 'old/mine': 'mine' })
  fs.rmSync(join(dir, 'lost'), { recursive: true })
  fs.chmodSync(join(dir, 'edited'), 0o700)
  const original = describe(dir)

  const stored = await storedBytes(store)
  const dry = await apply(dir, { dryRun: true })
  assert.equal([describe(dir), await storedBytes(store)], [original, stored])
  const { changes, undo } = await apply(dir)
  assert.equal(changes, dry.changes)
  assert.equal(readTree(dir), {
    '.git/HEAD': '1',
    edited: '2',
    'lost/new': '2',
    'new/file': '2',
    'old/mine': 'mine',
    theirs: 'mine',
  })
  assert.is(fs.statSync(join(dir, 'edited')).mode & 0o777, 0o700)
  assert.equal((await apply(dir)).changes, [])

  await collectContent(store, noRoots)
  await applyChanges(store, ...undo, dir)
  assert.equal(describe(dir), original)
})

test('every conflict is named, and nothing is written', async () => {
  const base = { clean: '1', both: '1', removed: '1', deleted: '1', 'folder/a': '1', 'linked/a': '1' }
  const { apply } = await between(base, {
    clean: '2',
    both: '2',
    deleted: '2',
    added: '2',
    folder: '2',
    'linked/a': '1',
    'linked/b': '2',
  })
  const dir = writeTree({
    clean: '1',
    both: 'mine',
    removed: 'mine',
    added: 'mine',
    'folder/a': '1',
    'folder/mine': 'mine',
  })
  const outside = scratch()
  fs.symlinkSync(outside, join(dir, 'linked'))
  const original = describe(dir)
  const { paths } = await rejects(apply(dir), 'conflict')
  assert.equal(paths, ['added', 'both', 'deleted', 'folder/mine', 'linked', 'removed'])
  assert.equal([describe(dir), describe(outside)], [original, {}])
})

test('ignored paths neither come home nor conflict, unless asked for', async () => {
  const { store, apply } = await between(
    { '.gitignore': 'dist', 'dist/app': '1' },
    { '.gitignore': 'dist\n*.pyc', 'dist/app': '2', 'cache/a.pyc': '2' },
  )
  const mine = writeTree({ '.gitignore': 'dist', 'dist/app': 'mine' })
  assert.equal((await apply(mine)).ignored, ['cache/a.pyc', 'dist'])
  assert.equal(Object.keys(describe(mine)).sort(), ['.gitignore', 'dist', 'dist/app'])
  await rejects(apply(mine, { includeIgnored: true }), 'conflict')

  const clean = writeTree({ '.gitignore': 'dist', 'dist/app': '1' })
  const original = describe(clean)
  const { changes, undo } = await apply(clean, { includeIgnored: true })
  assert.is(changes.length, 3)
  await applyChanges(store, ...undo, clean)
  assert.equal(describe(clean), original)
})

test('changes between random trees arrive whole, and their undo takes them back', async () => {
  const store = await memoryStore()
  const thereAndBack = fc.asyncProperty(anyTree, anyTree, async (from, to) => {
    const [dir, target] = [plant(from), plant(to)]
    const original = describe(dir)
    const refs = [await snapshot(store, dir), await snapshot(store, target)]
    const { changes, undo } = await applyChanges(store, ...refs, dir)
    assert.equal(describe(dir), describe(target))
    assert.equal(changes, await diff(store, ...refs))
    await applyChanges(store, ...undo, dir)
    assert.equal(describe(dir), original)
  })
  await fc.assert(thereAndBack, { seed: 3, numRuns: 60 })
})

for (const rules of ['.belayignore', '.gitignore', '.git/info/exclude']) {
  test(`what ${rules} may only have kept out of the later snapshot is not removed`, async () => {
    const store = await memoryStore()
    const mine = { '.env': '1', 'data/db': '1' }
    const files = { ...mine, gone: '1', 'old/.env': '1' }
    const base = await snapshot(store, writeTree(files))
    const ref = await snapshot(store, writeTree({ ...mine, [rules]: '.env\ndata/' }), { gitignore: true })
    const removals = (changes) => changes.filter(({ change }) => change === 'removed').map(({ path }) => path)
    assert.equal(removals(await diff(store, base, ref, { hideIgnored: true })), ['gone', 'old/.env'])
    for (const includeIgnored of [false, true]) {
      const dir = writeTree(files)
      const { changes, ignored } = await applyChanges(store, base, ref, dir, { includeIgnored })
      const { [rules]: _, ...left } = readTree(dir)
      assert.equal([left, removals(changes), ignored], [mine, ['gone', 'old/.env'], ['.env', 'data']])
    }
  })
}

test('a removal inside an ignored folder that was captured comes home when asked for', async () => {
  const kept = { '.gitignore': 'dist', 'dist/app': '1' }
  const { apply } = await between({ ...kept, 'dist/old': '1' }, kept)
  const dir = writeTree({ ...kept, 'dist/old': '1' })
  await apply(dir, { includeIgnored: true })
  assert.equal(readTree(dir), kept)
})

test('an apply that was killed while a path changed its type can be repeated, or reversed', async () => {
  const trees = [
    { 'lib/a': '1', file: '1', gone: '1' },
    { lib: '2', 'file/b': '2' },
  ]
  for (const [from, to] of [trees, trees.toReversed()]) {
    const dir = scratch()
    await (await between(from, to)).apply(dir)
    assert.equal(readTree(dir), to)
  }
})

test('an apply that fails midway takes back what it wrote, or says where the old files are', async () => {
  const base = { edited: '1', gone: '1', 'lib/a': '1', file: '1', z: '1' }
  const { store, apply } = await between(base, { edited: '2', lib: '2', 'file/b': '2', 'new/c': '2', z: '2' })
  const refusing = (isRefused) => ({
    renameSync: (real, from, to) => (isRefused(to) ? real(join(from, 'absent'), to) : real(from, to)),
  })
  for (const name of ['edited', 'lib', 'z']) {
    const dir = writeTree(base)
    const original = describe(dir)
    await withFs(
      refusing((path) => path === join(dir, name)),
      () => rejects(apply(dir), 'write_failed'),
    )
    assert.equal(describe(dir), original)
  }
  const { message } = await withFs(
    refusing((path) => !path.endsWith('new/c')),
    () => rejects(apply(writeTree(base)), 'write_failed'),
  )
  assert.equal(readTree(await checkedOut(store, /snapshot (\w+)/.exec(message)[1])), base)
})

test("a person's snapshot that equals one end of an undo is not listed as an undo's", async () => {
  const { store, apply } = await between({ a: '1' }, { a: '2' })
  await apply(writeTree({ a: '1' }))
  assert.equal(
    (await listSnapshots(store)).map(({ undo }) => undo),
    [undefined, undefined],
  )
})

test.run()
