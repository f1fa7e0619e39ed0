import { execFileSync } from 'node:child_process'
import { readFileSync, readlinkSync } from 'node:fs'
import { hostname } from 'node:os'
import { hasCode } from './errors.js'

/** Names one process for good: pids are reused, but not with the same start time in the same `space`. */
export interface ProcessIdentity {
  readonly host: string
  /** The boot and the pid namespace. Only within one space can a process see whether another exists. */
  readonly space: string
  readonly pid: number
  readonly started: string
}

/** How a store's user sees processes. Simulations supply their own. */
export interface Processes {
  readonly self: ProcessIdentity
  isProvablyDead(other: ProcessIdentity): boolean
  /** Whether exclusive roots are locked in the kernel too. A simulated death would not release such a lock. */
  readonly locksFolders?: boolean
}

export function isProcessIdentity(value: unknown): value is ProcessIdentity {
  const { host, space, pid } = Object(value) as Record<string, unknown>
  return typeof host === 'string' && typeof space === 'string' && Number.isInteger(pid)
}

/** Whether two processes ran under one kernel, between two of its restarts. */
export const isSameBoot = (a: ProcessIdentity, b: ProcessIdentity) => a.space.split(' ')[0] === b.space.split(' ')[0]

/** Whether the machine that a process ran on has restarted since. It is proof only about that machine's own disk. */
export const hasRebootedSince = ({ self }: Processes, other: ProcessIdentity): boolean =>
  other.host === self.host && !isSameBoot(other, self)

/** Whether a process can no longer touch the files of this machine. */
export const isDeadHere = (processes: Processes, other: ProcessIdentity): boolean =>
  processes.isProvablyDead(other) || hasRebootedSince(processes, other)

export const linux = process.platform === 'linux'
const outputOf = (command: string, ...args: string[]) =>
  execFileSync(command, args, { encoding: 'utf8', env: { LC_ALL: 'C', TZ: 'UTC' } }).trim()

/** What the system knows of a pid. A zombie runs no more, so it counts as gone. */
export function inspectProcess(pid: number): { started: string; parent: number; group: number } | undefined {
  try {
    if (!linux) {
      const row = outputOf('/bin/ps', '-o', 'state=,ppid=,pgid=,lstart=', '-p', `${pid}`)
      const [state = '', parent, group, ...started] = row.split(/\s+/)
      return state.startsWith('Z')
        ? undefined
        : { started: started.join(' '), parent: Number(parent), group: Number(group) }
    }
    const stat = readFileSync(`/proc/${pid}/stat`, 'latin1')
    // The command name comes first, and may hold spaces and brackets.
    const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ')
    const [state, parent, group] = fields
    const threads = Number(fields[17])
    return state === 'Z' && threads <= 1
      ? undefined
      : { started: fields[19] ?? '', parent: Number(parent), group: Number(group) }
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ESRCH') || (error as { status?: number }).status === 1) return undefined
    throw error
  }
}

/** Whether a pid, or with a minus sign a process group, exists. It may belong to a user whom /proc hides. */
export function signalReach(pid: number): 'none' | 'ours' | 'theirs' {
  try {
    process.kill(pid, 0)
    return 'ours'
  } catch (error) {
    return hasCode(error, 'EPERM') ? 'theirs' : 'none'
  }
}

let bootId: string | undefined
/** Changes with every reboot. */
export const currentBoot = (): string =>
  (bootId ??= linux
    ? readFileSync('/proc/sys/kernel/random/boot_id', 'latin1').trim()
    : outputOf('/usr/sbin/sysctl', '-n', 'kern.bootsessionuuid'))

let self: ProcessIdentity | undefined
export const systemProcesses: Processes = {
  locksFolders: true,
  get self() {
    return (self ??= {
      host: hostname(),
      space: `${currentBoot()} ${linux ? readlinkSync('/proc/self/ns/pid') : ''}`,
      pid: process.pid,
      started: inspectProcess(process.pid)?.started ?? '',
    })
  },
  isProvablyDead(other) {
    if (other.space !== this.self.space) return false
    const found = inspectProcess(other.pid)
    return found ? found.started !== other.started : signalReach(other.pid) !== 'theirs'
  },
}
