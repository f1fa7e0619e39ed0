import type { Entry } from 'belay'
import { getJson, urlOf } from '../api.js'

const MAX_CACHED_FOLDERS = 500

export type TreeRow = Entry & { readonly path: string; readonly depth: number }

/** By id. A folder's id is a ref to its content, so a folder that a step left alone is never asked for again. */
const folders = new Map<string, Entry[]>()

async function entriesOf(id: string, signal: AbortSignal): Promise<Entry[]> {
  const known = folders.get(id)
  if (known) return known
  const entries: Entry[] = []
  for (let after: number | undefined = 0; after !== undefined; ) {
    const page: { entries: Entry[]; next?: number } = await getJson(urlOf('tree', { at: id, after }), signal)
    entries.push(...page.entries)
    after = page.next
  }
  if (folders.size >= MAX_CACHED_FOLDERS) folders.clear()
  folders.set(
    id,
    entries.sort((a, b) => Number(b.type === 'folder') - Number(a.type === 'folder')),
  )
  return entries
}

/** The entries of a snapshot's top folder and of those that are open, in the order in which they are shown. */
export async function rowsOf(
  id: string,
  open: ReadonlySet<string>,
  signal: AbortSignal,
  prefix = '',
  depth = 0,
): Promise<TreeRow[]> {
  const rows = (await entriesOf(id, signal)).map(async (entry) => {
    const row = { ...entry, path: prefix + entry.name, depth }
    if (entry.type !== 'folder' || !open.has(row.path)) return row
    return [row, ...(await rowsOf(entry.id, open, signal, `${row.path}/`, depth + 1))]
  })
  return (await Promise.all(rows)).flat()
}

/** `a/b/c` gives `a` and `a/b`. */
export const foldersAbove = (path: string) => [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index))
