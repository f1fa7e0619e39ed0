import { readdirSync, readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { hasCode, SessionError } from '../errors.js'
import { inspectProcess, linux, type ProcessIdentity, signalReach, systemProcesses } from '../processes.js'

// A daemon leaves its group and its parent, so on Linux a command gets two tags that all its descendants inherit.
// One is a variable. The other is the limit on file locks, which the kernel has not enforced since 2.4: it survives
// `env -i`, and can be read where a process hides or overwrites its environment, as ssh-agent and nginx do.

const KILL_WAIT = 10_000
const TAG = 'BELAY_PROCESS_GROUP'
const MAX_LISTINGS = 4

/** Shell code that reads the line of `ProcessTree.tags` from descriptor 3. Dash calls the limit -w, and others -x. */
export const SET_TAGS = [
  `read -r ${TAG} <&3 || exit 125`,
  ...(linux ? [`{ ulimit -S -x "\${${TAG}#* }" || ulimit -S -w "\${${TAG}#* }"; } 2>/dev/null`] : []),
  `export ${TAG}="\${${TAG}% *}"`,
].join('\n')

/** Signals a pid, or with a minus sign a process group, unless it has ended or is not ours to signal. */
export function sendSignal(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal)
  } catch {}
}

function readProc(path: string): string {
  try {
    return readFileSync(`/proc/${path}`, 'latin1')
  } catch {
    return ''
  }
}

/** How many processes and threads this machine has started. NaN if it does not say. */
export const countForks = () => Number(/^processes (\d+)/m.exec(readProc('stat'))?.[1]) || Number.NaN

let pidMax: number | undefined

/** A process, and all that it has started. */
export class ProcessTree {
  readonly leader: ProcessIdentity
  readonly #forksBefore: number
  readonly #tag: string
  readonly #limit: string
  /** The start times of the descendants found so far, by pid, so that one is still known after its parent exits. */
  readonly #found = new Map<number, string>()

  /** With `countForks()` from before the leader began, a search can pass over older processes by their pids alone. */
  constructor(leader: ProcessIdentity, forksBefore = Number.NaN) {
    this.leader = leader
    this.#forksBefore = forksBefore
    const started = leader.started.replace(/\W/g, '')
    this.#tag = `${leader.pid}-${started}`
    this.#limit = `${started}${String(leader.pid).padStart(7, '0')}`
  }

  get tags(): string {
    return `${this.#tag} ${this.#limit}\n`
  }

  /** Waits for all of it to end by itself. */
  async endsWithin(ms: number, isCalledOff = () => false): Promise<boolean> {
    const deadline = performance.now() + ms
    for (let pause = 2; this.#targets().length > 0; pause = Math.min(pause * 2, 50)) {
      if (performance.now() >= deadline || isCalledOff()) return false
      await sleep(pause)
    }
    return true
  }

  /** Kills all of it, after `grace` milliseconds of SIGTERM, and waits until it is gone. */
  async kill(grace = 0): Promise<void> {
    if (grace > 0 && this.signal('SIGTERM')) await this.endsWithin(grace)
    for (const deadline = performance.now() + KILL_WAIT; performance.now() < deadline; await sleep(5)) {
      if (!this.signal('SIGKILL')) return
    }
    const { pid } = this.leader
    throw new SessionError('session_busy', `Process group ${pid} will not end. End it, then resume the session.`)
  }

  /** Returns whether any of it still ran. */
  signal(signal: NodeJS.Signals): boolean {
    const targets = this.#targets()
    for (const target of targets) sendSignal(target, signal)
    return targets.length > 0
  }

  /** What still runs: the group, as its negative id, and the pids of those that have left it. */
  #targets(): number[] {
    const { pid: group, started } = this.leader
    const reach = signalReach(-group)
    const leader = reach === 'none' ? undefined : inspectProcess(group)
    // A pid is not reused while its group exists, so another start time means that the group is long gone.
    const isOurGroup = reach !== 'none' && (!leader || leader.started === started)
    if (!linux) return isOurGroup && (leader || reach === 'ours') ? [-group] : []

    // Where nothing reaps orphans, as in many containers, a group of zombies answers signals for ever.
    const targets = new Set<number>()
    for (const { pid, ...found } of this.#newerProcesses()) {
      const isInGroup = isOurGroup && found.group === group
      const isKnown = this.#found.get(pid) === found.started
      const isChild = this.#found.has(found.parent) && this.#found.get(found.parent) === startOf(found.parent)
      if (!isInGroup && !isKnown && !isChild && !this.#isTagged(pid)) continue
      this.#found.set(pid, found.started)
      if (isInGroup) targets.add(-group)
      else if (signalReach(pid) === 'ours') targets.add(pid)
    }
    return [...targets]
  }

  #isTagged(pid: number): boolean {
    return (
      readProc(`${pid}/limits`).includes(` ${this.#limit} `) ||
      readProc(`${pid}/environ`).includes(`${TAG}=${this.#tag}\0`)
    )
  }

  *#newerProcesses() {
    const seen = new Set([process.pid])
    // List again: a process may have forked and exited between the listing and the look at it.
    for (let listing = 0; listing < MAX_LISTINGS; listing++) {
      const pids = this.#recentPids().filter((pid) => !seen.has(pid))
      if (pids.length === 0) return
      for (const pid of pids) {
        seen.add(pid)
        const found = inspectIfAllowed(pid)
        if (found && Number(found.started) >= Number(this.leader.started)) yield { pid, ...found }
      }
    }
  }

  /**
   * Pids are given out in a cycle. Unless that may have wrapped fully, new ones lie between the leader's and the last.
   */
  #recentPids(): number[] {
    const pids = readdirSync('/proc').map(Number).filter(Number.isInteger)
    const [first, last] = [this.leader.pid, Number(readProc('sys/kernel/ns_last_pid'))]
    pidMax ??= Number(readProc('sys/kernel/pid_max'))
    if (!(last > 0 && countForks() - this.#forksBefore < pidMax / 4)) return pids
    return pids.filter((pid) => (first <= last ? pid >= first && pid <= last : pid >= first || pid <= last))
  }
}

/** /proc may list other users' processes and yet keep them closed. */
function inspectIfAllowed(pid: number) {
  try {
    return inspectProcess(pid)
  } catch (error) {
    if (hasCode(error, 'EPERM', 'EACCES')) return undefined
    throw error
  }
}

const startOf = (pid: number) => inspectIfAllowed(pid)?.started

/** Kills the trees of these leaders, as far as this machine can reach them. */
export async function killTrees(leaders: readonly ProcessIdentity[]): Promise<void> {
  const reachable = leaders.filter(({ space }) => space === systemProcesses.self.space)
  await Promise.all(reachable.map((leader) => new ProcessTree(leader).kill()))
}
