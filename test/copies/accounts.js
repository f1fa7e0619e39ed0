import { execFile } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'
import * as assert from 'uvu/assert'
import { owned } from '../support/children.js'
import { scratch, writeTree } from '../support/files.js'
import { ordinaryUser, users } from '../support/users.js'

const linux = process.platform === 'linux'

/** The users who can have a mount namespace. */
export const coveredUsers = linux ? users : []

/** Enters a user namespace in which the kernel refuses to make a mount namespace. */
const DENY = ['unshare', '--map-current-user', '--keep-caps', 'sh', '-c'].concat(
  'echo 0 > /proc/sys/user/max_mnt_namespaces && exec setpriv --ambient-caps=-all --inh-caps=-all "$@"',
  'deny',
)
export const deniedUser = { name: 'a user who is denied namespaces', user: ordinaryUser, wrapper: linux ? DENY : [] }

const PATH = '/usr/bin:/bin:/usr/local/bin:/opt/homebrew/bin'
/** A program that hangs fails its own test, and not the whole file. */
const TIMEOUT = 180_000

/** A user with a home, a store and a temporary folder of their own, who runs programs. */
export function accountOf(who, settings = {}) {
  const { user = who, wrapper = [] } = who
  const folder = (files = {}, name = 'project') => {
    const parent = scratch()
    fs.mkdirSync(join(parent, name))
    writeTree(files, join(parent, name))
    return join(user.give(parent), name)
  }
  const { home = folder({}, 'home'), tmp = folder({}, 'tmp'), store = folder({}, 'store'), cwd = home } = settings
  const env = { PATH, HOME: home, TMPDIR: tmp, BELAY_STORE: store, ...settings.env }
  const main = join(settings.checkout ?? user.checkout, 'dist/cli.js')

  const run = (...words) =>
    new Promise((resolve) => {
      const [program, ...args] = [...wrapper, ...words].map(String)
      const done = (error, stdout, stderr) =>
        resolve({ code: error ? (error.code ?? error.signal) : 0, stdout, stderr })
      owned(execFile(program, args, { ...user.spawnOptions, cwd, env, timeout: TIMEOUT }, done)).stdin.end()
    })
  const succeeding = async (running) => {
    const { code, stdout, stderr } = await running
    assert.is(code, 0, `${stdout}${stderr}`)
    return stdout
  }
  const belay = (...args) => run(user.node, main, ...args)
  return {
    store,
    tmp,
    folder,
    belay,
    /** The words that run Belay, for a nested one. */
    command: [user.node, main],
    rootOf: (id) => join(store, 'sessions', id),
    ok: (...args) => succeeding(belay(...args)),
    sh: (line, ...args) => succeeding(run('sh', '-c', line, 'sh', ...args)),
    script: (name, ...args) => succeeding(run(user.node, join(user.checkout, 'test/copies', name), ...args)),
    with: (more) => accountOf(who, { home, tmp, store, cwd, ...settings, ...more }),
  }
}

/** The end of a `belay run` or `belay bisect` that runs a line of shell. */
export const sh = (line, ...args) => ['--', 'sh', '-c', line, 'sh', ...args]

/** Every entry of a folder with its size and times, which any write would change. */
export const fingerprint = (dir) =>
  fs
    .readdirSync(dir, { recursive: true })
    .sort()
    .map((path) => {
      const { size, mtimeMs, ctimeMs } = fs.lstatSync(join(dir, path))
      return [path, size, mtimeMs, ctimeMs].join(' ')
    })
