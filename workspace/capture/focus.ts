import { inBatches } from '../disk/pool.js'
import { childPath, namesIn } from '../format/names.js'
import { pacedEach } from '../pacing.js'
import type { Located, Seen } from '../seen.js'

const NO_NAMES: ReadonlyMap<string, Focus> = new Map()

/** The paths that a scan must look at, as a tree. All else is taken from the stat cache. */
export class Focus {
  #names: Map<string, Focus> | undefined
  /** Whether, if this is a folder, its names must be listed again. */
  list = false

  get names(): ReadonlyMap<string, Focus> {
    return this.#names ?? NO_NAMES
  }

  add(path: string): Focus {
    return namesIn(path).reduce<Focus>((focus, name) => {
      const inner = focus.names.get(name) ?? new Focus()
      focus.#names = (focus.#names ?? new Map<string, Focus>()).set(name, inner)
      return inner
    }, this)
  }
}

const STAMP_COST = 0.004
/** Large folders are cut up, so that workers can share them. */
const STRETCH = 512

function* stretchesUnder(folder: Located): Generator<{ path: string; entries: Seen[] }> {
  for (let stack = [folder], next; (next = stack.pop()); ) {
    const {
      path,
      entry: { children = [] },
    } = next
    for (let at = 0; at < children.length; at += STRETCH) yield { path, entries: children.slice(at, at + STRETCH) }
    for (const entry of children) if (entry.children) stack.push({ path: childPath(path, entry.name), entry })
  }
}

/** Adds to the focus every known entry under a folder whose stamp has changed, or proves nothing. */
export async function focusOnChanges(
  focus: Focus,
  root: string,
  folder: Located,
  signal: AbortSignal | undefined,
): Promise<void> {
  const stretches: { path: string; entries: Seen[] }[] = []
  await pacedEach(stretchesUnder(folder), (stretch) => stretches.push(stretch))
  await inBatches(
    stretches,
    ({ entries }) => entries.length * STAMP_COST,
    async (batch, run) => {
      const listings = batch.map(({ path, entries }) => ({
        folder: childPath(root, path),
        names: entries.map(({ name }) => name).join('/'),
      }))
      const stamps = await run('stampAll', listings)
      let at = 0
      for (const { path, entries } of batch) {
        for (const { name, stamp } of entries) if (stamps[at++] !== stamp) focus.add(childPath(path, name)).list = true
      }
    },
    signal,
  )
}
