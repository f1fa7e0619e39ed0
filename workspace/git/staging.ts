import { createReadStream, existsSync } from 'node:fs'
import { mkdir, mkdtemp, rm, symlink, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { inLanes } from '../../async/iterables.js'
import { UsageError } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import { streamFile } from '../browse.js'
import { contentOf } from '../content/trees.js'
import { diff } from '../diff.js'
import { childPath, listPaths, nameToBytes, native } from '../format/names.js'
import { EMPTY_REF, type Entry, type SnapshotRef } from '../format/pages.js'
import { envWithout, type Git, gitIn, unlessRefused } from './command.js'
import type { Destination } from './destination.js'
import { readFromDisk } from './disk.js'
import { GIT } from './repository.js'

const OBJECTS = `${GIT}/objects/`
/** Not `info/`, whose alternates would lead git to other folders. */
const OBJECT_FILE = /^([0-9a-f]{2}\/[0-9a-f]+|pack\/[\w-]+\.(pack|idx))$/
/** The settings that decide how a file is stored. None of them names a program. */
const CONVERSIONS = '^core\\.(autocrlf|eol|filemode|symlinks|attributesfile)$'
const FILTERS = '^filter\\..*\\.(clean|process)$'
const LANES = 16

/** Paths with their new content. A path without any is removed. */
export type Files = ReadonlyMap<string, Entry | undefined>

export interface NewCommit {
  readonly tree: string
  readonly message: string
  readonly at: number
}

const listOf = (paths: readonly string[]) => paths.map((path) => `${path}\0`).join('')
const itemsIn = (list: string) => list.split('\0').slice(0, -1)

/**
 * A temporary repository in which commits are put together. It borrows the destination's objects and its rules for
 * line endings. It has no other config, so no attribute in a snapshot can make git run a program.
 */
export class Staging {
  private constructor(
    private readonly store: Store,
    private readonly destination: Destination,
    private readonly dir: string,
    private readonly git: Git,
    /** The filters that the user has configured. */
    private readonly filters: readonly string[],
  ) {}

  static async use<T>(store: Store, destination: Destination, work: (staging: Staging) => Promise<T>): Promise<T> {
    const dir = await mkdtemp(join(tmpdir(), 'belay-branch-'))
    try {
      const env = { ...envWithout(/^GIT_(?!EXEC_PATH)/), GIT_CONFIG_GLOBAL: '/dev/null', GIT_CONFIG_NOSYSTEM: '1' }
      const [gitDir, workTree] = [join(dir, 'git'), join(dir, 'files')]
      await mkdir(workTree)
      const git = gitIn(workTree, { ...env, GIT_DIR: gitDir, GIT_WORK_TREE: workTree })
      await git([
        'init',
        '--template=',
        `--object-format=${await destination.git(['rev-parse', '--show-object-format'])}`,
      ])
      for (const [name, value] of await destination.settings(CONVERSIONS)) await git(['config', '--', name, value])
      await writeFile(join(gitDir, 'objects/info/alternates'), nameToBytes(await destination.pathOf('objects')))
      await mkdir(join(gitDir, 'info'), { recursive: true })
      for (const name of ['shallow', 'info/attributes']) {
        const bytes = await readFromDisk(await destination.pathOf(name))
        if (bytes.length > 0) await writeFile(join(gitDir, name), bytes)
      }
      const filters = (await destination.settings(FILTERS)).map(([name]) => name.replace(/^\w+\.|\.\w+$/g, ''))
      return await work(new Staging(store, destination, dir, git, filters))
    } finally {
      await rm(dir, { recursive: true, force: true })
    }
  }

  async has(commit: string): Promise<boolean> {
    return (await this.git(['cat-file', '-e', `${commit}^{commit}`]).catch(unlessRefused)) !== undefined
  }

  /** Copies the files of objects that a snapshot's repository has and the destination lacks. */
  async takeObjects(ref: SnapshotRef): Promise<void> {
    const theirs = await this.destination.pathOf('objects')
    await inLanes(await diff(this.store, EMPTY_REF, ref, { paths: [OBJECTS] }), LANES, async ({ path }) => {
      const name = path.slice(OBJECTS.length)
      if (!OBJECT_FILE.test(name) || existsSync(join(theirs, name))) return
      const file = join(this.dir, 'git/objects', name)
      await mkdir(dirname(file), { recursive: true })
      await writeFile(file, streamFile(this.store, ref, path))
    })
  }

  /** For git's `--stdin`: what leads to a commit, and to none of the destination's refs or the `known` commit. */
  async #onlyIn(commit: string, known?: string): Promise<string> {
    const refs = await this.destination.git(['for-each-ref', '--format=^%(objectname)'])
    return `${[commit, known && `^${known}`, refs].filter(Boolean).join('\n')}\n`
  }

  /** Whether a commit's history begins with a commit that the destination lacks. */
  async isUnrelated(commit: string): Promise<boolean> {
    return !!(await this.git(['rev-list', '--max-parents=0', '--stdin'], await this.#onlyIn(commit)))
  }

  /** The commits that lead to `head` and not to `start`, oldest first. */
  async log(start: string | undefined, head: string): Promise<{ commit: string; subject: string }[]> {
    const lines = await this.git([
      'log',
      '-z',
      '--reverse',
      '--format=%H %s',
      head,
      ...(start ? [`^${start}`] : []),
      '--',
    ])
    return itemsIn(lines).map((line) => ({ commit: line.replace(/ .*/s, ''), subject: line.replace(/^\w+ /, '') }))
  }

  /** The paths in which two commits or trees differ. Undefined stands for an empty one. */
  async pathsBetween(a: string | undefined, b: string | undefined): Promise<string[]> {
    if (a === b) return []
    const empty = await this.git(['mktree'])
    return itemsIn(await this.git(['diff-tree', '-r', '-z', '--name-only', a ?? empty, b ?? empty, '--']))
  }

  async submodulesOf(commit: string | undefined): Promise<string[]> {
    const entries = commit ? itemsIn(await this.git(['ls-tree', '-r', '-d', '-z', commit])) : []
    return entries.filter((entry) => entry.startsWith('160000')).map((entry) => entry.slice(entry.indexOf('\t') + 1))
  }

  /** Begins again from a commit's files, and resolves to their tree. */
  async reset(commit: string | undefined): Promise<string> {
    await this.git(['read-tree', commit ?? '--empty'])
    return this.#writeTree()
  }

  /** Stages files below `prefix` as `git add` would, and resolves to the tree that results. */
  async add(files: Files, prefix: string): Promise<string> {
    const removed: string[] = []
    const written = new Map<string, Entry>()
    for (const [path, entry] of files) {
      if (entry) written.set(childPath(prefix, path), entry)
      else removed.push(childPath(prefix, path))
    }
    await this.#layOut(written)
    if (removed.length > 0) await this.git(['update-index', '--force-remove', '-z', '--stdin'], listOf(removed))
    await this.git(['update-index', '--add', '--replace', '-z', '--stdin'], listOf([...written.keys()]))
    await this.#refuseFiltered([...written.keys()])
    return this.#writeTree()
  }

  /** A partial clone lacks the content of some files. */
  #writeTree(): Promise<string> {
    return this.git(['write-tree', '--missing-ok'])
  }

  /** Leaves only these files in the work tree. git finds the other `.gitattributes` in the index. */
  async #layOut(files: ReadonlyMap<string, Entry>): Promise<void> {
    const root = join(this.dir, 'files')
    await rm(root, { recursive: true })
    // Folders come first and no file is replaced, so nothing is written through a link, even if case is ignored.
    for (const folder of new Set([root, ...[...files.keys()].map((path) => dirname(join(root, path)))]))
      await mkdir(native(folder), { recursive: true })
    await inLanes(files, LANES, ([path, entry]) => {
      const file = native(join(root, path))
      if (entry.target !== undefined) return symlink(nameToBytes(entry.target), file)
      return writeFile(file, contentOf(this.store, entry, path), { flag: 'wx', mode: entry.mode | 0o600 })
    })
  }

  /** Even the user's own filter is not run, since it may call a script that is among the files. */
  async #refuseFiltered(paths: readonly string[]): Promise<void> {
    if (this.filters.length === 0) return
    // Each answer is the path, the attribute and its value.
    const answers = itemsIn(await this.git(['check-attr', '-z', '--stdin', 'filter'], listOf(paths)))
    const filtered = paths.filter((_, index) => this.filters.includes(answers[3 * index + 2] ?? ''))
    if (filtered.length === 0) return
    throw new UsageError(
      'invalid_argument',
      `git stores ${listPaths(filtered)} through a filter, such as git-lfs, and Belay runs none. ` +
        'Use "belay apply", and commit that yourself.',
    )
  }

  /** Makes a line of commits in the user's name, and resolves to their hashes. */
  async commit(parent: string | undefined, commits: readonly NewCommit[]): Promise<string[]> {
    if (commits.length === 0) return []
    const [author, committer] = [
      await this.destination.identity('AUTHOR'),
      await this.destination.identity('COMMITTER'),
    ]
    const script = commits.flatMap(({ tree, message, at }, index) => [
      'commit refs/heads/staged',
      'mark :1',
      `author ${author.who} ${Math.floor(at / 1000)} ${author.zone}`,
      `committer ${committer.who} ${Math.floor(Date.now() / 1000)} ${committer.zone}`,
      `data ${nameToBytes(message).length}\n${message}`,
      ...(parent && index === 0 ? [`from ${parent}`] : []),
      `M 040000 ${tree} ""\n`,
      'get-mark :1',
    ])
    return (await this.git(['fast-import', '--quiet'], `${script.join('\n')}\n`)).split('\n')
  }

  /** Gives the destination what a commit needs. git hashes and checks each object, as it does those of a stranger. */
  async deliver(commit: string, known: string | undefined): Promise<void> {
    const pack = join(this.dir, 'new')
    const name = await this.git(['pack-objects', '--quiet', '--revs', pack], await this.#onlyIn(commit, known))
    await this.destination.git(['index-pack', '--stdin', '--strict'], createReadStream(`${pack}-${name}.pack`))
    await this.destination.git(['rev-list', '--quiet', '--objects', commit, '--not', '--all', '--'])
  }
}
