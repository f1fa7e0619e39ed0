import * as fs from 'node:fs'
import { dirname, join, relative } from 'node:path'
import { isWithin, nearestExisting, statOf } from './paths.js'

// Turns a command's view of the file system into a table for mount(8), and makes the mount points for it.

/** Shows `source`, as it is outside the namespace, at `target`. Both are real paths, and `target` need not exist. */
export interface Mount {
  readonly source: string
  readonly target: string
  readonly readOnly?: boolean
}

export interface View {
  readonly mounts: readonly Mount[]
  /** The one folder on the real disk in which mount points may be made, for as long as the command runs. */
  readonly root: string
  /**
   * Folders to replace with private, empty ones. A mount vanishes when its mount point is removed from outside, which
   * cannot happen in these.
   */
  readonly emptied: readonly string[]
  /** Paths that stay in reach although a folder above them is emptied, or is replaced and cannot be listed. */
  readonly kept: readonly string[]
}

/** How many running commands use each mount point that was made on the real disk, or a folder made on the way to it. */
const useCounts = new Map<string, number>()

/** Mount points get this mtime, so that one which a crash left behind can still be recognized. */
const EPOCH = 0

/** Whether all there is at a path was made as a mount point, with nothing put in it since. */
export function isMountPoint(path: string): boolean {
  const stats = fs.lstatSync(path)
  if (!useCounts.has(path) && stats.mtimeMs !== EPOCH) return false
  return stats.isDirectory() ? fs.readdirSync(path).every((name) => isMountPoint(join(path, name))) : stats.size === 0
}

const create = (path: string, isFolder: boolean) =>
  isFolder ? fs.mkdirSync(path, { recursive: true }) : fs.writeFileSync(path, '', { flag: 'a' })

/** The mount table for one command. Its relative paths are in the stage, a tmpfs that only the namespace has. */
export class MountTable {
  readonly #view: View
  readonly #replaced: readonly string[]
  #stage = ''
  // The real root is bound into the stage first. Sources are taken from there, where no later mount hides them.
  readonly #lines = [line('/', 'real', 'rbind')]
  /** What has been mounted so far, each with the path at which this process sees its content. */
  readonly #layers: { target: string; content: string }[] = []
  readonly #madeOnDisk: string[] = []

  constructor(view: View) {
    this.#view = view
    // A missing mount point must not be made on the real disk, so the nearest folder is replaced by a private one.
    const missing = view.mounts.filter(({ target }) => !statOf(target)).map(({ target }) => nearestExisting(target))
    this.#replaced = [...new Set([...view.emptied, ...missing])]
  }

  /** If so, the command must change its root to see the mounts. */
  get replacesRoot(): boolean {
    return this.#replaced.includes('/')
  }

  /** Fills the stage, given the path at which this process can reach it. */
  write(stage: string): void {
    this.#stage = stage
    fs.mkdirSync(join(this.#stage, 'real'))
    const replaced = this.#replaced.map((target) => ({ target, source: undefined }))
    for (const mount of [...replaced, ...this.#view.mounts].sort((a, b) => a.target.length - b.target.length)) {
      if (mount.source !== undefined) this.#bind(mount)
      else if (!this.#isInRoot(mount.target)) this.#replace(mount.target)
    }
    for (const path of this.#madeOnDisk) fs.utimesSync(path, EPOCH, EPOCH)
    fs.writeFileSync(join(this.#stage, 'fstab'), this.#lines.join(''))
  }

  /** Removes the mount points on the real disk that no command uses any more, unless something was put in them. */
  release(): void {
    for (const path of this.#madeOnDisk.splice(0).reverse()) {
      const left = (useCounts.get(path) ?? 1) - 1
      useCounts.set(path, left)
      if (left > 0) continue
      useCounts.delete(path)
      try {
        const stats = fs.lstatSync(path)
        if (stats.isDirectory()) fs.rmdirSync(path)
        else if (stats.size === 0) fs.unlinkSync(path)
      } catch {}
    }
  }

  #layerOf(path: string) {
    return this.#layers.findLast(({ target }) => isWithin(path, target))
  }

  #isInRoot(path: string): boolean {
    return this.#layerOf(path)?.content === this.#view.root
  }

  #bind({ source, target, readOnly }: Mount): void {
    const layer = this.#layerOf(target)
    const point = layer && join(layer.content, relative(layer.target, target))
    const isFolder = fs.statSync(source).isDirectory()
    if (point && this.#isInRoot(target)) this.#makeOnDisk(point, isFolder)
    else if (point && isWithin(point, this.#stage)) create(point, isFolder)
    this.#lines.push(line(`real${source}`, inView(target), readOnly ? readOnlyOptions(source) : 'rbind'))
    this.#layers.push({ target, content: source })
  }

  /** Makes a mount point, and the folders above it, in the view's `root`. `release` removes them. */
  #makeOnDisk(path: string, isFolder: boolean): void {
    if (path === this.#view.root) return
    this.#makeOnDisk(dirname(path), true)
    const found = fs.lstatSync(path, { throwIfNoEntry: false })
    if (found?.isSymbolicLink()) throw new Error(`${path} is a link, where a mount point is needed`)
    if (found && !isMountPoint(path)) return
    create(path, isFolder)
    useCounts.set(path, (useCounts.get(path) ?? 0) + 1)
    this.#madeOnDisk.push(path)
  }

  /** Mounts a folder of the stage over a real one, and binds the real entries into it. */
  #replace(target: string): void {
    const name = String(this.#layers.length)
    const content = join(this.#stage, name)
    fs.mkdirSync(content)
    this.#lines.push(line(name, inView(target), 'bind'))
    this.#layers.push({ target, content })
    for (const entry of this.#entriesOf(target)) {
      const [path, point] = [join(target, entry), join(content, entry)]
      const stats = fs.lstatSync(path, { throwIfNoEntry: false })
      if (!stats || this.#view.mounts.some((mount) => mount.target === path)) continue
      if (stats.isSymbolicLink()) fs.symlinkSync(fs.readlinkSync(path), point)
      else {
        create(point, stats.isDirectory())
        this.#lines.push(line(`real${path}`, inView(path), 'rbind,nofail'))
        this.#layers.push({ target: path, content: path })
      }
    }
    fs.chmodSync(content, fs.statSync(target).mode | 0o700)
  }

  #entriesOf(folder: string): Iterable<string> {
    const { emptied, kept, root } = this.#view
    try {
      if (!emptied.includes(folder)) return fs.readdirSync(folder)
    } catch {}
    const inside = [root, ...kept].filter((path) => path !== folder && isWithin(path, folder))
    const names = inside.map((path) => relative(folder, path).split('/')[0] as string)
    return new Set(names.filter((name) => statOf(join(folder, name))))
  }
}

/** A process does not see a mount on top of its own root, except by way of `..`. */
const inView = (path: string) => `/..${path}`

const escaped = (path: string) =>
  path.replace(/[ \t\n\r\v\f\\]/g, (c) => `\\${c.charCodeAt(0).toString(8).padStart(3, '0')}`)

const line = (source: string, target: string, options: string) =>
  `${[source, target].map((path) => escaped(path.startsWith('/') ? path : `/proc/self/cwd/${path}`)).join(' ')} none ${options}\n`

/** In a user namespace, a mount that would drop a restriction of its source is refused. */
function readOnlyOptions(source: string): string {
  const mounted = fs.readFileSync('/proc/self/mountinfo', 'utf8').split('\n')
  const around = mounted.map((row) => row.split(' ')).filter(([, , , , at]) => at && isWithin(escaped(source), at))
  const flags = around.sort((a, b) => (a[4] as string).length - (b[4] as string).length).at(-1)?.[5] ?? ''
  return ['rbind,ro', ...(flags.match(/nosuid|nodev|noexec/g) ?? [])].join()
}
