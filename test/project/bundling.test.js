import { spawnSync } from 'node:child_process'
import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { build } from 'esbuild'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { scratch, writeTree } from '../support/files.js'
import { ROOT } from './project.js'

const PROGRAM = `
import { listFolder, openStore, snapshot } from 'belay'
import { createHandler } from 'belay/http'

openStore('./store').then(async (store) => {
  const files = await listFolder(store, await snapshot(store, process.argv[2]))
  const script = await createHandler({ store, token: 'a' }).fetch(new Request('http://localhost/main.js'))
  console.log(files.length, script.status)
  await store.close()
})
`
// Enough files for the snapshot to want its worker threads.
const many = writeTree(Object.fromEntries(Array.from({ length: 4000 }, (_, n) => [n, `${n}`])))

/** Bundles the program, and runs it in a folder that has nothing else but these links. */
async function runBundle(options, links = {}) {
  const cwd = scratch()
  const outfile = join(cwd, options.format === 'esm' ? 'main.mjs' : 'main.cjs')
  await build({
    stdin: { contents: PROGRAM, resolveDir: ROOT },
    bundle: true,
    platform: 'node',
    logLevel: 'error',
    outfile,
    ...options,
  })
  for (const [name, target] of Object.entries(links)) symlinkSync(target, join(cwd, name))
  const { stdout, stderr } = spawnSync(process.execPath, [outfile, many], { cwd, encoding: 'utf8', timeout: 120_000 })
  return stdout + stderr
}

test('a bundle works beside the installed packages, with the inspector and without worker threads', async () => {
  assert.is(await runBundle({ format: 'esm' }, { node_modules: join(ROOT, 'node_modules') }), '4000 200\n')
})

test('a bundle that cannot reach them fails at once, and names the setting', async () => {
  for (const format of ['esm', 'cjs']) assert.match(await runBundle({ format }), '--external:belay')
})

test.run()
