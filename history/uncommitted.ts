import { UsageError } from '../errors.js'
import type { Store } from '../store-adapters/store.js'
import { type Captured, diff, type Entry, type Files, listPaths, WorkTree } from '../workspace/index.js'
import type { Stage, Work } from './stages.js'

// Decides which files go into which new commit. Only paths that the session changed are looked at, so the user's own
// edits to other files stay out of the branch.

/** What the commit that the new ones go on top of already has. */
export interface Base {
  /** The index of the stage that last moved HEAD, or -1. */
  readonly movedIn: number
  /** The paths in which it differs from the seed's HEAD. */
  readonly committed: readonly string[]
  /** A sparse checkout lacks files that its commits have, and that is no removal. */
  readonly isSparse: boolean
  readonly isInSubmodule: (path: string) => boolean
  /** Which of some files of the seed differ from its HEAD. */
  readonly editedAmong: (files: Files) => Promise<string[]>
}

type Draft = Stage & { readonly tree: WorkTree; readonly paths: Set<string> }

async function changedPaths(store: Store, from: Captured, { ref, capture }: Captured): Promise<string[]> {
  const changes = await diff(store, from.ref, ref, { hideIgnored: true, baseCapture: from.capture, capture })
  return changes.map(({ path }) => path)
}

async function isSameIn(a: WorkTree, b: WorkTree, path: string): Promise<boolean> {
  const [first, second] = [await a.fileAt(path), await b.fileAt(path)]
  return first?.id === second?.id && first?.type === second?.type && first?.mode === second?.mode
}

/** The files of each stage's commit, and as `before`, those same paths as the seed had them. */
export async function planCommits(store: Store, { seed, stages }: Work, base: Base) {
  const { movedIn, committed, isSparse, isInSubmodule } = base
  const drafts = stages.map(
    (stage): Draft => ({ ...stage, tree: new WorkTree(store, stage.checkpoint), paths: new Set() }),
  )
  const last = drafts.at(-1)
  if (!last) return { before: new Map() as Files, commits: [] }

  const filesOf = async (tree: WorkTree, paths: Iterable<string>): Promise<Files> => {
    const files = new Map<string, Entry | undefined>()
    for (const path of paths) {
      if (isInSubmodule(path) || (await tree.isNested(path))) continue
      const file = await tree.fileAt(path)
      // The last rules count, so that a file which a later turn had git ignore is in no commit.
      if (!file || !(await last.tree.ignores(path))) files.set(path, file)
    }
    return files
  }

  const seeded = new WorkTree(store, seed)
  const writers = new Map<string, Draft>()
  const assign = (path: string, draft: Draft) => {
    draft.paths.add(path)
    writers.set(path, draft)
  }
  for (const [index, draft] of drafts.entries()) {
    for (const path of await changedPaths(store, drafts[index - 1]?.checkpoint ?? seed, draft.checkpoint)) {
      // The base may have a later version of the file, which an earlier one must not replace.
      if (index <= movedIn) writers.get(path)?.paths.delete(path)
      assign(path, draft)
    }
    if (index !== movedIn || isSparse) continue
    // HEAD can move and leave files as they are, as with `git reset`. The user's edits to those are not the session's.
    const left = await filesOf(
      seeded,
      committed.filter((path) => !writers.has(path)),
    )
    const edited = new Set(left.size > 0 ? await base.editedAmong(left) : [])
    for (const path of left.keys()) if (!edited.has(path) && !(await last.tree.ignores(path))) assign(path, draft)
  }

  const foreign: string[] = []
  for (const path of await changedPaths(store, seed, last.checkpoint)) {
    if (isInSubmodule(path) || (await last.tree.isNested(path))) foreign.push(path)
    const writer = writers.get(path)
    // It was written while git still ignored it.
    if (!writer || !(await isSameIn(writer.tree, last.tree, path))) assign(path, last)
  }
  if (foreign.length > 0) {
    const why = 'A branch cannot hold the changes in a submodule or another inner repository'
    throw new UsageError('invalid_argument', `${why}: ${listPaths(foreign)}. Use "belay apply" instead.`)
  }

  const commits = []
  for (const { checkpoint, title, tree, paths } of drafts)
    commits.push({ checkpoint, title, files: await filesOf(tree, paths) })
  for (const path of committed) writers.delete(path)
  return { before: await filesOf(seeded, writers.keys()), commits }
}
