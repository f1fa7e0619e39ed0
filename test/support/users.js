import { execFile, execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { dirname, join, relative } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { suite } from 'uvu'
import * as assert from 'uvu/assert'
import { scratch } from './files.js'

const NOBODY = 65534
const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url))

export const isRoot = process.getuid() === 0

/** Lets other users pass through the folder that holds all scratch folders. */
function passableScratch() {
  const dir = scratch()
  fs.chmodSync(dirname(dir), 0o711)
  fs.chmodSync(dir, 0o755)
  return dir
}

/** Hard links cost next to nothing, but cannot cross file systems. */
function linkOrCopy(paths, dir) {
  try {
    execFileSync('cp', ['-RLl', ...paths, dir], { stdio: 'pipe' })
  } catch {
    execFileSync('cp', ['-RLf', ...paths, dir])
  }
}

let installed
/** The checkout and Node may lie under a folder that only root can enter, so others get a copy of both. */
function install() {
  if (installed) return installed
  const dir = passableScratch()
  linkOrCopy(
    [...['package.json', 'dist', 'node_modules', 'test'].map((name) => join(CHECKOUT, name)), process.execPath],
    dir,
  )
  return (installed = { checkout: dir, node: join(dir, 'node') })
}

/**
 * Whom a test runs a program as. `checkout` and `node` are paths that they can use, and `spawnOptions` go to
 * `spawn` or `execFile`. `give(dir)` makes a scratch folder and all in it theirs, and returns it.
 */
export const thisUser = {
  name: isRoot ? 'root' : 'an ordinary user',
  checkout: CHECKOUT,
  node: process.execPath,
  spawnOptions: {},
  give: (dir) => dir,
}

const nobody = {
  name: 'an ordinary user',
  get checkout() {
    return install().checkout
  },
  get node() {
    return install().node
  },
  spawnOptions: { uid: NOBODY, gid: NOBODY },
  give(dir) {
    install()
    execFileSync('chown', ['-Rh', `${NOBODY}:${NOBODY}`, dir])
    return dir
  },
}

/** Someone whom permissions bind: this user, unless that is root. */
export const ordinaryUser = isRoot ? nobody : thisUser

/** Root too, if the tests run as root. */
export const users = [...new Set([thisUser, ordinaryUser])]

const IS_RERUN = 'BELAY_TEST_RERUN'

/** The kinds of store for a file that is rerun. Who runs a client is nothing to a server, so a rerun needs none. */
export const storesOfThisUser = process.env[IS_RERUN] ? ['sqlite'] : ['sqlite', 'nats']

/** Under root, adds a test that runs the whole file at `url` again as an ordinary user. */
export function rerunAsOrdinaryUser(url) {
  if (!isRoot) return
  const test = suite('as an ordinary user')
  test('all of the above holds too', async () => {
    const { node, checkout, spawnOptions } = ordinaryUser
    const home = ordinaryUser.give(passableScratch())
    const folders = { HOME: home, TMPDIR: home, XDG_DATA_HOME: home, XDG_CACHE_HOME: home }
    const options = { ...spawnOptions, cwd: home, env: { ...process.env, ...folders, [IS_RERUN]: '1', NO_COLOR: '1' } }
    const file = join(checkout, relative(CHECKOUT, fileURLToPath(url)))
    const { code, stdout, stderr } = await promisify(execFile)(node, [file], options).catch((error) => error)
    assert.ok(!code && /Total: +([1-9]\d*)\s+Passed: +\1\s/.test(stdout), stdout + stderr)
  })
  test.run()
}
