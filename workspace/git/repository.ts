import { isAbsolute, join } from 'node:path'
import { nameFromBytes } from '../format/names.js'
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
interface GitFolders {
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

// Config files are parsed here and not by git, because they may exist only in a snapshot.

const SECTION = /^\s*\[([^\]]*)\]/
const SETTING = /^\s*(?:\[[^\]]*\]\s*)?([\w-]+)\s*(?:=\s*"?([^"#;]*))?/

/** Each line of a config file, with the setting that it makes, named as in `core.bare`. */
function* linesOf(config: string): Generator<{ line: string; key: string | undefined; value: string }> {
  let section = ''
  for (const line of config.split('\n')) {
    section = SECTION.exec(line)?.[1] ?? section
    const [, name, value = 'true'] = SETTING.exec(line) ?? []
    yield { line, key: name && `${section}.${name}`.toLowerCase(), value: value.trim() }
  }
}

const settingIn = (config: string, key: string): string | undefined =>
  [...linesOf(config)].findLast((each) => each.key === key)?.value

export const withoutSettings = (config: string, keys: readonly string[]): string =>
  Array.from(linesOf(config), ({ line, key = '' }) => (keys.includes(key) ? (SECTION.exec(line)?.[0] ?? []) : line))
    .flat()
    .join('\n')

export const isTrue = (value: string) => /^(true|yes|on|0*[1-9]\d*)$/i.test(value)
