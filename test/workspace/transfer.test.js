import fs from 'node:fs'
import { join } from 'node:path'
import { brotliCompressSync } from 'node:zlib'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import {
  BelayError,
  checkout,
  collectContent,
  diff,
  EMPTY_REF,
  encodePack,
  exportContent,
  hasSnapshot,
  idOf,
  importContent,
  MAX_CHUNK,
  MAX_ENTRIES,
  MAX_FILE_BYTES,
  pagesOfFolder,
  pagesOver,
  readFile,
  snapshot,
  streamFile,
  verifyContent,
  walk,
} from '#internal'
import { collect, rejects } from '../support/async.js'
import { scratch, writeTree } from '../support/files.js'
import { checkedOut, damagePacks, describe, elsewhere, memoryStore, noise, noRoots, storedBytes } from './support.js'

const named = (bytes) => ({ name: idOf(bytes), bytes })

function packOf(objects, raw = Buffer.concat(objects)) {
  return encodePack([
    { objects: objects.map((bytes) => ({ id: idOf(bytes), size: bytes.length })), stored: brotliCompressSync(raw) },
  ]).bytes
}

/** Imports into a new store. If that fails, nothing may be left there. */
async function take(pieces, refs, options) {
  const store = await memoryStore()
  const intake = await importContent(store, options)
  try {
    for (const piece of pieces) await intake.add(piece)
    await intake.commit(refs)
    return { store, intake }
  } catch (error) {
    await intake.close()
    assert.equal([await storedBytes(store), await collect(store.records.list('holds/'))], [0, []])
    throw error
  }
}

/** A store that holds these objects, as one that somebody has tampered with would. */
async function storeWith(objects) {
  const store = await memoryStore()
  await store.records.put('packs/0-0', packOf(objects))
  return store
}

const CONTENT = Buffer.from('content')
const file = (name) => ({ name, type: 'file', mode: 0o644, size: CONTENT.length, id: idOf(CONTENT) })
const folder = (name, { id, size }) => ({ name, type: 'folder', mode: 0o755, size, id })
const pageOf = (...entries) => [...pagesOfFolder(entries)].at(-1)

async function exported() {
  const store = await memoryStore()
  const dirs = [
    writeTree({ 'a/large': noise(3_000_000), empty: '' }),
    writeTree({ 'b/large': noise(3_000_000), text: 'x' }),
  ]
  const refs = [await snapshot(store, dirs[0]), await snapshot(store, dirs[1]), EMPTY_REF]
  return { dirs, refs, pieces: await collect(exportContent(store, refs)) }
}

test('snapshots cross between stores with each object once, and are held on arrival', async () => {
  const { dirs, refs, pieces } = await exported()
  assert.ok(pieces.reduce((sum, { bytes }) => sum + bytes.length, 0) < 3_050_000)
  const { store, intake } = await take(pieces, refs)
  await collectContent(elsewhere(store), noRoots)
  for (const [i, dir] of dirs.entries())
    assert.equal(describe(await checkedOut(elsewhere(store), refs[i])), describe(dir))
  await intake.close()
  await collectContent(store, noRoots)
  assert.is(await storedBytes(store), 0)
})

for (const [what, spoil] of Object.entries({
  'that gc removes meanwhile': (store) => collectContent(store, noRoots),
  'whose damage nobody has noticed': damagePacks,
})) {
  test(`an import does not rely on content ${what}`, async () => {
    const { dirs, refs, pieces } = await exported()
    const { store, intake: earlier } = await take(pieces, refs)
    await earlier.close()
    const blobs = await collect(store.blobs.list('packs/'))
    const intake = await importContent(store)
    for (const piece of pieces) await intake.add(piece)
    await spoil(elsewhere(store), blobs)
    await intake.commit(refs)
    await intake.close()
    await collectContent(elsewhere(store), () => refs)
    assert.equal(describe(await checkedOut(elsewhere(store), refs[0])), describe(dirs[0]))
  })
}

test('nobody else sees an import before it is committed', async () => {
  const { refs, pieces } = await exported()
  const store = await memoryStore()
  const intake = await importContent(store)
  for (const piece of pieces) await intake.add(piece)
  await intake.check(refs)
  assert.equal([await hasSnapshot(store, refs[0]), await hasSnapshot(elsewhere(store), refs[0])], [true, false])
  await intake.close()
  assert.equal([await hasSnapshot(store, refs[0]), await storedBytes(store)], [false, 0])
})

test('missing, altered and oversized content is refused', async () => {
  const { refs, pieces } = await exported()
  for (const left of pieces)
    await rejects(
      take(
        pieces.filter((piece) => piece !== left),
        refs,
      ),
      'invalid_archive',
    )
  await rejects(take([{ ...pieces[0], name: pieces[1].name }], []), 'invalid_archive')
  await rejects(take([named(packOf([CONTENT], Buffer.from('CONTENT')))], []), 'invalid_archive')
  await rejects(take([named(packOf([CONTENT], Buffer.alloc(100_000_000)))], []), 'invalid_archive')
  await rejects(take([named(packOf([Buffer.alloc(2_000_000)]))], []), 'invalid_archive')
  await rejects(take(pieces, refs, { maxBytes: 3_000_000 }), 'limit_exceeded')
  await take(pieces, refs, { maxBytes: 3_100_000 })
})

test('no stored tree can write outside its folder', async () => {
  const outside = scratch()
  const inner = pageOf(file('planted'))
  const link = { name: 'door', type: 'link', mode: 0o777, size: outside.length, target: outside }
  const halves = [pageOf(link), pageOf(folder('door', inner))]
  const tops = [
    ...['..', '.', '', '../planted', `${outside}/planted`, 'a\0b'].map((name) => pageOf(folder(name, inner))),
    pageOf(link, folder('door', inner)),
    [...pagesOver('folder', halves)].at(-1),
    pageOf({ ...file('setuid'), mode: 0o4755 }),
    pageOf({ ...file('longer'), size: 99 }),
  ]
  for (const top of tops) {
    const objects = [CONTENT, ...[inner, ...halves, top].map(({ bytes }) => bytes)]
    await rejects(take([named(packOf(objects))], [top.id]), 'invalid_archive')
    await rejects(checkout(await storeWith(objects), top.id, join(outside, 'target')), 'damaged')
    assert.equal(fs.readdirSync(outside), [])
  }
})

test('a few pages cannot stand for more entries, or a longer path, than a snapshot holds', async () => {
  const nest = async (more, wrap) => {
    const pages = [pageOf(file('f'))]
    while (more(pages)) pages.push(pageOf(...wrap(pages.at(-1))))
    const piece = named(packOf([CONTENT, ...pages.map(({ bytes }) => bytes)]))
    await take([piece], [pages.at(-2).id])
    await rejects(take([piece], [pages.at(-1).id]), 'invalid_archive')
  }
  await nest(
    (pages) => pages.at(-1).size <= MAX_ENTRIES,
    (page) => [folder('a', page), folder('b', page)],
  )
  await nest(
    (pages) => pages.length <= 16,
    (page) => [folder('n'.repeat(255), page)],
  )
})

test('a file can be as large as the limit and no larger, and a large one is read as a stream', async () => {
  const chunk = noise(MAX_CHUNK)
  const pages = [{ id: idOf(chunk), size: chunk.length, bytes: chunk }]
  while (pages.at(-1).size <= MAX_FILE_BYTES) pages.push(...pagesOver('file', [pages.at(-1), pages.at(-1)]))
  const [largest, tooLarge] = pages.slice(-2).map(({ id, size }) => pageOf({ ...file('huge'), id, size }))
  const piece = named(packOf([...pages, largest, tooLarge].map(({ bytes }) => bytes)))
  await rejects(take([piece], [tooLarge.id]), 'invalid_archive')
  const { store } = await take([piece], [largest.id])
  await rejects(readFile(store, largest.id, 'huge'), 'limit_exceeded')
  assert.ok((await streamFile(store, largest.id, 'huge').next()).value.equals(chunk))

  const dir = writeTree({ sparse: '' })
  fs.truncateSync(join(dir, 'sparse'), MAX_FILE_BYTES + 1)
  await rejects(snapshot(store, dir), 'limit_exceeded')
})

test('a page or a pack from a newer Belay is refused by name', async () => {
  const newer = (bytes) => Buffer.from(bytes).fill(2, 4, 5)
  const page = newer(pageOf(file('a')).bytes)
  await rejects(checkout(await storeWith([page]), idOf(page), scratch()), 'newer_format')
  await rejects(take([named(newer(packOf([CONTENT])))], []), 'newer_format')
})

const mutations = fc.array(fc.tuple(fc.constantFrom('set', 'set', 'insert', 'drop', 'cut'), fc.nat(), fc.nat(255)), {
  minLength: 1,
  maxLength: 3,
})

function mutate(bytes, steps) {
  const result = [...bytes]
  for (const [how, where, byte] of steps) {
    const at = where % (result.length + 1)
    result.splice(
      at,
      { set: 1, insert: 0, drop: 1, cut: Infinity }[how],
      ...(['set', 'insert'].includes(how) ? [byte] : []),
    )
  }
  return Buffer.from(result)
}

const orNamedError = (work) => work.catch((error) => assert.instance(error, BelayError, error.stack))

const LINK = { name: 'l', type: 'link', mode: 0o777, size: 1, target: 'a' }
const INNER = pageOf(file('x'))
const HALVES = [pageOf(file('a'), folder('d', INNER)), pageOf(LINK, file('z'))]
const TOPS = [pageOf(file('a'), folder('d', INNER), LINK), [...pagesOver('folder', HALVES)].at(-1)]
const OBJECTS = [CONTENT, ...[INNER, ...HALVES, ...TOPS].map(({ bytes }) => bytes)]

test('a mutated tree checks out as it reads, or gives a named error', async () => {
  const survives = fc.asyncProperty(fc.constantFrom(...TOPS), mutations, async (top, steps) => {
    const page = mutate(top.bytes, steps)
    const [store, ref, parent] = [await storeWith([...OBJECTS, page]), idOf(page), scratch()]
    await orNamedError(diff(store, top.id, ref, { hideIgnored: true }))
    await orNamedError(verifyContent(store, [ref]))
    const entries = await orNamedError(
      checkout(store, ref, join(parent, 'target')).then(() => collect(walk(store, ref))),
    )
    assert.equal(fs.readdirSync(parent), entries ? ['target'] : [])
    for (const { path, type } of entries ?? []) if (type === 'folder') fs.chmodSync(join(parent, 'target', path), 0o700)
    if (entries)
      assert.is(fs.readdirSync(join(parent, 'target')).length, entries.filter(({ path }) => !path.includes('/')).length)
  })
  await fc.assert(survives, { seed: 4, numRuns: 400 })
})

test('a mutated pack gives the right files, or a named error', async () => {
  const pack = packOf(OBJECTS)
  const ref = TOPS[1].id
  const expected = describe(await checkedOut(await storeWith(OBJECTS), ref))
  const survives = fc.asyncProperty(mutations, async (steps) => {
    const bytes = mutate(pack, steps)
    const tampered = await memoryStore()
    await tampered.records.put('packs/0-0', bytes)
    for (const store of [tampered, (await orNamedError(take([named(bytes)], [ref])))?.store]) {
      const dir = store && (await orNamedError(checkedOut(store, ref)))
      if (dir) assert.equal(describe(dir), expected)
    }
  })
  await fc.assert(survives, { seed: 5, numRuns: 400 })
})

test.run()
