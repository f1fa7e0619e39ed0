import { resolve } from 'node:path'
import { hasKind, SnapshotError, UsageError } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import { isSigned } from '../capture/source.js'
import { type Captured, readCapture } from '../capture/stored.js'
import { isHere, realFolder } from '../disk/folders.js'
import { cleanPath, quotePath } from '../format/names.js'
import { envWithout, type Git, gitIn, unlessRefused } from './command.js'
import { readFromDisk } from './disk.js'
import { readText } from './repository.js'

/** Set inside a hook, for one, these would lead git to another repository. */
const LOCATING = /^GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|NAMESPACE|.*OBJECT_DIRECTOR.*|QUARANTINE_PATH)$/
const NOBODY = 'Belay <belay@localhost>'

/** Where some files came from. `folder` is set only if this store captured it, and it is still there. */
export async function provenanceOf(store: Store, { ref, capture }: Captured) {
  if (capture === undefined) return {}
  const { source, outer } = await readCapture(store, ref, capture)
  const [root] = source.paths
  const isTrusted = (await isSigned(store, source)) && isHere({ root, identity: source.identity })
  return {
    folder: isTrusted ? root : undefined,
    /** The way from its repository's top down to the folder. Undefined if it was no part of a repository. */
    prefix: outer?.above.map(({ next }) => next).join('/'),
  }
}

/** A user's repository, which is to get a branch. Only objects and that one ref are ever written to it. */
export class Destination {
  private constructor(
    readonly dir: string,
    /** The way from the repository's top down to `dir`. */
    readonly prefix: string,
    readonly git: Git,
  ) {}

  static async open(given: string): Promise<Destination> {
    const [dir, env] = [realFolder(given), envWithout(LOCATING)]
    const find = (what: string) => gitIn(dir, env)(['rev-parse', what])
    const gitDir = await find('--absolute-git-dir').catch((error: unknown) => {
      if (!hasKind(error, 'write_failed')) throw error
      throw new UsageError('invalid_argument', `${quotePath(dir)} is in no usable repository. ${error.message}`)
    })
    // In a subfolder, `git index-pack` would lose the way to a repository that git had found by itself.
    return new Destination(dir, cleanPath(await find('--show-prefix')), gitIn(dir, { ...env, GIT_DIR: gitDir }))
  }

  #ask(...args: string[]): Promise<string | undefined> {
    return this.git(args).catch(unlessRefused)
  }

  /** Where git keeps one of its files, which for a linked worktree may be in another folder. */
  async pathOf(name: string): Promise<string> {
    return resolve(this.dir, await this.git(['rev-parse', '--git-path', name]))
  }

  async settings(names: string): Promise<[name: string, value: string][]> {
    const listing = (await this.#ask('config', '-z', '--get-regexp', names)) ?? ''
    return Array.from(listing.matchAll(/([^\0\n]+)(?:\n([^\0]*))?\0/g), ([, name = '', value = 'true']) => [
      name,
      value,
    ])
  }

  /** The user's name and address, and their time zone. */
  async identity(role: 'AUTHOR' | 'COMMITTER'): Promise<{ who: string; zone: string }> {
    const [, who = NOBODY, zone = '+0000'] =
      /(.*) \d+ (\S+)/.exec((await this.#ask('var', `GIT_${role}_IDENT`)) ?? '') ?? []
    return { who, zone }
  }

  /** The commits that were checked out during the second of a time, newest first. git's records are no finer. */
  async headsAt(time: number): Promise<string[]> {
    const second = Math.floor(time / 1000)
    // A line of the reflog is the commit before, the commit after, who moved HEAD, and when.
    const log = await readText(readFromDisk, await this.pathOf('logs/HEAD'))
    const moves = Array.from(log.matchAll(/^\w+ (0*[1-9a-f]\w*) .*?> (\d+) /gm), ([, commit = '', at]) => ({
      commit,
      at: Number(at),
    }))
    const heads = [moves.findLast(({ at }) => at < second) ?? [], moves.filter(({ at }) => at === second)].flat()
    if (heads.length > 0) return [...new Set(heads.map(({ commit }) => commit).reverse())]
    // With no reflog that old, as in a later clone, the commits' own dates must do.
    const newest = (...limits: string[]) => this.#ask('rev-list', '-1', '--first-parent', ...limits, 'HEAD', '--')
    const head = (await newest(`--min-age=${second}`)) || (await newest())
    return head ? [head] : []
  }

  async checkNewBranch(name: string): Promise<void> {
    const ref = `refs/heads/${name}`
    if (/^-|^(HEAD|@)$|\0/.test(name) || (await this.#ask('check-ref-format', ref)) === undefined)
      throw new UsageError('invalid_argument', `git allows no branch named ${quotePath(name)}. Give another name.`)
    // A branch with no commit yet is taken too if it is checked out: to create it would move HEAD.
    if ((await this.#ask('show-ref', '--verify', ref)) || (await this.#ask('symbolic-ref', '--quiet', 'HEAD')) === ref)
      throw new SnapshotError('conflict', `${quotePath(this.dir)} already has a branch ${name}. Give another name.`)
  }

  async createBranch(name: string, commit: string): Promise<void> {
    // With an empty old value, git refuses if the branch has appeared meanwhile.
    await this.git(['update-ref', '--no-deref', '-m', 'belay branch', `refs/heads/${name}`, commit, '']).catch(
      async (error: unknown) => {
        await this.checkNewBranch(name)
        throw error
      },
    )
  }
}
