import { execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'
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
