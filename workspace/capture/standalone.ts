import { realFolder, type Skipped } from '../boundary.js'
import { PackWriter } from '../content/pack-writer.js'
import { protectStored } from '../content/protect.js'
import { TORN } from '../format/times.js'
import { graftRepositories, type Part } from '../git/graft.js'
import type { Watched } from '../seen.js'
import { type Capture, CapturedFolder } from './folder.js'
import { treesOf } from './stored.js'
import { filesMarked } from './times.js'

/** A folder's last capture, with a `.git` of its own for each worktree or submodule whose pointer was left out. */
export async function standalone(folder: CapturedFolder, watched: Watched): Promise<Capture & { skipped: Skipped[] }> {
  const { store, gcLease } = folder
  const root = realFolder(folder.key.root)
  const { tree: found, leftOut = [] } = folder.expectKnown()
  const skipped = leftOut.filter((each): each is Skipped => each.reason !== 'draft')
  const pointers = skipped.filter(({ reason }) => reason === 'git_pointer').map(({ path }) => path)
  const sink = new PackWriter(gcLease)
  const parts: CapturedFolder[] = []
  async function capture(dir: string, part: Part) {
    const outside = new CapturedFolder(store, dir, { part })
    parts.push(outside)
    await outside.capture(watched)
    return outside.expectKnown().tree
  }
  try {
    const { tree, grafted } = await graftRepositories(found, pointers, { root, sink, capture })
    if (grafted.length === 0) return { ...folder.captured, skipped }
    const captured = { ref: tree.id, capture: await folder.storeCapture(root, tree, sink) }
    await sink.finish(...treesOf(captured))
    await protectStored(gcLease, treesOf(captured))
    const tornFiles = [...filesMarked(tree, TORN)]
    return { ...captured, tornFiles, skipped: skipped.filter(({ path }) => !grafted.includes(path)) }
  } finally {
    await Promise.all([sink.settled(), ...parts.map((part) => part.close())])
  }
}
