import { execFile } from 'node:child_process'
import { existsSync, mkdtempSync, readFileSync, realpathSync } from 'node:fs'
import { rmdir } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { delimiter, isAbsolute, join } from 'node:path'
import { promisify } from 'node:util'
import { hasCode, messageOf } from '../errors.js'
import { linux } from '../processes.js'
import { MountTable, type View } from './mounts.js'

// A mount namespace for one command, made with util-linux alone.

const CAP_SYS_ADMIN = 1n << 21n

/** Prefers the system's own program, since PATH may lead into a folder that the mounts will cover. */
function tool(name: string): string {
  const folders = ['/usr/bin', '/bin', ...(process.env.PATH ?? '').split(delimiter).filter(isAbsolute)]
  const found = folders.map((folder) => join(folder, name)).find(existsSync)
  if (!found) throw new Error(`util-linux's ${name} is not installed`)
  return found
}

/** In a user namespace sudo fails and other users show as nobody, so root does without one if it may mount. */
function mayMount(): boolean {
  const effective = /^CapEff:\s*(\w+)/m.exec(readFileSync('/proc/self/status', 'latin1'))?.[1] ?? '0'
  return process.geteuid?.() === 0 && (BigInt(`0x${effective}`) & CAP_SYS_ADMIN) !== 0n
}

/** The command prefixes that enter a namespace, and that drop the right to mount in it. */
function wrappers(): { enter: [string, ...string[]]; drop: string[] } {
  const enter: [string, ...string[]] = [tool('unshare'), '--mount', '--propagation=slave']
  if (mayMount()) return { enter, drop: [] }
  const drop = [tool('setpriv'), '--ambient-caps=-all', '--inh-caps=-all']
  return { enter: [...enter, '--map-current-user', '--keep-caps'], drop }
}

async function tryNamespace(): Promise<string | undefined> {
  if (!linux) return 'this system has no mount namespaces'
  try {
    // Some systems grant the namespace, and then refuse every mount in it.
    const [program, ...args] = [...wrappers().enter, tool('mount'), '-n', '-t', 'tmpfs', 'belay', tmpdir()]
    await promisify(execFile)(program, args, { cwd: '/', env: {} })
    return undefined
  } catch (error) {
    if (hasCode(error, 'EAGAIN', 'EMFILE', 'ENFILE', 'ENOMEM')) obstacle = undefined
    const said = (error as { stderr?: string }).stderr?.split('\n')[0] || messageOf(error)
    return `this system allows no mount namespace (${said})`
  }
}

let obstacle: Promise<string | undefined> | undefined
/** Why commands cannot have a namespace here, or undefined if they can. */
export const namespaceObstacle = () => (obstacle ??= tryNamespace())

/**
 * Shell code that mounts the stage, waits on descriptor 3 until it is filled, mounts its table, and re-enters the cwd.
 */
const SET_UP = `LC_ALL=C "$1" -n -t tmpfs -o mode=700 belay "$2" && echo >&3 && read -r _ <&3 &&
(cd "$2" && LC_ALL=C exec "$1" -n --no-canonicalize --all --fstab fstab) && cd -P "/..$3" && shift 3 && exec "$@"`

/** One command's namespace. Start `wrap(command)`, call `fill` when it asks, and `release` once it has ended. */
export class Namespace {
  readonly #table: MountTable
  readonly #stage = realpathSync(mkdtempSync(join(tmpdir(), 'belay-mounts-')))
  #unstaged: Promise<void> | undefined

  constructor(view: View) {
    this.#table = new MountTable(view)
  }

  wrap(shell: string, cwd: string, command: readonly string[]): string[] {
    const { enter, drop } = wrappers()
    const changeRoot = this.#table.replacesRoot ? [tool('unshare'), '--root=/..', `--wd=${cwd}`] : []
    return [...enter, shell, '-c', SET_UP, 'belay', tool('mount'), this.#stage, cwd, ...changeRoot, ...drop, ...command]
  }

  fill(pid: number): void {
    this.#table.write(`/proc/${pid}/root${this.#stage}`)
  }

  /** Removing its mount point takes the stage out of the namespace. What was mounted from it stays. */
  unstage(): Promise<void> {
    return (this.#unstaged ??= rmdir(this.#stage).catch(() => {}))
  }

  async release(): Promise<void> {
    this.#table.release()
    await this.unstage()
  }
}
