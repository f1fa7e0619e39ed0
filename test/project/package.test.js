import { execFileSync } from 'node:child_process'
import { cpSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { scratch, writeTree } from '../support/files.js'
import { ROOT, read } from './project.js'

const run = (cwd, command, ...args) => execFileSync(command, args, { cwd, encoding: 'utf8', stdio: 'pipe' })
const tool = (name) => join(ROOT, 'node_modules/.bin', name)
const manifest = JSON.parse(read('package.json'))

const PROGRAM = `
import { join } from 'node:path'
import { createRig, defineLoop, openStore, snapshot, withSeedSnapshot } from 'belay'
import * as conformance from 'belay/conformance'
import * as events from 'belay/events'
import * as http from 'belay/http'
import * as shell from 'belay/shell'
import * as xstate from 'belay/xstate'

const store = await openStore('./store')
const loop = defineLoop({
  name: 'count',
  turn: async (turn, folder: string) => (await turn.exec('ls', [folder])).stdout.trim().split('\\n').length,
})
const rig = createRig({ store, loop, workspace: { placement: 'per-session', dir: './work' } })
const session = await rig.newSession(withSeedSnapshot(await snapshot(store, './many')))
const count: number = await session.send(join(session.root, 'files'))
// @ts-expect-error The input's type comes from the loop.
void (() => session.send(1))
console.log(count, [conformance, events, http, shell, xstate].every((names) => Object.keys(names).length > 0))
await store.close()
`

test('the packed package passes its linters, and works in an empty project with no install scripts', () => {
  // Packed from a copy, because packing here would rebuild the files that other tests are running.
  const copy = scratch()
  for (const path of ['dist', 'README.md', 'LICENSE']) cpSync(join(ROOT, path), join(copy, path), { recursive: true })
  writeFileSync(join(copy, 'package.json'), JSON.stringify({ ...manifest, scripts: {} }))
  run(copy, 'npm', 'pack')
  const tarball = join(
    copy,
    readdirSync(copy).find((name) => name.endsWith('.tgz')),
  )
  run(copy, tool('publint'), 'run', tarball, '--strict')
  run(copy, tool('attw'), tarball, '--profile', 'esm-only', '--no-definitely-typed')

  // Enough files for the snapshot to need its worker threads.
  const many = Object.fromEntries(Array.from({ length: 3000 }, (_, n) => [`many/files/${n}`, `${n}`]))
  const project = writeTree({ ...many, 'package.json': '{ "type": "module" }', 'main.ts': PROGRAM })
  // npm keeps of this lock only what the tarball needs, so what has been published since cannot change the result.
  cpSync(join(ROOT, 'package-lock.json'), join(project, 'package-lock.json'))
  run(project, 'npm', 'install', '--ignore-scripts', '--prefer-offline', '--no-audit', tarball, '@types/node@20')
  run(project, tool('tsc'), 'main.ts', '--strict', '--module', 'nodenext', '--target', 'es2023', '--types', 'node')
  assert.is(run(project, process.execPath, 'main.js'), '3000 true\n')
  const installed = () => readdirSync(join(project, 'node_modules/belay'), { recursive: true })
  const before = installed()
  assert.match(run(project, join(project, 'node_modules/.bin/belay'), 'ls', '--store', 'store'), 'count')
  assert.equal(installed(), before)
  assert.ok(before.includes('dist/inspector-files.js'))
})

test('no module is bundled twice', () => {
  const modules = readdirSync(join(ROOT, 'dist'))
    .filter((name) => name.endsWith('.js'))
    .flatMap((name) => [...new Set(read(`dist/${name}`).match(/^\/\/ \S+\.ts$/gm))])
  assert.ok(modules.length > 200)
  assert.equal(modules, [...new Set(modules)])
})

test.run()
