import * as fs from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import {
  checkout,
  decodeRun,
  encodeRun,
  everyEntry,
  filesMarked,
  guessTimes,
  loadCaptured,
  mayBeHalfWritten,
  openFolder,
  pathFinder,
  presentTimes,
  recordedTimes,
  TORN,
} from '#internal'
import { scratch, writeTree } from '../support/files.js'
import { memoryStore, storedBytes } from '../workspace/support.js'
import { timesIn } from './c-project.js'

const SECOND = 1_000_000
const NOW = 100 * SECOND

/** A tree from `{ name: [content, time] }`. The content of a folder is more of the same. */
function treeOf(entries, name = '', time = 0) {
  const children = Object.entries(entries)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([name, [content, time, mode = 0o644]]) =>
      typeof content === 'string'
        ? { name, type: 'file', mode, size: content.length, id: content, time }
        : treeOf(content, name, time),
    )
  return { name, type: 'folder', mode: 0o755, size: 0, id: children.map(({ id }) => id).join(), time, children }
}

const restoreOf = ({ found, target, edited = [], sparesGit = false }) => ({
  found: treeOf(found),
  target: treeOf(target),
  edits: edited.map((path) => ({ path })),
  sparesGit,
})

for (const [behaviour, [restore, expected]] of Object.entries({
  'sets nothing where nothing differs': [{ found: { a: ['x', 1] }, target: { a: ['x', 1] } }, {}],
  'takes back a touch': [{ found: { a: ['x', 2] }, target: { a: ['x', 1] } }, { a: 1 }],
  'sets a file that it writes, and its folder': [
    {
      found: { d: [{ a: ['y', 1], b: ['b', 1] }, 5] },
      target: { d: [{ a: ['x', 1], b: ['b', 1] }, 5] },
      edited: ['d/a'],
    },
    { d: 5, 'd/a': 1 },
  ],
  'sets a folder that it removes from': [
    { found: { d: [{ a: ['x', 1] }, 5] }, target: { d: [{}, 5] }, edited: ['d/a'] },
    { d: 5 },
  ],
  'passes over a file that it leaves as found': [{ found: { a: ['y', 2] }, target: { a: ['x', 1] } }, {}],
  "passes over a person's .git": [{ found: { '.git': [{}, 2] }, target: { '.git': [{}, 1] }, sparesGit: true }, {}],
})) {
  test(`a restore to the recorded times ${behaviour}`, () =>
    assert.equal(Object.fromEntries(recordedTimes(restoreOf(restore))), expected))
}

/** The paths, in groups of equal time, oldest first. */
const orderOf = (times) =>
  [...new Set(times.values())]
    .sort((a, b) => a - b)
    .map((time) => [...times.keys()].filter((path) => times.get(path) === time))

const BUILT = { header: ['h', 1], source: ['s', 2], object: ['o', 3], twin: ['t', 3], app: ['a', 4] }
for (const [behaviour, [found, edited, expected]] of Object.entries({
  'moves nothing where nothing differs': [BUILT, [], []],
  'moves nothing for a removal': [{ ...BUILT, extra: ['e', 9] }, ['extra'], []],
  'moves a source, and all that was newer, in their order': [
    { ...BUILT, source: ['edited', 9] },
    ['source'],
    [['source'], ['object', 'twin'], ['app']],
  ],
  'leaves what was older than all that it writes': [{ ...BUILT, app: ['other', 9] }, ['app'], [['app']]],
  'keeps equal times equal': [{ ...BUILT, twin: ['t', 9] }, [], [['object', 'twin'], ['app']]],
})) {
  test(`a restore beside excluded outputs ${behaviour}`, () => {
    const times = presentTimes(restoreOf({ found, target: BUILT, edited }), NOW)
    assert.equal(orderOf(times), expected)
    assert.ok([...times.values()].every((time) => time > NOW))
  })
}

test('a file that goes back to the same size within a second is given the next second', () => {
  const restore = restoreOf({ found: { a: ['new', NOW + 1] }, target: { a: ['old', 1] }, edited: ['a'] })
  assert.is(Math.floor(presentTimes(restore, NOW + 2).get('a') / SECOND), 101)
})

test('without times, what looks built is older than the rest', () => {
  const file = ['', 0]
  const tree = treeOf({ 'main.c': file, 'main.o': file, app: ['', 0, 0o755], dist: [{ 'a.js': file }], distant: file })
  guessTimes(tree, NOW)
  const older = [...everyEntry(tree)].filter(({ entry }) => entry.time < NOW)
  assert.equal(older.map(({ path }) => path).sort(), ['app', 'dist/a.js', 'main.o'])
})

for (const [file, text, isNamed] of [
  ['a', '#!/src/app/bin/python', true],
  ['a', 'in /src/app', true],
  ['a', 'in /src/app.', true],
  ['a', '/src/app2 and /src/app/', true],
  ['a', '/src/app2 /src/app.old /src/app-b', false],
  ['.git/config', '/src/app', false],
]) {
  test(`${file} with "${text}" ${isNamed ? 'names' : 'does not name'} /src/app`, () => {
    const find = pathFinder({ root: '/copy', paths: ['/src/app'] })
    assert.equal(find(`/copy/${file}`, Buffer.from(text)), isNamed ? ['/src/app'] : [])
  })
}

const [LONG_AGO, BEGAN, LATER] = [1001, 5001, 9001]
for (const [what, file, start, mtimeMs, ctimeMs, expected] of [
  ['a database written during the scan', 'a', 'SQLite format 3\0', LATER, LATER, true],
  ['a database written just before the scan', 'a', 'SQLite format 3\0', BEGAN - 5, BEGAN - 5, true],
  ["a database's log written during the scan", 'a-wal', '', LATER, LATER, true],
  ['a database at rest', 'a', 'SQLite format 3\0', LONG_AGO, LONG_AGO, false],
  ['a database whose mode was changed', 'a', 'SQLite format 3\0', LONG_AGO, LATER, false],
  ['a database dated in the future', 'a', 'SQLite format 3\0', LATER, LONG_AGO, false],
  ['another file written during the scan', 'a', 'text', LATER, LATER, false],
]) {
  test(`${what} is ${expected ? '' : 'not '}read again`, () =>
    assert.is(mayBeHalfWritten({ began: BEGAN }, file, { mtimeMs, ctimeMs }, Buffer.from(start)), expected))
}

test('any times and marks come back from a run', () => {
  const marks = fc.subarray(['/a', '/b/é "c"', TORN]).map((some) => (some.length > 0 ? some : undefined))
  const entry = fc.record({ type: fc.constant('file'), time: fc.maxSafeNat(), marks }, { noNullPrototype: true })
  const property = fc.property(fc.array(entry), (entries) => {
    const decoded = entries.map(() => ({ type: 'file', time: 0, marks: undefined }))
    assert.is(decodeRun(encodeRun(entries), decoded, 0), entries.length)
    assert.equal(decoded, entries)
  })
  fc.assert(property, { seed: 1 })
})

test('a run that does not fit its entries is damaged', () => {
  const file = { type: 'file', time: 1, marks: [TORN] }
  for (const [bytes, entries] of [
    [encodeRun([file, file]), [{ ...file }]],
    [encodeRun([file]), [{ type: 'folder' }]],
    [encodeRun([{ ...file, time: 0.5 }]), [{ ...file }]],
    [encodeRun([{ ...file, marks: ['/a/../b'] }]), [{ ...file }]],
    [encodeRun([file]).subarray(0, 6), [{ ...file }]],
  ])
    assert.throws(
      () => decodeRun(bytes, entries, 0),
      ({ kind }) => kind === 'damaged',
    )
})

test('the times and marks of any folder come back from its capture, also after changes', async () => {
  // Folders with names like those of runs, and with counts on both sides of where they get runs and pages of their own.
  const batch = fc.record({
    folder: fc.constantFrom('', 'a', 'a/b', 'a/b/c', '0000000', '0000001'),
    count: fc.constantFrom(1, 2, 31, 33, 70),
    seconds: fc.double({ min: 0, max: 2 ** 31 - 100, noNaN: true }),
    namesRoot: fc.boolean(),
  })
  const property = fc.asyncProperty(fc.array(batch, { minLength: 1, maxLength: 4 }), async (batches) => {
    const [store, dir, naming] = [await memoryStore(), scratch(), new Set()]
    const folder = openFolder(store, dir)
    for (const [round, { folder: parent, count, seconds, namesRoot }] of batches.entries()) {
      for (let index = 0; index < count; index++) {
        const path = join(parent, `f${index}`)
        writeTree({ [path]: `${round} ${namesRoot ? dir : ''}` }, dir)
        fs.utimesSync(join(dir, path), 0, seconds + index)
        naming[namesRoot ? 'add' : 'delete'](path)
      }
      await folder.capture()
      const { tree } = await loadCaptured(store, folder.captured)
      const stored = [...everyEntry(tree)].filter(({ path }) => path).map(({ path, entry }) => [path, entry.time])
      assert.equal(Object.fromEntries(stored), timesIn(dir))
      assert.equal([...filesMarked(tree, dir)].sort(), [...naming].sort())
    }
    const [{ ref, capture }, copy] = [folder.captured, scratch()]
    await checkout(store, ref, copy, { capture })
    assert.equal(timesIn(copy), timesIn(dir))
    await folder.close()
    await store.close()
  })
  await fc.assert(property, { seed: 1, numRuns: 20 })
})

for (const [shape, pathOf] of Object.entries({
  'one folder': (index) => `file${index}`,
  'many folders': (index) => `${index % 10}/${index % 300}/file${index}`,
})) {
  test(`in ${shape}, a checkpoint stores bytes for its changes, and not for the tree`, async () => {
    const files = Object.fromEntries(Array.from({ length: 6000 }, (_, index) => [pathOf(index), '']))
    const [store, dir] = [await memoryStore(), writeTree(files)]
    const folder = openFolder(store, dir)
    async function bytesFor(change) {
      const before = await storedBytes(store)
      change?.(join(dir, pathOf(1234)))
      await folder.capture()
      return (await storedBytes(store)) - before
    }
    await bytesFor()
    assert.is(await bytesFor(), 0)
    // All the times would be 48,000 bytes.
    for (const change of [(file) => fs.utimesSync(file, 1, 1), (file) => fs.writeFileSync(file, 'edited')]) {
      const bytes = await bytesFor(change)
      assert.ok(bytes > 0 && bytes < 8000, `${bytes} bytes`)
    }
    await folder.close()
    await store.close()
  })
}

test('a restore does not change the time of a file outside, which a hard link shares', async () => {
  const [outside, dir] = [join(scratch(), 'file'), scratch()]
  fs.writeFileSync(outside, 'shared', { mode: 0o750 })
  fs.mkdirSync(join(dir, 'package'))
  fs.linkSync(outside, join(dir, 'package/file'))
  for (const path of ['package/file', 'package']) fs.utimesSync(join(dir, path), 100, 100)
  const folder = openFolder(await memoryStore(), dir, { own: true })
  await folder.capture()
  const { ref, capture } = folder.captured

  fs.utimesSync(outside, 200, 200)
  await folder.capture()
  assert.is(await (await folder.planRestore(ref, capture)).apply(), ref)
  assert.is(fs.statSync(outside).mtimeMs, 200_000)
  for (const path of ['package/file', 'package']) assert.is(fs.statSync(join(dir, path)).mtimeMs, 100_000)
  await folder.close()
})

test.run()
