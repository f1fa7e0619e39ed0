import { isAbsolutePath, lastName } from '../format/names.js'
import { Patterns } from '../patterns.js'
import { GIT, type Repository } from './repository.js'
import { tracks } from './tracked.js'

/** What git knows about a tree from outside it. As a `Repository`, it is empty if the tree holds its own. */
export interface OuterRules extends Repository {
  /** The text of the user's global excludes. */
  readonly global: string
  /** The way from the repository's top down to the tree: each folder's `.gitignore`, and the name of the next. */
  readonly above: readonly { readonly rules: string; readonly next: string }[]
}

export const NO_OUTER_RULES: OuterRules = { global: '', above: [], exclude: '', tracked: [] }

const areStrings = (...values: unknown[]) => values.every((value) => typeof value === 'string')

export function isOuterRules(value: unknown): value is OuterRules {
  const { global, above, exclude, tracked } = Object(value) as Record<string, unknown>
  const isStep = ({ rules, next }: Record<string, unknown>) =>
    areStrings(rules, next) && isAbsolutePath(`/${next as string}`)
  const isAbove = Array.isArray(above) && above.map(Object).every(isStep)
  return areStrings(global, exclude) && isAbove && Array.isArray(tracked) && tracked.every((path) => areStrings(path))
}

interface Scope {
  readonly patterns: Patterns
  /** Whether this folder or one above it is ignored. If so, only tracked files in it count, whatever its rules say. */
  readonly isMatched: boolean
  readonly repositories: readonly Repository[]
  /** How many characters of a path lead to the top of those repositories. */
  readonly start: number
}

const NO_SCOPE: Scope = { patterns: new Patterns(), isMatched: false, repositories: [], start: 0 }

/** What git ignores in one folder of a tree. */
export class GitIgnores {
  readonly #outer: OuterRules
  readonly #scope: Scope

  constructor(outer: OuterRules, scope = NO_SCOPE) {
    this.#outer = outer
    this.#scope = scope
  }

  /** Whether the folder is ignored, but for what is tracked in it. */
  get isMatched(): boolean {
    return this.#scope.isMatched
  }

  /** What git ignores inside a folder, given its `.gitignore` and, if it has a `.git`, its repository. */
  enter(folder: string, text: string | undefined, repository: Repository | undefined): GitIgnores {
    const around = this.#scopeAround(folder, repository)
    const patterns = around.isMatched ? around.patterns : around.patterns.enter(folder, text)
    return new GitIgnores(this.#outer, { ...around, patterns })
  }

  #scopeAround(folder: string, repository: Repository | undefined): Scope {
    // git's rules reach neither into its own folder nor into another repository.
    if (lastName(folder) === GIT) return NO_SCOPE
    if (folder && !repository) return { ...this.#scope, isMatched: this.matches(folder, true) }

    const outer = folder ? NO_OUTER_RULES : this.#outer
    const ignoreCase = repository?.ignoreCase ?? this.#outer.ignoreCase
    let patterns = new Patterns(ignoreCase).enter(folder, this.#outer.global).enter(folder, outer.exclude)
    let isMatched = false
    for (const { rules, next } of outer.above) {
      patterns = patterns.enter('', rules)
      isMatched ||= patterns.match(next, true)
      patterns = patterns.enter(next, undefined).from(next)
    }
    return {
      patterns: patterns.enter(folder, repository?.exclude),
      isMatched,
      repositories: repository ? [outer, repository] : [outer],
      start: folder ? folder.length + 1 : 0,
    }
  }

  /** Whether git would ignore a path if it were not tracked. */
  matches(path: string, isFolder: boolean): boolean {
    const { patterns, isMatched } = this.#scope
    return (isMatched || patterns.match(path, isFolder)) && lastName(path) !== GIT
  }

  /** Whether git tracks a path, or something in it. */
  tracks(path: string): boolean {
    const { repositories, start, patterns } = this.#scope
    return repositories.some(({ tracked }) => tracks(tracked, path.slice(start), patterns.ignoreCase))
  }

  ignores(path: string, isFolder: boolean): boolean {
    return this.matches(path, isFolder) && !this.tracks(path)
  }
}
