import { mapAhead } from '../../async/iterables.js'
import { hasKind } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import { childPath, pathsOf } from '../format/names.js'
import { EMPTY_REF, type Entry, isChunk, MAX_PATH, type Page, type Part, type SnapshotRef } from '../format/pages.js'
import { findRoot, readPage } from './trees.js'

/** A snapshot that is not whole. */
export interface Fault {
  readonly ref: SnapshotRef
  readonly paths: string[]
  /** Whether a page is lost, so that nobody knows which objects were below it. */
  readonly hidesMore: boolean
}

/** A missing or damaged object, by the path that needs it. */
type Gap = { readonly path: string; readonly isPage: boolean }

export interface Reached extends Part {
  readonly isPage: boolean
}

/** What lies below a page, with paths relative to it. */
interface Summary {
  readonly gaps: readonly Gap[]
  readonly size: number
  readonly first: string
  readonly last: string
  readonly longestPath: number
}

const MAX_GAPS = 1000
const LOST_CHUNK: readonly Gap[] = [{ path: '', isPage: false }]
const LOST_PAGE: readonly Gap[] = [{ path: '', isPage: true }]
const NONE: readonly Gap[] = []

/** Visits every object that snapshots need, and checks sizes and order. A shared page is visited only once. */
export class Reachability {
  readonly #store: Store
  readonly #isThere: (object: Reached) => boolean
  readonly #skip: ReadonlySet<string> | undefined
  readonly #seen = { folder: new Map<string, Summary>(), file: new Map<string, Summary>() }

  /** `isThere` is asked about each chunk, and about each page that could be read. Folders in `skip` count as whole. */
  constructor(store: Store, isThere: (object: Reached) => boolean, skip?: ReadonlySet<string>) {
    this.#store = store
    this.#isThere = isThere
    this.#skip = skip
  }

  /** For a walk that only takes note of objects, and takes each to be there. */
  static visiting(store: Store, visit: (object: Reached) => unknown, skip?: ReadonlySet<string>): Reachability {
    const isThere = (object: Reached) => {
      visit(object)
      return true
    }
    return new Reachability(store, isThere, skip)
  }

  *wholeFolders(): Generator<string> {
    for (const [id, { gaps }] of this.#seen.folder) if (gaps.length === 0) yield id
  }

  async faultsIn(refs: Iterable<SnapshotRef>): Promise<Fault[]> {
    const faults: Fault[] = []
    const isNew = (ref: SnapshotRef) => !this.#skip?.has(ref)
    // A checkpoint's new pages are mostly stored with its root, so reading roots ahead hides nearly every round trip.
    const open = async (ref: SnapshotRef) => ({ ref, root: await findRoot(this.#store, ref).catch(ignoreDamage) })
    for await (const { ref, root } of mapAhead([...refs].filter(isNew), open)) {
      const gaps = root ? (await this.#below(root, 'folder')).gaps : LOST_PAGE
      if (gaps.length === 0) continue
      faults.push({
        ref,
        paths: [...new Set(pathsOf(gaps))].sort(),
        hidesMore: gaps.some(({ isPage }) => isPage),
      })
    }
    return faults
  }

  async #below(part: Part, type: 'folder' | 'file'): Promise<Summary> {
    const blank = { gaps: NONE, size: part.size, first: '', last: '', longestPath: 0 }
    if (type === 'folder' && this.#skip?.has(part.id)) return blank
    if (type === 'file' && isChunk(part)) return { ...blank, gaps: this.#chunk(part) }
    let summary = this.#seen[type].get(part.id)
    if (!summary) {
      const page = await readPage(this.#store, part, type, '').catch(ignoreDamage)
      const isThere = page && (part.id === EMPTY_REF || this.#isThere({ id: part.id, size: part.size, isPage: true }))
      if (!isThere) return { ...blank, gaps: LOST_PAGE }
      summary = page.kind === 'entries' ? await this.#entries(page.entries, page.size) : await this.#parts(page)
      this.#seen[type].set(part.id, summary)
    }
    return summary.size === part.size && summary.longestPath <= MAX_PATH ? summary : { ...blank, gaps: LOST_PAGE }
  }

  #chunk({ id, size }: Part): readonly Gap[] {
    return this.#isThere({ id, size, isPage: false }) ? NONE : LOST_CHUNK
  }

  async #entries(entries: readonly Entry[], size: number): Promise<Summary> {
    const gaps: Gap[] = []
    let longestPath = 0
    for (const entry of entries) {
      const { name, type } = entry
      const below = type === 'link' || (type === 'file' && isChunk(entry)) ? undefined : await this.#below(entry, type)
      longestPath = Math.max(longestPath, name.length + (below?.longestPath ? below.longestPath + 1 : 0))
      for (const { path, isPage } of below?.gaps ?? (type === 'file' ? this.#chunk(entry) : NONE)) {
        gaps.push({ path: childPath(name, path), isPage })
      }
    }
    return { gaps: trim(gaps), size, first: entries[0]?.name ?? '', last: entries.at(-1)?.name ?? '', longestPath }
  }

  async #parts({ kind, parts, size }: Page & { kind: 'folder' | 'file' }): Promise<Summary> {
    const gaps: Gap[] = []
    let [first, last, longestPath] = ['', '', 0]
    for (const part of parts) {
      const below = await this.#below(part, kind)
      gaps.push(...below.gaps, ...(below.first && below.first <= last ? LOST_PAGE : NONE))
      first ||= below.first
      last = below.last || last
      longestPath = Math.max(longestPath, below.longestPath)
    }
    return { gaps: trim(gaps), size, first, last, longestPath }
  }
}

/** Lost pages come first, so that cutting the list short never hides that there is one. */
const trim = (gaps: Gap[]) => (gaps.length === 0 ? NONE : gaps.sort((a, b) => +b.isPage - +a.isPage).slice(0, MAX_GAPS))

export function ignoreDamage(error: unknown): undefined {
  if (!hasKind(error, 'damaged')) throw error
}
