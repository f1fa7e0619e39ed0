import { isAbsolute, join } from 'node:path'
import { nameFromBytes } from '../format/names.js'
import { isTrue, settingIn } from './config.js'
import { readTracked, type Tracked } from './tracked.js'

export const GIT = '.git'
export const GITIGNORE = '.gitignore'

/** A regular file's bytes, from a folder or a snapshot. Anything else reads as empty. */
export type ReadFile = (path: string) => Promise<Buffer>

/** What a repository knows about ignoring, besides its `.gitignore` files. */
export interface Repository {
  /** The text of `info/exclude`. */
  readonly exclude: string
  readonly ignoreCase?: boolean | undefined
  readonly tracked: Tracked
}

/** A linked worktree keeps its HEAD and index in its `own` folder, and shares the rest. For others, both are one. */
export interface GitFolders {
  readonly own: string
  readonly common: string
}

export const readText = async (read: ReadFile, ...names: string[]) => nameFromBytes(await read(join(...names)))
export const follow = (folder: string, target: string) => (isAbsolute(target) ? target : join(folder, target))

/** Where the `.git` of a work tree leads. */
export async function gitFoldersOf(read: ReadFile, workTree: string): Promise<GitFolders> {
  const own = follow(workTree, /^gitdir: (.+)/.exec(await readText(read, workTree, GIT))?.[1] ?? GIT)
  return { own, common: follow(own, (await readText(read, own, 'commondir')).trimEnd()) }
}

export async function readRepository(read: ReadFile, workTree: string): Promise<Repository> {
  const { own, common } = await gitFoldersOf(read, workTree)
  const config = await readText(read, common, 'config')
  const ignoreCase = settingIn(config, 'core.ignorecase')
  const idBytes = settingIn(config, 'extensions.objectformat') === 'sha256' ? 32 : 20
  return {
    exclude: await readText(read, common, 'info/exclude'),
    ignoreCase: ignoreCase === undefined ? undefined : isTrue(ignoreCase),
    tracked: await readTracked((name) => read(join(own, name)), idBytes),
  }
}
