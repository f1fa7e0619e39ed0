import { groupInto } from '../../async/iterables.js'
import { type Edit, isFolder, isSameContent } from '../compare.js'
import { addPages } from '../content/framer.js'
import type { GcLease } from '../content/gc-lease.js'
import { PackWriter } from '../content/pack-writer.js'
import { protectStored } from '../content/protect.js'
import { readEntries, readRoot } from '../content/trees.js'
import { byName, childPath } from '../format/names.js'
import { EMPTY_REF, type Entry, pagesOfFolder, type SnapshotRef } from '../format/pages.js'
import type { Contents } from './contents.js'

const NEW_FOLDER = { type: 'folder', mode: 0o755 } as const

/** Stores a snapshot with some edits made. One whose `before` the snapshot does not have is passed over. */
export async function overlay(
  gcLease: GcLease,
  ref: SnapshotRef,
  edits: readonly Edit[],
  contents?: Contents,
): Promise<SnapshotRef> {
  if (edits.length === 0) return ref
  const { store } = gcLease
  const sink = new PackWriter(gcLease)

  async function entriesOf(folder: Entry | undefined, path: string, inner: readonly Edit[]): Promise<Entry[]> {
    const entries = new Map((folder ? await readEntries(store, [folder], path) : []).map((each) => [each.name, each]))
    const byChild = new Map<string, Edit[]>()
    for (const edit of inner)
      groupInto(byChild, edit.path.slice(path ? path.length + 1 : 0).split('/', 1)[0] as string, edit)
    for (const [name, some] of byChild) {
      const entry = await edited(entries.get(name), childPath(path, name), some)
      if (entry) entries.set(name, { ...entry, name })
      else entries.delete(name)
    }
    return [...entries.values()].sort(byName)
  }

  async function edited(old: Entry | undefined, path: string, some: readonly Edit[]) {
    const matches = ({ before }: Edit) => (isFolder(before) ? isFolder(old) : isSameContent(before, old))
    const own = some.find((edit) => edit.path === path && matches(edit))
    const next = own ? own.after : old
    if (next && !isFolder(next)) {
      contents?.storeIn(sink, next)
      return next
    }
    const inner = some.filter((edit) => edit.path !== path)
    const entries = await entriesOf(isFolder(old) ? old : undefined, path, inner)
    if (!next && entries.length === 0) return undefined
    return { ...NEW_FOLDER, ...next, ...addPages(sink, pagesOfFolder(entries)) }
  }

  async function write() {
    const root = ref === EMPTY_REF ? undefined : await readRoot(store, ref)
    return addPages(sink, pagesOfFolder(await entriesOf(root, '', edits))).id
  }
  const id = await write().finally(sink.settled)
  await sink.finish(id)
  await protectStored(gcLease, [id])
  return id
}
