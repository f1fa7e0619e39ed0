import { join } from 'node:path'
import type { PartBoundary, Skipped } from '../boundary.js'
import { storeFile, treesOf } from '../capture/stored.js'
import { tornFilesIn } from '../capture/times.js'
import { addPages, type Sink } from '../content/framer.js'
import { PackWriter } from '../content/pack-writer.js'
import { protectStored } from '../content/protect.js'
import { realFolder } from '../disk/folders.js'
import { type Capture, Folder } from '../folder.js'
import { byName, childPath, lastName, namesIn, nameToBytes, parentOf } from '../format/names.js'
import { PERMISSIONS, pagesOfFolder } from '../format/pages.js'
import { NO_MARKS } from '../format/times.js'
import { Rules } from '../rules.js'
import { type ProgressOptions, type Seen, seenAt, seenFrom } from '../seen.js'
import { readFromDisk, statsAt } from './disk.js'
import { follow, GIT, gitFoldersOf, readText, withoutSettings } from './repository.js'

// The `.git` of a linked worktree or a submodule is a pointer to a folder elsewhere, which a copy must not follow. So
// its snapshot gets an ordinary `.git` folder instead, put together from the folders that git would have used.

/** What a repository's worktrees share, as gitrepository-layout(5) lists it, and the large files of git-lfs. */
const SHARED = /^(branches|config|hooks|info|lfs|logs|objects|packed-refs|refs|remotes|rr-cache|shallow|svn)(\/|$)/
const NOT_SHARED = /^(info\/sparse-checkout|logs\/HEAD|(logs\/)?refs\/(bisect|rewritten|worktree))$/
/** What leads to other folders, or belongs to a command that is running in the original. */
const NEVER = /^(commondir|gitdir|locked|modules|worktrees|objects\/info\/.+)$|\.lock$/
const OBJECTS = /^([0-9a-f]{2}(\/|$)|pack$|pack\/pack-)/
/** As deep as git follows them. */
const MAX_ALTERNATES_DEPTH = 5

interface Context {
  readonly root: string
  readonly sink: Sink
  readonly capture: (dir: string, part: PartBoundary) => Promise<Seen>
}

function folderWith(like: Seen, children: readonly Seen[], sink: Sink): Seen {
  const folder = seenFrom(like, 0, like.time)
  folder.children = [...new Map(children.map((child) => [child.name, child])).values()].sort(byName)
  return Object.assign(folder, addPages(sink, pagesOfFolder(folder.children)))
}

/** Both folders' entries, at any depth. Of two files with one path, the second stays. */
function overlay(under: Seen | undefined, over: Seen, sink: Sink): Seen {
  if (!under?.children || !over.children) return over
  const merged = over.children.map((child) => overlay(seenAt(under, child.name), child, sink))
  return folderWith(over, [...under.children, ...merged], sink)
}

function withEntryIn(tree: Seen, [name, ...rest]: string[], entry: Seen, sink: Sink): Seen {
  const child = name === undefined ? entry : withEntryIn(seenAt(tree, name) as Seen, rest, entry, sink)
  return folderWith(tree, [...(tree.children ?? []), child], sink)
}

/** The folders of objects that git's `info/alternates` names, and their own alternates in turn. */
async function alternatesOf(objects: string, depth = 0): Promise<string[]> {
  const lines =
    depth > MAX_ALTERNATES_DEPTH ? [] : (await readText(readFromDisk, objects, 'info/alternates')).split('\n')
  const named = lines.filter((line) => line && !line.startsWith('#')).map((line) => follow(objects, line))
  const found = named.filter((folder) => statsAt(folder)?.isDirectory())
  return [...found, ...(await Promise.all(found.map((folder) => alternatesOf(folder, depth + 1)))).flat()]
}

/** The boundary for capturing a folder that will lie at `path`. The tree's `.belayignore` files apply to it there. */
function boundaryAt(tree: Seen, path: string, omits: PartBoundary['omits']): PartBoundary {
  const texts = []
  let rules = Rules.of(undefined)
  for (const folder of namesIn(path).map((_, depth, names) => names.slice(0, depth).join('/'))) {
    const own = seenAt(tree, folder)?.rules
    rules = rules.enter(folder, own)
    texts.push(own)
  }
  return { rules: rules.from(path), omits, signature: JSON.stringify([path, texts]) }
}

/** The `.git` folder to put in place of the pointer at `path`, or undefined if that cannot be replaced. */
async function gitFolderFor(tree: Seen, path: string, { root, sink, capture }: Context): Promise<Seen | undefined> {
  const { own, common } = await gitFoldersOf(readFromDisk, join(root, parentOf(path)))
  const isLinked = join(own, '.') !== join(common, '.')
  const stats = statsAt(join(own, 'HEAD')) && statsAt(join(common, 'objects')) && statsAt(own)
  // Another worktree that happens to lie in this one is no part of it, and would double the size of each copy.
  const isWanted = path === GIT || (!isLinked && own.includes('/modules/'))
  // Two reftables cannot be merged file by file.
  if (!stats || !isWanted || (isLinked && statsAt(join(common, 'reftable')))) return undefined
  const part = boundaryAt(tree, path, (inner) => NEVER.test(inner))
  if (part.rules.excludesAll) return undefined

  let folder = await capture(own, part)
  if (isLinked) {
    const omits = (inner: string) => NEVER.test(inner) || !SHARED.test(inner) || NOT_SHARED.test(inner)
    folder = overlay(folder, await capture(common, boundaryAt(tree, path, omits)), sink)
  }
  // In a copy, git would write through such a link into the original. It only reads `hooks`.
  if (folder.children?.some(({ name, type }) => type === 'link' && name !== 'hooks')) return undefined

  const borrowed = boundaryAt(tree, childPath(path, 'objects'), (inner) => !OBJECTS.test(inner))
  for (const dir of new Set(await alternatesOf(join(common, 'objects')))) {
    const objects = seenAt(folder, 'objects')
    if (objects) folder = withEntryIn(folder, [], overlay(await capture(dir, borrowed), objects, sink), sink)
  }
  for (const [dir, name] of [[common, 'config'] as const, [own, 'config.worktree'] as const]) {
    const file = seenAt(folder, name)
    if (!file) continue
    const text = withoutSettings(await readText(readFromDisk, dir, name), ['core.worktree', 'core.bare'])
    folder = withEntryIn(folder, [], { ...file, ...storeFile(sink, nameToBytes(text)), marks: NO_MARKS }, sink)
  }
  const time = Math.max(...(folder.children ?? []).map((child) => child.time))
  return { ...folder, name: GIT, mode: stats.mode & PERMISSIONS, time }
}

/** A folder's last capture, with a `.git` of its own for each worktree or submodule whose pointer was left out. */
export async function standalone(folder: Folder, progress: ProgressOptions): Promise<Capture & { skipped: Skipped[] }> {
  const { store, gcLease } = folder
  const root = realFolder(folder.key.root)
  const { tree: found, leftOut = [] } = folder.expectKnown()
  const skipped = leftOut.filter((each): each is Skipped => each.reason !== 'draft')
  const sink = new PackWriter(gcLease)
  const parts: Folder[] = []
  async function capture(dir: string, part: PartBoundary) {
    const outside = new Folder(store, dir, { part })
    parts.push(outside)
    await outside.capture(progress)
    return outside.expectKnown().tree
  }
  try {
    let tree = found
    const stillSkipped: Skipped[] = []
    for (const each of skipped) {
      const isPointer = each.reason === 'git_pointer' && lastName(each.path) === GIT
      const git = isPointer && (await gitFolderFor(found, each.path, { root, sink, capture }))
      if (git) tree = withEntryIn(tree, namesIn(parentOf(each.path)), git, sink)
      else stillSkipped.push(each)
    }
    if (tree === found) return { ...folder.captured, skipped }
    const captured = { ref: tree.id, capture: await folder.storeCapture(root, tree, sink) }
    await sink.finish(...treesOf(captured))
    await protectStored(gcLease, treesOf(captured))
    return { ...captured, tornFiles: tornFilesIn(tree), skipped: stillSkipped }
  } finally {
    await Promise.all([sink.settled(), ...parts.map((part) => part.close())])
  }
}
