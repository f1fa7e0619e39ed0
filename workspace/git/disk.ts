import { readFileSync, type Stats, statSync } from 'node:fs'
import { join } from 'node:path'
import { judgedStamp, type Stamp, stampOf } from '../disk/stamps.js'
import { idOf } from '../format/bytes.js'
import { childPath, native, parentOf } from '../format/names.js'
import type { GitView } from '../rules.js'
import type { OuterRules } from './ignores.js'
import { type ReadFile, type Repository, readRepository } from './repository.js'
import { trackedByOne } from './tracked.js'

/** As git does, this goes on without a file that it cannot read. */
function orNothing<T>(read: () => T): T | undefined {
  try {
    return read()
  } catch {
    return undefined
  }
}

/** Links are followed. */
export const statsAt = (path: string) => orNothing(() => statSync(native(path), { throwIfNoEntry: false }))
const ifFile = (stats: Stats | undefined) => (stats?.isFile() ? stats : undefined)

export const readFromDisk: ReadFile = async (path) =>
  (ifFile(statsAt(path)) && orNothing(() => readFileSync(native(path)))) ?? Buffer.alloc(0)

/** Caches the result of `load` until one of the files that it read has changed. */
export function untilFilesChange<T>(load: (read: ReadFile) => Promise<T>): () => Promise<T> {
  let last: { value: T; stamps: [string, Stamp][] } | undefined
  const isAsRead = ([path, stamp]: [string, Stamp]) => {
    const stats = ifFile(statsAt(path))
    return stamp === (stats ? stampOf(stats) : 0)
  }
  return async () => {
    if (last?.stamps.every(isAsRead)) return last.value
    const stamps: [string, Stamp][] = []
    const value = await load((path) => {
      const [now, stats] = [Date.now(), ifFile(statsAt(path))]
      stamps.push([path, stats ? judgedStamp(stats, now) : 0])
      return readFromDisk(path)
    })
    last = { value, stamps }
    return value
  }
}

/** The repositories whose rules a capture used, by top folder. The stat cache on disk keeps only their digests. */
export type Consulted = ReadonlyMap<string, Repository | string>

/** The outer rules count as one more repository, under a name that no folder has. */
const OUTER = '..'

const settingsOf = (repository: Repository) => JSON.stringify({ ...repository, tracked: undefined })

export const digestOf = (repository: Repository | string) =>
  typeof repository === 'string'
    ? repository
    : idOf(Buffer.from(settingsOf(repository) + repository.tracked.join('\0')))

/** The paths that one state of a repository may ignore and the other not. Undefined if that could be any path. */
function affectedBy(before: Repository | string, after: Repository): string[] | undefined {
  if (before === after) return []
  if (typeof before === 'string') return before === digestOf(after) ? [] : undefined
  return settingsOf(before) === settingsOf(after) ? trackedByOne(before.tracked, after.tracked) : undefined
}

/** git's rules for a folder, as one capture finds them. */
export interface GitOnDisk extends GitView {
  readonly consulted: ReadonlyMap<string, Repository>
  /** The folders to list again, because git has begun or ceased to track something in them. Undefined for all. */
  readonly outdated: readonly string[] | undefined
}

/** Follows the repositories in a folder from one capture to the next. While they do not change, it reads nothing. */
export class Repositories {
  readonly #readers = new Map<string, () => Promise<Repository>>()

  async look(root: string, outer: OuterRules, earlier: Consulted = new Map()): Promise<GitOnDisk> {
    const consulted = new Map<string, Repository>([[OUTER, outer]])
    const repositoryAt = async (folder: string) => {
      const repository = consulted.get(folder) ?? (await this.#read(join(root, folder)))
      consulted.set(folder, repository)
      return repository
    }
    const outdated = new Set<string>()
    for (const [folder, before] of earlier) {
      const paths = affectedBy(before, await repositoryAt(folder))
      if (!paths) return { outer, repositoryAt, consulted, outdated: undefined }
      for (let path of paths.map((inner) => childPath(folder === OUTER ? '' : folder, inner)))
        while (path) outdated.add((path = parentOf(path)))
    }
    return { outer, repositoryAt, consulted, outdated: [...outdated] }
  }

  #read(top: string): Promise<Repository> {
    const reader = this.#readers.get(top) ?? untilFilesChange((read) => readRepository(read, top))
    this.#readers.set(top, reader)
    return reader()
  }
}
