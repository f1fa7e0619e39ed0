import { hasKind } from '../errors.js'
import type { Store } from '../store-adapters/store.js'
import { boundaryOf, refreshExclusions } from './boundary.js'
import { scan } from './capture/scan.js'
import { linksIn } from './capture/source.js'
import { loadStatCache } from './capture/stat-cache.js'
import { type Captured, loadCaptured, readCapture } from './capture/stored.js'
import { enterTop } from './disk/locked.js'
import { listNames, lstat, unlessGone } from './disk/reading.js'
import { childPath } from './format/names.js'
import { Repositories } from './git/disk.js'
import { NO_OUTER_RULES } from './git/ignores.js'
import { pacedEach } from './pacing.js'
import { ruleNames } from './rules.js'
import { everyEntry, type Seen } from './seen.js'

// Compares a folder of Belay's own with what was saved of it. Nothing here writes to the store, which may be full.

interface OwnFolder {
  readonly root: string
  readonly gitignore: boolean
  readonly formerRoots: readonly string[]
}

/** The tree that a capture would find. */
async function look(store: Store, { root, gitignore, formerRoots }: OwnFolder, { ref, capture }: Captured) {
  const { source, outer = NO_OUTER_RULES } = capture === undefined ? {} : await readCapture(store, ref, capture)
  const key = { root, personal: false, gitignore }
  const cached = source && (await loadStatCache(store, key, source, ruleNames(gitignore)))
  enterTop(root, true)
  await refreshExclusions(store)
  const git = gitignore ? await new Repositories().look(root, outer, cached?.consulted) : undefined
  const boundary = boundaryOf(store, root, git)
  const { tree } = await scan(root, {
    trees: [''],
    before: cached?.tree,
    boundary,
    boundaryChanged: !!cached && (cached.signature !== boundary.signature || (!!git && !git.outdated)),
    outdated: git?.outdated,
    links: source && linksIn(root, source, formerRoots),
    unlocks: true,
  })
  return tree
}

function versionsIn(tree: Seen): Map<string, string> {
  const versions = new Map<string, string>()
  for (const { path, entry } of everyEntry(tree)) {
    const { type, mode, id, target } = entry
    if (path) versions.set(path, type === 'link' ? `link ${target}` : `${mode} ${type === 'file' ? id : type}`)
  }
  return versions
}

/** The paths that differ from `saved`, sorted, and how many entries a capture would hold. */
export async function findUnsaved(store: Store, folder: OwnFolder, saved: Captured) {
  const tree = await look(store, folder, saved)
  if (tree.id === saved.ref) return { paths: [], entries: tree.size }
  const [before, now] = [versionsIn((await loadCaptured(store, saved)).tree), versionsIn(tree)]
  const paths = [...new Set([...before.keys(), ...now.keys()])].filter((path) => before.get(path) !== now.get(path))
  return { paths: paths.sort(), entries: tree.size }
}

const BLOCK_BYTES = 512

/** The disk space that a folder takes, as du(1) counts it, and its `entries` unless some could not be read. */
export async function measureFolder(root: string): Promise<{ bytes: number; entries: number | undefined }> {
  const paths = [root]
  const linked = new Set<number>()
  let bytes = 0
  let isWhole = true
  await pacedEach(paths.values(), (path) => {
    try {
      const stats = unlessGone(path, lstat)
      if (!stats || linked.has(stats.ino)) return
      bytes += stats.blocks * BLOCK_BYTES
      if (stats.isDirectory()) for (const name of unlessGone(path, listNames) ?? []) paths.push(childPath(path, name))
      else if (stats.nlink > 1) linked.add(stats.ino)
    } catch (error) {
      if (!hasKind(error, 'capture_failed')) throw error
      isWhole = false
    }
  })
  return { bytes, entries: isWhole ? paths.length - 1 : undefined }
}
