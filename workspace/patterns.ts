import { createRequire } from 'node:module'
import type { Ignore, Options } from 'ignore'
import { toByteString } from './git/tracked.js'

/** One rule file. It sees a path without its first `start` characters, and with `prefix` before it. */
type Layer = { readonly start: number; readonly prefix: string; readonly matcher: Ignore }

/** git matches bytes, and folds case only in ASCII. So map each other byte to a character that has no case. */
const asGitSees = (text: string) =>
  toByteString(text).replace(/[\x80-\xff]/g, (byte) => String.fromCharCode(0xf000 + byte.charCodeAt(0)))

const seenBy = ({ start, prefix }: Layer, path: string) => prefix + asGitSees(path.slice(start))

/** The rule files of one kind that are in force in a folder, deepest first. They have the syntax of `.gitignore`. */
export class Patterns {
  readonly ignoreCase: boolean
  readonly #layers: readonly Layer[]

  constructor(ignoreCase = false, layers: readonly Layer[] = []) {
    this.ignoreCase = ignoreCase
    this.#layers = layers
  }

  get isEmpty(): boolean {
    return this.#layers.length === 0
  }

  /** As in git, the deepest file with a matching rule decides. */
  match(path: string, isFolder: boolean): boolean {
    for (const layer of this.#layers) {
      const { ignored, unignored } = layer.matcher.test(seenBy(layer, isFolder ? `${path}/` : path))
      if (ignored || unignored) return ignored
    }
    return false
  }

  /** The patterns inside a folder that they do not ignore, given the text of that folder's rule file. */
  enter(folder: string, text: string | undefined): Patterns {
    // If a deeper rule re-included this folder, an outer layer that ignores it must not ignore its contents.
    const layers = this.#layers.map((layer) => {
      const path = seenBy(layer, folder && `${folder}/`)
      if (!path || !layer.matcher.ignores(path)) return layer
      return { ...layer, matcher: this.#compile(layer.matcher).add([`!/${path.replace(/[\\*?[\] ]/g, '\\$&')}`]) }
    })
    const matcher = text && this.#compile(asGitSees(text.replace(/^\ufeff/, '')))
    if (matcher) layers.unshift({ start: folder ? folder.length + 1 : 0, prefix: '', matcher })
    return new Patterns(this.ignoreCase, layers)
  }

  /** These patterns, for paths that are relative to `folder`. It must have been entered. */
  from(folder: string): Patterns {
    const layers = this.#layers.map((layer) => ({ ...layer, start: 0, prefix: seenBy(layer, `${folder}/`) }))
    return new Patterns(this.ignoreCase, layers)
  }

  /** The library loads on first use: most commands meet no rules. */
  #compile(rules: string | Ignore): Ignore {
    const ignore = createRequire(import.meta.url)('ignore') as (options: Options) => Ignore
    return ignore({ ignorecase: this.ignoreCase }).add(rules)
  }
}
