import type { Store } from '../../store-adapters/store.js'
import { storeFile } from '../capture/stored.js'
import { isSameContent } from '../compare.js'
import type { Sink } from '../content/framer.js'
import { bytesOf } from '../content/trees.js'
import type { Entry, Part } from '../format/pages.js'
import { conflictsIn, mergeLines } from './lines.js'

/** A larger file is merged only if one side has left it alone. */
export const MAX_MERGED_BYTES = 64 * 1024 * 1024

const NOWHERE: Sink = { add() {}, ready: async () => {} }

export interface MergedFile {
  readonly entry: Entry
  /** The lines that conflict, if any do. The entry then has them between markers. */
  readonly conflict?: string | undefined
}

/** The files of one merge: those in the store, and those that it has read from disk or made. */
export class Contents {
  readonly #held = new Map<string, Buffer>()

  constructor(readonly store: Store) {}

  add(bytes: Buffer): Part {
    const part = storeFile(NOWHERE, bytes)
    this.#held.set(part.id, bytes)
    return part
  }

  /** Stores this entry's content, if it is one of those held here. */
  storeIn(sink: Sink, { id }: Entry): void {
    const bytes = this.#held.get(id)
    if (bytes) storeFile(sink, bytes)
  }

  holds = (entry: Entry | undefined) => !!entry && this.#held.has(entry.id)

  /** Without a base, both sides added the file. Undefined for what has no lines, such as a binary file or a link. */
  async merge(ours: Entry, base: Entry | undefined, theirs: Entry, path: string): Promise<MergedFile | undefined> {
    // A mode that only we changed stays.
    const mode = theirs.mode === base?.mode ? ours.mode : theirs.mode
    if (isSameContent(ours, base)) return { entry: { ...theirs, mode } }
    if (isSameContent(theirs, base) || isSameContent(theirs, ours)) return { entry: { ...ours, mode } }

    const sides = [ours, base, theirs]
    if (sides.some((side) => side && (side.type !== 'file' || side.size > MAX_MERGED_BYTES))) return undefined
    const texts = await Promise.all(sides.map(async (side) => (side ? this.#read(side, path) : Buffer.alloc(0))))
    if (texts.some((text) => text.includes(0))) return undefined
    const { bytes, hasConflicts } = await mergeLines(...(texts as [Buffer, Buffer, Buffer]))
    const entry = { name: theirs.name, type: 'file', mode, ...this.add(bytes) } as const
    return { entry, conflict: hasConflicts ? conflictsIn(bytes) : undefined }
  }

  async #read(entry: Entry, path: string) {
    return this.#held.get(entry.id) ?? bytesOf(this.store, entry, path)
  }
}
