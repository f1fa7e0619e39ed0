// Belay and its peers, each behind the same few verbs. A capture is durable when it returns, and a seed is not.
import { execFileSync, spawnSync } from 'node:child_process'
import { join } from 'node:path'
import { diff, openFolder, openStore, segmentOf, snapshot } from '#internal'
import { startNats } from '../../test/support/nats.js'

const diskUse = (dir) => Number.parseInt(execFileSync('du', ['-sk', dir], { encoding: 'utf8' })) * 1024
const isInstalled = (command) => !spawnSync(command, ['version']).error

/** A new store of either kind in `home`. */
export async function newStore(kind, home) {
  if (kind === 'sqlite') return { location: join(home, 'store'), data: join(home, 'store'), stop: async () => {} }
  process.env.BELAY_CACHE = join(home, 'cache')
  const server = await startNats()
  return { location: server.url, data: server.dir, stop: () => server.kill() }
}

export const belay = (kind) => async (home, work) => {
  const { location, data, stop } = await newStore(kind, home)
  // Two handles, so that the seed finds nothing in memory that the capture left there.
  const [first, store] = [await openStore(location), await openStore(location)]
  const folder = openFolder(store, work)
  return {
    capture: (dir) => snapshot(first, dir),
    async storedBytes() {
      await first.compact()
      return diskUse(data)
    },
    seed: (ref, dir) => (dir === work ? folder : openFolder(store, dir)).seed(ref),
    checkpoint: (paths) => folder.capture({ paths }),
    diff: (a, b) => diff(store, a, b),
    async restore(ref) {
      await folder.capture()
      await (await folder.planRestore(ref)).apply()
    },
    async close() {
      await Promise.all([first.close(), store.close()])
      await stop()
    },
  }
}

/**
 * A private GIT_DIR, as coding agents keep one. By default git does not fsync loose objects, so it is told to, in its
 * fastest way: one flush for each command. Its index is a cache like Belay's stat cache, and is not synced.
 */
function shadowGit(home, work) {
  const data = join(home, 'git')
  const settings = ['core.fsync=loose-object', 'core.fsyncMethod=batch', 'checkout.workers=0', 'gc.auto=0']
  const env = { PATH: process.env.PATH, GIT_DIR: data, GIT_CONFIG_GLOBAL: '/dev/null', GIT_CONFIG_NOSYSTEM: '1' }
  const git = (dir, ...args) =>
    execFileSync('git', [...settings.flatMap((setting) => ['-c', setting]), ...args], {
      cwd: dir,
      env: { ...env, GIT_WORK_TREE: dir, GIT_INDEX_FILE: join(home, `${segmentOf(dir)}.index`) },
      encoding: 'utf8',
    }).trim()
  const capture = (dir, paths = []) => {
    git(dir, 'add', '-Af', '--', ...paths)
    return git(dir, 'write-tree')
  }
  git(home, 'init', '--quiet', '--template=')
  return {
    capture,
    storedBytes: () => diskUse(data),
    seed: (tree, dir) => git(dir, 'read-tree', '--reset', '-u', tree),
    checkpoint: (paths) => capture(work, paths),
    diff: (a, b) => git(work, 'diff-tree', '-r', '--name-status', a, b),
    restore(tree) {
      capture(work)
      git(work, 'read-tree', '--reset', '-u', tree)
    },
  }
}

/** restic always fsyncs. Each command also derives its key, which it cannot be told to skip. */
function restic(home, work) {
  const data = join(home, 'restic')
  const env = {
    PATH: process.env.PATH,
    RESTIC_REPOSITORY: data,
    RESTIC_PASSWORD: 'bench',
    RESTIC_CACHE_DIR: join(home, 'cache'),
  }
  const run = (cwd, ...args) => execFileSync('restic', ['--quiet', ...args], { cwd, env })
  run(home, 'init')
  return {
    capture: (dir) => run(dir, 'backup', '.'),
    storedBytes: () => diskUse(data),
    seed: (_, dir) => run(home, 'restore', 'latest', '--target', dir),
    checkpoint: () => run(work, 'backup', '.'),
  }
}

/** Undefined for a peer that is not installed. */
export const PEERS = {
  git: isInstalled('git') ? shadowGit : undefined,
  restic: isInstalled('restic') ? restic : undefined,
}
