import { createRequire } from 'node:module'
import { buffer } from 'node:stream/consumers'
import type { Ignore, Options } from 'ignore'
import type { Store } from '../store-adapters/store.js'
import { contentOf } from './content/trees.js'
import { childPath, lastName, nameFromBytes } from './format/names.js'
import type { Entry } from './format/pages.js'

export const BELAYIGNORE = '.belayignore'
export const GITIGNORE = '.gitignore'
export const GIT = '.git'
export const GIT_EXCLUDE = '.git/info/exclude'

/** The text of a folder's own rule files, by name. A `.git` entry shows as empty text. */
export type OwnRules = Readonly<Record<string, string>>

/** One rule file, and the length of the path that leads to it. */
type Layer = { readonly start: number; readonly matcher: Ignore }

/** The library loads on first use: most commands meet no rules. */
function compile(rules: string | Ignore): Ignore {
  const ignore = createRequire(import.meta.url)('ignore') as (options: Options) => Ignore
  return ignore({ ignorecase: false }).add(rules)
}

/** As in git, the deepest file that has something to say decides. */
function isIgnored(layers: readonly Layer[], path: string): boolean {
  for (const { start, matcher } of layers) {
    const { ignored, unignored } = matcher.test(path.slice(start))
    if (ignored || unignored) return ignored
  }
  return false
}

function layersInside(layers: readonly Layer[], folder: string, text: string | undefined): readonly Layer[] {
  // If a deeper file took this folder back, a layer that ignores it must not go on to ignore all that it holds.
  const outer = layers.map(({ start, matcher }) => {
    const path = folder.slice(start)
    if (!path || !matcher.ignores(`${path}/`)) return { start, matcher }
    return { start, matcher: compile(matcher).add([`!/${path.replace(/[\\*?[\] ]/g, '\\$&')}/`]) }
  })
  return text ? [{ start: folder ? folder.length + 1 : 0, matcher: compile(text) }, ...outer] : outer
}

/** The ignore rules in force in one folder of a tree. */
export class Rules {
  /** The entries of a folder that `enter` needs to know about. */
  readonly names: readonly string[]
  /** Whether the folder is excluded itself. */
  readonly excludesAll: boolean
  readonly #belay: readonly Layer[]
  readonly #git: readonly Layer[]

  private constructor(names: readonly string[], belay: readonly Layer[], git: readonly Layer[], excludesAll = false) {
    this.names = names
    this.#belay = belay
    this.#git = git
    this.excludesAll = excludesAll
  }

  /** The rules outside a tree. With `git`, the text of the repository's exclude file, `.gitignore` files count too. */
  static of(git: string | undefined): Rules {
    const names = [BELAYIGNORE, ...(git === undefined ? [] : [GITIGNORE, GIT])]
    return new Rules(names, [], layersInside([], '', git))
  }

  enter(folder: string, own: OwnRules | undefined): Rules {
    if (!own && this.#belay.length + this.#git.length === 0) return this
    if (folder && this.excludes(folder, true)) return new Rules([], [], [], true)
    // git's rules reach neither into its own folder nor into another repository.
    const git = folder && (own?.[GIT] !== undefined || lastName(folder) === GIT) ? [] : this.#git
    return new Rules(
      this.names,
      // To git a lone CR ends no line, so a file saved that way would exclude nothing.
      layersInside(this.#belay, folder, own?.[BELAYIGNORE]?.replace(/\r\n?/g, '\n')),
      layersInside(git, folder, own?.[GITIGNORE]),
    )
  }

  excludes(path: string, isFolder: boolean): boolean {
    if (this.#belay.length + this.#git.length === 0) return this.excludesAll
    const name = lastName(path)
    // A snapshot must carry its rules: they tell a restore what to leave alone.
    if (name === BELAYIGNORE && !isFolder && this.names.includes(name)) return false
    const marked = isFolder ? `${path}/` : path
    return isIgnored(this.#belay, marked) || (name !== GIT && isIgnored(this.#git, marked))
  }
}

/** A folder's own rules, given those of its entries that `Rules.names` asks for. */
export async function readOwnRules<T extends Pick<Entry, 'name' | 'type'>>(
  entries: readonly (T | undefined)[],
  read: (file: T) => Promise<Buffer | undefined> | Buffer | undefined,
): Promise<OwnRules | undefined> {
  let own: OwnRules | undefined
  for (const entry of entries) {
    if (!entry || (entry.name !== GIT && entry.type !== 'file')) continue
    const bytes = entry.name === GIT ? Buffer.alloc(0) : await read(entry)
    if (bytes) own = { ...own, [entry.name]: nameFromBytes(bytes) }
  }
  return own
}

export const readStoredRules = (store: Store, folder: string, entries: readonly (Entry | undefined)[]) =>
  readOwnRules(entries, (file) => buffer(contentOf(store, file, childPath(folder, file.name))))
