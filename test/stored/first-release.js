import { execFileSync, spawnSync } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { scratch } from '../support/files.js'

const COMMIT = 'fe59c7c'
const CHECKOUT = join(import.meta.dirname, '../..')

/** Builds Belay 0.1.0 from this repository's history, and returns the path of its command. */
export function buildFirstRelease() {
  const dir = scratch()
  const tar = join(dir, 'source.tar')
  if (spawnSync('git', ['archive', '--output', tar, COMMIT], { cwd: CHECKOUT }).status !== 0) {
    throw new Error(
      `This test builds Belay 0.1.0 from commit ${COMMIT}, which this checkout lacks. ` +
        'Use a full clone, or run "git fetch --unshallow".',
    )
  }
  const run = (program, ...args) => execFileSync(program, args, { cwd: dir, stdio: 'pipe' })
  run('tar', '-xf', tar)
  run('npm', 'ci', '--omit=dev', '--ignore-scripts', '--prefer-offline', '--no-audit', '--no-fund')
  // Our own compiler will do, and only the commands that read need the bundles that its build.js makes.
  const typeRoots = join(CHECKOUT, 'node_modules/@types')
  run(join(CHECKOUT, 'node_modules/.bin/tsc'), '--noCheck', '--declaration', 'false', '--typeRoots', typeRoots)
  const main = join(dir, 'main.js')
  writeFileSync(main, "import { main } from './dist/cli/program.js'\nawait main(process.argv.slice(2))\n")
  return main
}
