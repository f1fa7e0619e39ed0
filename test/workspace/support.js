import { execFileSync } from 'node:child_process'
import { createCipheriv, hash } from 'node:crypto'
import fs from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import fc from 'fast-check'
import { checkout, nameFromBytes, nameToBytes, openStore } from '#internal'
import { collect } from '../support/async.js'
import { scratch } from '../support/files.js'

export const memoryStore = (options) => openStore('memory:', options)
export const noRoots = () => []

/** The same bytes for the same seed, which do not compress. */
export const noise = (length, seed = 0) =>
  createCipheriv('aes-256-ctr', hash('sha256', `${seed}`, 'buffer'), Buffer.alloc(16)).update(Buffer.alloc(length))

/** Long enough for the stat cache to trust what was just written. */
export const settle = () => sleep(40)

export const git = (cwd, ...args) =>
  execFileSync('git', ['-c', 'user.name=Test', '-c', 'user.email=test@example.com', ...args], {
    cwd,
    encoding: 'utf8',
    stdio: 'pipe',
    env: { PATH: process.env.PATH, GIT_CONFIG_GLOBAL: '/dev/null', GIT_CONFIG_NOSYSTEM: '1' },
  })

/** All that a snapshot should keep of a folder, read without Belay's scanner. */
export function describe(dir, found = new Map(), prefix = '') {
  for (const name of fs.readdirSync(nameToBytes(dir), 'buffer').map(nameFromBytes)) {
    const path = nameToBytes(`${dir}/${name}`)
    const stats = fs.lstatSync(path)
    const mode = (stats.mode & 0o777).toString(8)
    if (stats.isSymbolicLink()) found.set(prefix + name, `link ${fs.readlinkSync(path, 'hex')}`)
    else if (stats.isFile()) found.set(prefix + name, `file ${mode} ${hash('sha1', fs.readFileSync(path))}`)
    else found.set(prefix + name, stats.isDirectory() ? `folder ${mode}` : 'special')
    if (stats.isDirectory()) describe(`${dir}/${name}`, found, `${prefix}${name}/`)
  }
  return Object.fromEntries(found)
}

export async function checkedOut(store, ref) {
  const dir = scratch()
  await checkout(store, ref, dir)
  return dir
}

export async function storedBytes(store) {
  const blobs = (await collect(store.blobs.list('packs/'))).map(({ size }) => size)
  const records = (await collect(store.records.list('packs/'))).map(({ value }) => value.length)
  return [...blobs, ...records].reduce((sum, size) => sum + size, 0)
}

/** The same store as another process would see it: with no caches in common. `before` runs ahead of every call. */
export function elsewhere(store, before, overrides = {}) {
  const watch = (part) => {
    const calls = ['get', 'put', 'remove'].map((method) => [
      method,
      async (...args) => {
        await before?.(`${part}.${method}`, ...args)
        return store[part][method](...args)
      },
    ])
    return { ...Object.fromEntries(calls), list: (...args) => store[part].list(...args) }
  }
  return { ...store, records: watch('records'), blobs: watch('blobs'), ...overrides }
}

/** Flips one bit in the middle of these packs, by default all that have a blob. */
export async function damagePacks(store, blobs) {
  for (const { name } of blobs ?? (await collect(store.blobs.list('packs/')))) {
    const bytes = Buffer.from(await store.blobs.get(name))
    bytes[bytes.length >> 1] ^= 4
    await store.blobs.remove(name)
    await store.blobs.put(name, bytes)
  }
}

/** Replaces functions of `node:fs` while `work` runs. Only small jobs, which stay on the main thread, see that. */
export async function withFs(replacements, work) {
  const real = { ...fs }
  for (const [name, replace] of Object.entries(replacements)) fs[name] = (...args) => replace(real[name], ...args)
  syncBuiltinESMExports()
  try {
    return await work()
  } finally {
    for (const name of Object.keys(replacements)) fs[name] = real[name]
    syncBuiltinESMExports()
  }
}

/** Root may read and write anything, so tests of permissions run as nobody. */
export async function asOrdinaryUser(work) {
  const home = scratch()
  const isRoot = process.geteuid() === 0
  if (isRoot) {
    fs.chmodSync(dirname(home), 0o711)
    fs.chownSync(home, 65534, 65534)
    process.seteuid(65534)
  }
  try {
    await work(home)
  } finally {
    if (isRoot) process.seteuid(0)
    execFileSync('chmod', ['-R', 'u+rwx', home])
  }
}

const linuxOnly = process.platform === 'linux' ? ['A', 'e\u0301', '\udcff', 'caf\udce9', '\udced\udca0\udc80'] : []
export const ODD_NAMES = [
  ' ',
  '-rf',
  'a\nb',
  'a\\b',
  '...',
  '\ufeffx',
  '\ufffd',
  'é',
  '😀',
  '__proto__',
  'n'.repeat(255),
  ...linuxOnly,
]

/** Few names and few contents, so that two trees overlap in every way. */
export const anyTree = fc.letrec((tie) => ({
  entry: fc.oneof(
    { maxDepth: 3 },
    fc.record({
      size: fc.constantFrom(0, 1, 1, 1, 100, 100, 5000, 262_144, 262_145, 700_000),
      seed: fc.nat(1),
      mode: fc.constantFrom(0o644, 0o755, 0o400, 0o666),
    }),
    fc.record({ target: fc.constantFrom('a', '..', '/nowhere', 'b/c', ODD_NAMES.at(-1).slice(0, 9)) }),
    fc.record({ entries: tie('entries'), mode: fc.constantFrom(0o755, 0o700, 0o777) }),
  ),
  entries: fc.uniqueArray(
    fc.tuple(fc.oneof(fc.constantFrom('a', 'b', 'c'), fc.constantFrom(...ODD_NAMES)), tie('entry')),
    {
      maxLength: 5,
      selector: ([name]) => name,
    },
  ),
})).entries

export function plant(entries, dir = scratch()) {
  for (const [name, entry] of entries) {
    const path = nameToBytes(join(dir, name))
    if (entry.target) fs.symlinkSync(nameToBytes(entry.target), path)
    else if (entry.entries) {
      fs.mkdirSync(path)
      plant(entry.entries, join(dir, name))
    } else fs.writeFileSync(path, noise(entry.size, entry.seed))
    if (entry.mode) fs.chmodSync(path, entry.mode)
  }
  return dir
}
