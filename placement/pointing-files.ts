import { readdirSync, readFileSync } from 'node:fs'
import { basename, delimiter, dirname, isAbsolute, join } from 'node:path'
import { type Command, isWithin, realPathOf, statOf } from '../process/index.js'
import type { Folder } from '../workspace/index.js'
import { findMentions } from './mentions.js'
import { isImportPointer, isInert, isLive } from './path-rules.js'

/** A larger file is a program or data, and names its folder in passing. */
const MAX_BYTES = 1024 * 1024

interface Reading {
  readonly stamp: string
  readonly isLive: boolean
  readonly excluded: readonly string[]
}

function textOf(path: string): string {
  try {
    const stats = statOf(path)
    return stats?.isFile() && stats.size <= MAX_BYTES ? readFileSync(path, 'utf8') : ''
  } catch {
    return ''
  }
}

function namesIn(folder: string): string[] {
  try {
    return readdirSync(folder)
  } catch {
    return []
  }
}

/** What the files of a copy that name one earlier path say of it. A file is read again only when it has changed. */
export class PointingFiles {
  readonly #folder: Folder
  readonly #root: string
  readonly #path: string
  #readings = new Map<string, Reading>()
  #version: string | undefined

  constructor(folder: Folder, root: string, path: string) {
    this.#folder = folder
    this.#root = root
    this.#path = path
  }

  live(version: string): string[] {
    return [...this.#at(version)].filter(([, { isLive }]) => isLive).map(([file]) => file)
  }

  /** The paths that they name and that snapshots leave out. */
  excluded(version: string): string[] {
    return [...new Set([...this.#at(version).values()].flatMap(({ excluded }) => excluded))]
  }

  #at(version: string) {
    if (version === this.#version) return this.#readings
    const files = [...this.#folder.filesPointingAt(this.#path)].filter((file) => !isInert(file))
    this.#version = version
    return (this.#readings = new Map(files.map((file) => [file, this.#read(file)])))
  }

  #read(file: string): Reading {
    const stats = statOf(join(this.#root, file))
    const stamp = `${stats?.ino} ${stats?.size} ${stats?.ctimeMs}`
    const known = this.#readings.get(file)
    if (known?.stamp === stamp) return known
    const text = textOf(join(this.#root, file))
    const named = new Set(findMentions(text, [this.#path]).map(({ inside }) => inside))
    const excluded = [...named].flatMap((inside) => (inside && this.#folder.excludedAt(inside)) || [])
    return { stamp, isLive: isLive(file, text, this.#path), excluded: [...new Set(excluded)] }
  }
}

/** The packages in a `node_modules` that are links to a project's own code, as npm and pnpm make for workspaces. */
export function workspaceLinksIn(folder: string, project: string): string[] {
  if (basename(folder) !== 'node_modules') return []
  return namesIn(folder)
    .flatMap((name) => (name.startsWith('@') ? namesIn(join(folder, name)).map((inner) => join(name, inner)) : name))
    .map((name) => join(folder, name))
    .filter((link) => {
      const target = realPathOf(link)
      return isWithin(target, project) && !target.slice(project.length).includes('/node_modules/')
    })
}

/** A file that tells Python where to import a package from. */
export interface ImportPointer {
  readonly file: string
  readonly text: string
}

/** The files by which a Python environment that no snapshot holds may have a project installed as editable. */
export function importPointersIn(environment: string): ImportPointer[] {
  const lib = join(environment, 'lib')
  return namesIn(lib)
    .filter((name) => name.startsWith('python'))
    .flatMap((python) => [join(lib, python, 'site-packages'), join(lib, python, 'dist-packages')])
    .flatMap((site) =>
      namesIn(site)
        .filter(isImportPointer)
        .map((name) => join(site, name)),
    )
    .map((file) => ({ file, text: textOf(file) }))
}

/** The Python environments that a command would use: an active one, its program's, the user's and the machine's. */
export function pythonEnvironmentsOf({ command, env }: Command): string[] {
  const programFolders = [dirname(command), ...(env.PATH ?? '').split(delimiter)].filter(isAbsolute)
  const virtual = programFolders.map(dirname).filter((folder) => statOf(join(folder, 'pyvenv.cfg')))
  const all = [...virtual, env.VIRTUAL_ENV, env.CONDA_PREFIX, env.HOME && join(env.HOME, '.local'), '/usr/local']
  return [...new Set(all.filter((folder): folder is string => !!folder && isAbsolute(folder)))]
}
