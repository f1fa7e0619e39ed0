import { execFile } from 'node:child_process'
import { homedir } from 'node:os'
import { basename, dirname, join, relative } from 'node:path'
import { lstat, unlessGone } from '../disk/reading.js'
import { namesIn } from '../format/names.js'
import { checkRuleText } from '../rules.js'
import { readFromDisk, statsAt, untilFilesChange } from './disk.js'
import { GitIgnores, NO_OUTER_RULES, type OuterRules } from './ignores.js'
import { follow, GIT, GITIGNORE, gitFoldersOf, isTrue, type ReadFile, readRepository, readText } from './repository.js'
import { trackedIn } from './tracked.js'

const CONFIG_TIMEOUT = 10_000

type WorkTree = { readonly top: string; readonly excludesFile: string; readonly ignoreCase: boolean }

/** The top of the work tree that a folder is in. */
async function findTop(root: string): Promise<string | undefined> {
  const { dev, uid } = statsAt(root) ?? {}
  for (let top = root; basename(top) !== GIT; top = dirname(top)) {
    const stats = statsAt(top)
    // Like git, this stays on one file system, and takes no rules from a stranger's repository.
    if (!stats || stats.dev !== dev) break
    const head = statsAt(join(top, GIT)) && statsAt(join((await gitFoldersOf(readFromDisk, top)).own, 'HEAD'))
    if (head) return top === root || [uid, process.geteuid?.()].includes(head.uid) ? top : undefined
    if (top === dirname(top)) break
  }
  return undefined
}

/** Asks git, which knows all of a user's config files and runs nothing that they name. Without git, the defaults. */
async function userSettings(top: string): Promise<Omit<WorkTree, 'top'>> {
  const args = ['--git-dir', join(top, GIT), 'config', '-z', '--get-regexp', '^core\\.(excludesfile|ignorecase)$']
  const listing = await new Promise<string>((resolve) =>
    execFile('git', args, { cwd: '/', timeout: CONFIG_TIMEOUT }, (_, stdout) => resolve(stdout)),
  )
  const settings = new Map(
    listing
      .split('\0')
      .map((each) => each.split('\n'))
      .map(([key, value = 'true']) => [key, value]),
  )
  const byDefault = join(process.env.XDG_CONFIG_HOME || join(homedir(), '.config'), 'git/ignore')
  return {
    excludesFile: follow(top, settings.get('core.excludesfile')?.replace(/^~(?=\/)/, homedir) ?? byDefault),
    ignoreCase: isTrue(settings.get('core.ignorecase') ?? ''),
  }
}

/** Reads the rules around a folder, and reads them again when their files change. git is started once at most. */
export class OuterReader {
  readonly #root: string
  readonly #isStrict: boolean
  readonly #settingsOnly = untilFilesChange((read) => this.#load(read, false))
  readonly #withRepository = untilFilesChange((read) => this.#load(read, true))
  readonly #workTree: Promise<WorkTree | undefined>

  /** `isStrict` refuses rules that cannot work, for a capture that relies on them. */
  constructor(root: string, isStrict: boolean) {
    this.#root = root
    this.#isStrict = isStrict
    this.#workTree = findTop(root).then(async (top) => (top ? { top, ...(await userSettings(top)) } : undefined))
  }

  /** With `holdsGit`, the snapshot has the folder's own `.git`, so what that records need not be repeated. */
  async read(holdsGit: boolean): Promise<OuterRules | undefined> {
    const isOwn = holdsGit && (await this.#workTree)?.top === this.#root
    return isOwn ? this.#settingsOnly() : this.#withRepository()
  }

  async #load(readAny: ReadFile, withRepository: boolean): Promise<OuterRules | undefined> {
    const workTree = await this.#workTree
    if (!workTree) return undefined
    const { top, excludesFile, ignoreCase } = workTree
    const readRules = async (file: string) => {
      const text = await readText(readAny, file)
      if (this.#isStrict) checkRuleText(file, text)
      return text
    }
    const global = await readRules(excludesFile)
    const exclude = await readRules(join((await gitFoldersOf(readAny, top)).common, 'info/exclude'))
    if (!withRepository) return { ...NO_OUTER_RULES, global, ignoreCase }

    const path = relative(top, this.#root)
    const above = []
    let folder = top
    for (const next of namesIn(path)) {
      const file = join(folder, GITIGNORE)
      above.push({ rules: unlessGone(file, lstat)?.isSymbolicLink() ? '' : await readRules(file), next })
      folder = join(folder, next)
    }
    const { tracked } = await readRepository(readAny, top)
    const outer = { global, above, exclude, ignoreCase, tracked: trackedIn(tracked, path) }
    // If the repository ignores the whole folder, its rules would hide every change, so they are not used.
    const isForeign = outer.tracked.length === 0 && new GitIgnores(outer).enter('', undefined, undefined).isMatched
    return isForeign ? undefined : outer
  }
}
