import { readdirSync, readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { SessionError } from '../../errors.js'
import type { SessionState } from '../../events/state.js'
import {
  inspectProcess,
  linux,
  type ProcessIdentity,
  sendSignal,
  signalReach,
  systemProcesses,
} from '../../processes.js'

const KILL_WAIT = 10_000
export const TAG_VARIABLE = 'BELAY_PROCESS_GROUP'
/** Inherited by all that a command starts, so that on Linux those that leave its group are still found. */
export const tagOf = ({ pid, started }: ProcessIdentity) => `${pid}-${started.replace(/\W/g, '')}`

const allPids = () => readdirSync('/proc').map(Number).filter(Number.isInteger)

function carriesTag(pid: number, leader: ProcessIdentity): boolean {
  try {
    return readFileSync(`/proc/${pid}/environ`).includes(`${TAG_VARIABLE}=${tagOf(leader)}\0`)
  } catch {
    return false
  }
}

function groupRuns({ pid, started }: ProcessIdentity): boolean {
  if (signalReach(-pid) === 'none') return false
  const leader = inspectProcess(pid)
  // A pid is not reused while its group exists, so another start time means that the group is long gone.
  if (leader) return leader.started === started
  // Where nothing reaps orphans, as in many containers, a group of zombies answers signals for ever.
  return linux ? allPids().some((other) => inspectProcess(other)?.group === pid) : signalReach(-pid) === 'ours'
}

/** Waits for a group to end by itself. */
export async function groupEndsWithin(leader: ProcessIdentity, ms: number, isCalledOff = () => false) {
  const deadline = performance.now() + ms
  for (let pause = 2; groupRuns(leader); pause = Math.min(pause * 2, 50)) {
    if (performance.now() >= deadline || isCalledOff()) return false
    await sleep(pause)
  }
  return true
}

/** Kills a group and what has left it, after `grace` milliseconds of SIGTERM, and waits until they are gone. */
export async function killGroup(leader: ProcessIdentity, grace = 0): Promise<void> {
  if (grace > 0 && groupRuns(leader)) {
    sendSignal(-leader.pid, 'SIGTERM')
    await groupEndsWithin(leader, grace)
  }
  for (const deadline = performance.now() + KILL_WAIT; performance.now() < deadline; await sleep(5)) {
    const targets = linux ? allPids().filter((pid) => pid !== process.pid && carriesTag(pid, leader)) : []
    if (groupRuns(leader)) targets.push(-leader.pid)
    if (targets.length === 0) return
    for (const pid of targets) sendSignal(pid, 'SIGKILL')
  }
  throw new SessionError('session_busy', `Process group ${leader.pid} will not end. End it, then resume the session.`)
}

/** Kills what the running steps of a session's last owner started, as far as this machine can reach. */
export async function killOrphans({ turn }: SessionState): Promise<void> {
  const leaders = turn?.steps.flatMap((step) => step.leaders) ?? []
  const reachable = leaders.filter(({ space }) => space === systemProcesses.self.space)
  await Promise.all(reachable.map((leader) => killGroup(leader)))
}
