import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { collect } from '../../async/iterables.js'
import { AWKWARD_NAMES, bytes, type Checks, count, text } from './support.js'

const KIB = 1024
const same = (found: Uint8Array | undefined, expected: Buffer) => assert.ok(found && expected.equals(found))

export const blobChecks: Checks = {
  async 'blobs of any size come back whole, and by any range'({ store, other }) {
    for (const size of [0, 1, 16 * KIB, 16 * KIB + 1, 128 * KIB + 1, 512 * KIB, 3000 * KIB]) {
      const blob = randomBytes(size + 1).subarray(1)
      await store.blobs.put(`b/${size}`, blob)
      same(await other.blobs.get(`b/${size}`), blob)
      for (const offset of [0, 1, 256 * KIB - 1, 256 * KIB, size, size + 5]) {
        for (const length of [0, 2, 600 * KIB, 2 ** 40]) {
          same(await other.blobs.get(`b/${size}`, { offset, length }), blob.subarray(offset, offset + length))
        }
      }
    }
    assert.equal(await other.blobs.get('b/absent'), undefined)
    assert.equal(await other.blobs.get('b/absent', { offset: 0, length: 1 }), undefined)
  },

  async 'a put can be repeated, even at once, and nobody sees part of a blob'({ store, other }) {
    const blob = randomBytes(2000 * KIB)
    let isStored = false
    const puts = Promise.all(count(3).map(() => store.blobs.put('b/a', blob))).finally(() => (isStored = true))
    const watch = async () => {
      while (!isStored) {
        const found = await other.blobs.get('b/a')
        if (found) same(found, blob)
        await new Promise(setImmediate)
      }
    }
    await Promise.all([puts, watch()])
    const [, during] = await Promise.all([store.blobs.put('b/a', blob), other.blobs.get('b/a'), other.compact()])
    same(during, blob)
    same(await other.blobs.get('b/a'), blob)
    assert.deepEqual(await collect(other.blobs.list('b/')), [{ name: 'b/a', size: blob.length }])
  },

  async 'blobs with alike names are kept apart'({ store, other }) {
    for (const padding of ['', ' '.repeat(200 * KIB)]) {
      for (const name of AWKWARD_NAMES) await store.blobs.put(name, bytes(name + padding))
      for (const name of AWKWARD_NAMES) assert.equal(text(await other.blobs.get(name))?.trim(), name)
      for (const name of AWKWARD_NAMES) await store.blobs.remove(name)
    }
  },

  async 'blobs are listed by prefix, with their sizes'({ store, other }) {
    await Promise.all(count(150).map((size) => store.blobs.put(`b/deep/${size}`, Buffer.alloc(size))))
    for (const name of ['b', 'bb/a', 'b/deeper']) await store.blobs.put(name, bytes(''))
    const listed = await collect(other.blobs.list('b/deep/'))
    assert.deepEqual(
      listed.sort((a, b) => a.size - b.size),
      count(150).map((size) => ({ name: `b/deep/${size}`, size })),
    )
    assert.equal((await collect(other.blobs.list('b/'))).length, 151)
  },

  async 'a removed blob is absent, even for whoever has just read it'({ store, other }) {
    const range = { offset: 0, length: 10 }
    for (const blob of [randomBytes(10), randomBytes(600 * KIB)]) {
      await store.blobs.put('b/a', blob)
      same(await other.blobs.get('b/a', range), blob.subarray(0, 10))
      await store.blobs.remove('b/a')
      assert.equal(await other.blobs.get('b/a', range), undefined)
      assert.deepEqual(await collect(other.blobs.list('b/')), [])
      await store.blobs.remove('b/a')
    }
  },
}
