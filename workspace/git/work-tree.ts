import type { Store } from '../../store-adapters/store.js'
import type { Captured } from '../capture/stored.js'
import { findEntry, readRoot } from '../content/trees.js'
import { gitRulesOf, outerRulesOf } from '../diff.js'
import { childPath, lastName, parentOf } from '../format/names.js'
import type { Entry } from '../format/pages.js'
import { type Rules, readStoredRules } from '../rules.js'
import { GIT } from './repository.js'

function cached<T>(load: (path: string) => Promise<T>): (path: string) => Promise<T> {
  const known = new Map<string, Promise<T>>()
  return (path) => known.get(path) ?? (known.set(path, load(path)).get(path) as Promise<T>)
}

/** A snapshot as git would see it. It answers for many single paths, and looks at each folder once. */
export class WorkTree {
  constructor(
    private readonly store: Store,
    private readonly files: Captured,
  ) {}

  readonly #entryAt = cached(async (path): Promise<Entry | undefined> => {
    if (!path) return readRoot(this.store, this.files.ref)
    const folder = await this.#entryAt(parentOf(path))
    return folder?.type === 'folder' ? findEntry(this.store, folder, lastName(path), parentOf(path)) : undefined
  })

  readonly #rulesIn = cached(async (folder): Promise<Rules> => {
    const around = await (folder ? this.#rulesIn(parentOf(folder)) : this.#outerRules())
    const entries = await Promise.all(around.names.map((name) => this.#entryAt(childPath(folder, name))))
    const own = await readStoredRules(this.store, folder, entries)
    return around.enter(folder, own, await around.repositoryIn(folder, own))
  })

  async #outerRules(): Promise<Rules> {
    const { ref, capture } = this.files
    const outer = await outerRulesOf(this.store, [ref, ref], { baseCapture: capture, capture })
    return gitRulesOf(this.store, [ref, ref], outer)[0]
  }

  /** The file or link at a path. */
  async fileAt(path: string): Promise<Entry | undefined> {
    const entry = await this.#entryAt(path)
    return entry?.type === 'folder' ? undefined : entry
  }

  /** Whether git would ignore a file at this path, or `.belayignore` exclude it. */
  async ignores(path: string): Promise<boolean> {
    return (await this.#rulesIn(parentOf(path))).excludes(path, false)
  }

  /** Whether a path is in a repository below the top one. */
  async isNested(path: string): Promise<boolean> {
    const folder = parentOf(path)
    return !!folder && (!!(await this.#entryAt(childPath(folder, GIT))) || this.isNested(folder))
  }
}
