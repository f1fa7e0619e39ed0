import { execFileSync, execSync } from 'node:child_process'
import fs from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import {
  checkout,
  diff,
  EMPTY_REF,
  entryAt,
  hasSnapshot,
  listFolder,
  listSnapshots,
  openFolder,
  readFile,
  removeSnapshot,
  StoreError,
  snapshot,
  streamFile,
  verifyContent,
  walk,
} from '#internal'
import { collect, rejects } from '../support/async.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import {
  anyTree,
  asOrdinaryUser,
  checkedOut,
  describe,
  elsewhere,
  memoryStore,
  noise,
  ODD_NAMES,
  plant,
  settle,
  storedBytes,
  withFs,
} from './support.js'

test('a file that goes or is replaced during a scan never lands under the wrong hash', async () => {
  const store = await memoryStore()
  const dir = writeTree({ gone: '1', replaced: '2', grown: '3', piped: '4', linked: '5', stays: '6' })
  const secret = join(writeTree({ secret: 'outside' }), 'secret')
  let struck = false
  const openSync = (open, ...args) => {
    if (!struck && `${args[0]}`.startsWith(dir)) {
      struck = true
      execSync(`rm gone replaced piped linked; echo new > replaced; mkfifo piped; ln -s ${secret} linked`, { cwd: dir })
      fs.writeFileSync(join(dir, 'grown'), 'x'.repeat(600_000))
    }
    return open(...args)
  }
  const folder = openFolder(store, dir)
  const ref = await withFs({ openSync }, () => folder.capture())
  assert.equal(readTree(await checkedOut(store, ref)), { grown: 'x'.repeat(600_000), replaced: 'new\n', stays: '6' })
  assert.equal(await verifyContent(store, [ref]), [])
  assert.is(await folder.capture(), await snapshot(store, dir))
})

test('two names that the file system takes for one are refused by name, and nothing stays', async () => {
  const store = await memoryStore()
  const ref = await snapshot(store, writeTree({ one: '1', two: '1' }))
  const target = join(scratch(), 'new', 'folder')
  let first
  const openSync = (open, path, flags, mode) => open(mode ? (first ??= path) : path, flags, mode)
  const error = await withFs({ openSync }, () => rejects(checkout(store, ref, target), 'name_collision'))
  assert.match(error.message, /(one|two)" from another name/)
  assert.not(fs.existsSync(join(target, '..')))
})

test('an unreadable file is named, gives no ref, and spoils no earlier snapshot', () =>
  asOrdinaryUser(async (home) => {
    const store = await memoryStore()
    const dir = writeTree({ 'a.txt': 'a' }, join(home, 'tree'))
    const earlier = await snapshot(store, dir)
    fs.writeFileSync(join(dir, 'locked'), 'x', { mode: 0 })
    const error = await rejects(snapshot(store, dir), 'capture_failed')
    assert.match(error.message, /locked.*EACCES/)
    assert.is(error.cause.code, 'EACCES')
    assert.equal(
      (await listSnapshots(store)).map(({ ref }) => ref),
      [earlier],
    )
    assert.equal(await verifyContent(store, [earlier]), [])
  }))

test('a capture that finds the store full gives no ref, and the next one stores everything', async () => {
  let isFull = true
  const store = elsewhere(await memoryStore(), (call, name) => {
    if (isFull && call.endsWith('put') && name.startsWith('packs/')) throw new StoreError('store_full', 'No space.')
  })
  const dir = writeTree({ large: noise(100_000), small: 'x' })
  await settle()
  const folder = openFolder(store, dir)
  await rejects(folder.capture(), 'store_full')
  isFull = false
  assert.equal(describe(await checkedOut(elsewhere(store), await folder.capture())), describe(dir))
})

test('a capture reads only what changed, and writes nothing if nothing did', async () => {
  const writes = []
  const store = elsewhere(await memoryStore(), (call) => call.endsWith('get') || writes.push(call))
  const seed = await snapshot(store, writeTree({ 'a/one': '1', 'a/two': '2', three: '3' }))
  const dir = scratch()
  const folder = openFolder(store, dir)
  await folder.seed(seed)
  await settle()
  writes.length = 0
  assert.is(await folder.capture(), seed)
  assert.equal(writes, [])

  fs.writeFileSync(join(dir, 'a/two'), 'two')
  let read
  await folder.capture({ onProgress: ({ totalFiles }) => (read = totalFiles) })
  assert.is(read, 1)
  assert.equal(writes, ['records.put'])
})

test('changes made by shell commands are all captured', async () => {
  const store = await memoryStore()
  const dir = writeTree({ 'src/a.js': 'old', 'src/deep/b.js': 'b', 'doomed/c': 'c', 'x/f': '1', 'y/f': '2', run: '' })
  await settle()
  const folder = openFolder(store, dir)
  await folder.capture()
  execSync('sed -i.bak s/old/new/ src/a.js; mv src/deep moved; rm -r doomed; mv x z; mv y x; mv z y; chmod +x run', {
    cwd: dir,
  })
  assert.equal(describe(await checkedOut(store, await folder.capture())), describe(dir))
})

test('a rewrite that keeps size and modification time is captured, however soon it comes', async () => {
  const store = await memoryStore()
  const dir = scratch()
  const folder = openFolder(store, dir)
  for (let round = 100; round < 160; round++) {
    fs.writeFileSync(join(dir, 'file'), `${round}`)
    fs.utimesSync(join(dir, 'file'), 1000, 1000)
    if (round % 20 === 0) await settle()
    assert.is(String(await readFile(store, await folder.capture(), 'file')), `${round}`)
  }
})

test('a rewrite is captured on a file system that keeps whole seconds', async () => {
  const store = await memoryStore()
  const dir = writeTree({ file: 'one' })
  const second = Math.floor(Date.now() / 1000) * 1000
  const coarse = (stat, ...args) => Object.assign(stat(...args), { ctimeMs: second, mtimeMs: second })
  const { now } = Date
  Date.now = () => second + 900
  await withFs({ lstatSync: coarse, fstatSync: coarse }, async () => {
    const folder = openFolder(store, dir)
    await folder.capture()
    fs.writeFileSync(join(dir, 'file'), 'two')
    assert.is(String(await readFile(store, await folder.capture(), 'file')), 'two')
  }).finally(() => (Date.now = now))
})

test('a capture of listed paths looks at those alone, through links inside the tree too', async () => {
  const store = await memoryStore()
  const dir = writeTree({ 'real/a': '1', 'real/b': '1', 'lib/deep/c': '1', other: '1', gone: '1' })
  fs.symlinkSync('real', join(dir, 'alias'))
  fs.symlinkSync('real/new', join(dir, 'dangling'))
  await settle()
  const folder = openFolder(store, dir)
  const before = await folder.capture()
  writeTree(
    { 'alias/a': '2', 'real/b': '2', 'lib/deep/c': '2', other: '2', 'new/in': '2', 'new/out': '2', dangling: '2' },
    dir,
  )
  fs.rmSync(join(dir, 'gone'))

  const after = await folder.capture({ paths: ['alias/a', './lib/', 'new/in', 'gone', 'never/was', 'dangling'] })
  const changed = (await diff(store, before, after)).map(({ path }) => path)
  assert.equal(changed, ['gone', 'lib/deep/c', 'new/in', 'real/a', 'real/new'])
  assert.equal(describe(await checkedOut(store, await folder.capture())), describe(dir))
  await rejects(folder.capture({ paths: ['../outside'] }), 'invalid_argument')
})

test('odd names come back byte for byte', async () => {
  const store = await memoryStore()
  const dir = plant(ODD_NAMES.map((name) => [name, { mode: 0o755, entries: [[name, { size: 9, mode: 0o644 }]] }]))
  const ref = await snapshot(store, dir)
  assert.equal(describe(await checkedOut(store, ref)), describe(dir))
  for (const name of ODD_NAMES) assert.equal(await readFile(store, ref, `${name}/${name}`), noise(9))
})

test('random trees come back the same, with the same ref', async () => {
  const store = await memoryStore()
  const roundTrip = fc.asyncProperty(anyTree, async (tree) => {
    const dir = plant(tree)
    const ref = await snapshot(store, dir)
    const copy = await checkedOut(store, ref)
    assert.equal(describe(copy), describe(dir))
    assert.is(await snapshot(store, copy), ref)
    assert.equal((await collect(walk(store, ref))).map(({ path }) => path).sort(), Object.keys(describe(dir)).sort())
  })
  await fc.assert(roundTrip, { seed: 1, numRuns: 60 })
})

test('a small change to a large file stores a small part of it', async () => {
  const store = await memoryStore()
  const content = noise(24_000_000)
  const dir = writeTree({ large: content })
  await snapshot(store, dir)
  const before = await storedBytes(store)
  const edited = Buffer.concat([content.subarray(0, 9_000_000), noise(100, 1), content.subarray(9_000_000)])
  const ref = await snapshot(store, writeTree({ large: edited }, dir))
  assert.ok((await storedBytes(store)) - before < 600_000)
  assert.ok(Buffer.concat(await collect(streamFile(store, ref, 'large'))).equals(edited))
  assert.equal(describe(await checkedOut(store, ref)), describe(dir))
})

test('the store grows with the edits, and a diff reads little, even in a very large folder', async () => {
  const store = await memoryStore()
  const names = Array.from({ length: 10_000 }, (_, i) => `flat/file-${i}.js`)
  const dir = writeTree(Object.fromEntries(names.map((name) => [name, `export const name = '${name}'\n`])))
  const folder = openFolder(store, dir)
  const refs = [await folder.capture()]
  const before = await storedBytes(store)
  for (const name of names.slice(0, 30)) {
    fs.appendFileSync(join(dir, name), '// One more line.\n')
    refs.push(await folder.capture({ paths: [name] }))
  }
  assert.ok(((await storedBytes(store)) - before) / 30 < 8000)

  let reads = 0
  const reader = elsewhere(store, (_, name) => (reads += name.startsWith('packs/')))
  assert.equal(await diff(reader, refs[29], refs[30]), [{ path: names[29], change: 'modified' }])
  assert.ok(reads <= 8, `${reads} reads`)
  assert.equal(
    (await listFolder(store, refs[0], 'flat')).map(({ name }) => `flat/${name}`),
    names.toSorted(),
  )
  for (const name of names.filter((_, i) => i % 499 === 0)) assert.ok(await entryAt(store, refs[0], name))
})

test('bad arguments get one clear error each, and leave nothing behind', async () => {
  const store = await memoryStore()
  const dir = writeTree({ 'folder/file': 'x' })
  const ref = await snapshot(store, dir)
  const absent = join(scratch(), 'absent')
  const { id: fileId } = await entryAt(store, ref, 'folder/file')

  await rejects(snapshot(store, absent), 'folder_not_found')
  await rejects(snapshot(store, join(dir, 'folder/file')), 'folder_not_found')
  await rejects(snapshot(store, ''), 'invalid_argument')
  for (const malformed of ['', 'abc', ref.toUpperCase(), undefined])
    await rejects(checkout(store, malformed, absent), 'invalid_ref')
  for (const unknown of ['0'.repeat(64), fileId]) await rejects(checkout(store, unknown, absent), 'snapshot_not_found')
  await rejects(checkout(store, ref, dir), 'folder_not_empty')
  await rejects(checkout(store, ref, join(dir, 'folder/file')), 'folder_not_empty')
  await rejects(readFile(store, ref, 'folder'), 'file_not_found')
  await rejects(readFile(store, ref, 'folder/file/below'), 'file_not_found')
  await rejects(readFile(store, ref, '/etc/passwd'), 'invalid_argument')
  await rejects(listFolder(store, ref, 'nothing'), 'folder_not_found')
  await rejects(removeSnapshot(store, EMPTY_REF), 'snapshot_not_found')
  assert.not(fs.existsSync(absent))
  assert.equal([await hasSnapshot(store, EMPTY_REF), await hasSnapshot(store, fileId)], [true, false])
})

test('a checkout that is aborted leaves nothing, and nothing still writing', async () => {
  const store = await memoryStore()
  const files = Array.from({ length: 300 }, (_, i) => [`${i % 7}/${i}`, noise(i ? 30_000 : 900_000, i)])
  const ref = await snapshot(store, writeTree(Object.fromEntries(files)))
  const dir = scratch()
  const stop = new AbortController()
  const reason = Object.assign(new Error('Stop.'), { kind: 'stopped' })
  await rejects(checkout(store, ref, dir, { signal: stop.signal, onProgress: () => stop.abort(reason) }), 'stopped')
  await settle()
  assert.equal(fs.readdirSync(dir), [])
})

test('workers start only for large jobs, and never keep the process alive', () => {
  const script = `
    import { openStore, snapshot } from '${import.meta.resolve('belay')}'
    let workers = 0
    process.on('worker', () => workers++)
    await snapshot(await openStore('memory:'), process.argv[1])
    console.log(workers > 0)`
  const run = (files) =>
    execFileSync(process.execPath, ['--input-type=module', '-e', script, writeTree(files)], { timeout: 25_000 })
  assert.is(String(run({ small: 'x' })).trim(), 'false')
  assert.is(String(run({ large: Buffer.alloc(60_000_000) })).trim(), 'true')
})

test.run()
