import { existsSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { filesIn, read } from './project.js'

const RANKS = [
  ['cli'],
  ['server', 'loops'],
  ['actors', 'history', 'maintenance'],
  ['placement'],
  ['coordination'],
  ['machines', 'journal', 'workspace', 'process'],
  ['events', 'store-adapters'],
  ['async'],
]
const rankOf = (room) => RANKS.findIndex((rooms) => rooms.includes(room))
const roomOf = (path) => path.split('/')[0]
const SHARED = ['errors.js', 'options.js', 'processes.js']
/** Helpers that know nothing of stores or sessions, and so give the top rooms no power that a user lacks. */
const isHelper = (target) => SHARED.includes(target) || roomOf(target) === 'async' || target === 'workspace/patterns.js'
const PUBLIC = Object.values(JSON.parse(read('package.json')).exports).flatMap(
  (entry) => entry.types?.replace(/.\/dist\/(.*)\.d\.ts/, '$1.js') ?? [],
)

const imports = RANKS.flat()
  .filter((room) => existsSync(new URL(`../../${room}`, import.meta.url)))
  .flatMap((room) => filesIn(room, /\.tsx?$/))
  .flatMap((file) =>
    Array.from(read(file).matchAll(/(?:from |import\()'([^']+)'/g), ([, name]) => ({
      file,
      target: name.startsWith('.') ? join(dirname(file), name) : undefined,
      name,
    })),
  )
const offenders = (isWrong) => imports.filter(isWrong).map(({ file, name }) => `${file} imports ${name}`)

test('imports run one way, and the top rooms use only helpers and what a user can import', () => {
  assert.ok(imports.length > 500)
  const isWrong = ({ file, target }) => {
    if (!target || roomOf(target) === roomOf(file)) return false
    if (roomOf(file) === 'cli' && roomOf(target) === 'server') return false
    if (rankOf(roomOf(file)) <= 1) return !PUBLIC.includes(target) && !isHelper(target)
    return !SHARED.includes(target) && rankOf(roomOf(target)) <= rankOf(roomOf(file))
  }
  assert.equal(offenders(isWrong), [])
})

test('events and statecharts do no I/O, and each store library stays in its adapter', () => {
  const isPure = (file) => ['events', 'machines'].includes(roomOf(file))
  assert.equal(
    offenders(({ file, name }) => isPure(file) && name.startsWith('node:')),
    [],
  )
  assert.equal(
    offenders(({ file, name }) => /^nats\b/.test(name) && !file.startsWith('store-adapters/nats/')),
    [],
  )
  assert.equal(
    offenders(({ file, name }) => name === '@photostructure/sqlite' && !file.startsWith('store-adapters/sqlite/')),
    [],
  )
})

test.run()
