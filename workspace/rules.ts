import { buffer } from 'node:stream/consumers'
import { SnapshotError } from '../errors.js'
import type { Store } from '../store-adapters/store.js'
import { contentOf } from './content/trees.js'
import { childPath, lastName, nameFromBytes, quotePath } from './format/names.js'
import type { Entry } from './format/pages.js'
import { GitIgnores, type OuterRules } from './git/ignores.js'
import { GIT, GITIGNORE, type Repository } from './git/repository.js'
import { Patterns } from './patterns.js'

export const BELAYIGNORE = '.belayignore'

/** The text of a folder's own rule files, by name. A `.git` entry shows as empty text. */
export type OwnRules = Readonly<Record<string, string>>

/** Where git's rules for a tree come from, besides its `.gitignore` files. */
export interface GitView {
  readonly outer: OuterRules
  /** Asked for each folder that has a `.git`. */
  repositoryAt(folder: string): Promise<Repository>
}

/** The entries of a folder that `Rules.enter` needs to know about. */
export const ruleNames = (gitignore: boolean) => (gitignore ? [BELAYIGNORE, GITIGNORE, GIT] : [BELAYIGNORE])

/** The ignore rules in force in one folder of a tree. */
export class Rules {
  readonly names: readonly string[]
  readonly git: GitIgnores | undefined
  readonly #belay: Patterns
  readonly #view: GitView | undefined

  private constructor(names: readonly string[], belay: Patterns, git?: GitIgnores, view?: GitView) {
    this.names = names
    this.git = git
    this.#belay = belay
    this.#view = view
  }

  /** The rules before the top folder of a tree is entered. Without a view, git's rules do not apply. */
  static of(view: GitView | undefined): Rules {
    return new Rules(ruleNames(!!view), new Patterns(), view && new GitIgnores(view.outer), view)
  }

  /** Whether the folder is excluded itself. */
  get excludesAll(): boolean {
    return this.names.length === 0
  }

  /** What `enter` needs for a folder with a `.git`. */
  repositoryIn(folder: string, own: OwnRules | undefined): Promise<Repository> | undefined {
    return own?.[GIT] === undefined ? undefined : this.#view?.repositoryAt(folder)
  }

  /** The rules inside a folder, given its own rule files. */
  enter(folder: string, own: OwnRules | undefined, repository?: Repository): Rules {
    if (!own && !this.git && this.#belay.isEmpty) return this
    if (folder && this.excludes(folder, true)) return new Rules([], new Patterns())
    return new Rules(
      this.names,
      // To git a lone CR ends no line, so a file saved that way would exclude nothing.
      this.#belay.enter(folder, own?.[BELAYIGNORE]?.replace(/\r\n?/g, '\n')),
      this.git?.enter(folder, own?.[GITIGNORE], repository),
      this.#view,
    )
  }

  /** The `.belayignore` rules inside `folder`, for paths that are relative to it. */
  from(folder: string): Rules {
    const inside = this.enter(folder, undefined)
    return new Rules(inside.names, inside.#belay.from(folder))
  }

  excludes(path: string, isFolder: boolean): boolean {
    if (!this.git && this.#belay.isEmpty) return this.excludesAll
    // A snapshot must carry its rules: they tell a restore what to leave alone.
    if (!isFolder && lastName(path) === BELAYIGNORE) return false
    return this.#belay.match(path, isFolder) || !!this.git?.ignores(path, isFolder)
  }

  excludesWithoutGit(path: string, isFolder: boolean): boolean {
    return this.#belay.match(path, isFolder)
  }

  /** Whether a capture keeps a file for the rules in it, even if it is excluded. */
  needs(name: string): boolean {
    return name === GITIGNORE && !!this.git && !this.git.isMatched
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

/** UTF-16 and UTF-32 show by their byte order mark, or by the NULs around any ASCII. */
const WIDE_TEXT = /^\udcff\udcfe|^\udcfe\udcff|\0/
const RULE_NOT_IN_UTF8 = /^(?!\ufeff?#).*[\udc80-\udcff]/mu

/** Refuses a rule file in the wrong encoding. Its rules would match nothing, and excluded files would be stored. */
export function checkRuleText(file: string, text: string): void {
  const refusal = (why: string) => new SnapshotError('capture_failed', `${quotePath(file)} ${why}`)
  if (WIDE_TEXT.test(text))
    throw refusal('is saved as UTF-16 or UTF-32, or holds a NUL, so its rules would not work. Save it as UTF-8.')
  // git matches such bytes as they are, so they are allowed in its files.
  if (lastName(file) === BELAYIGNORE && RULE_NOT_IN_UTF8.test(text))
    throw refusal(
      "has a rule that is not in UTF-8. Save it as UTF-8. If a file's name is not, write ? for each odd byte.",
    )
}
