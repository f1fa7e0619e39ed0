import { spawn } from 'node:child_process'
import type { Socket } from 'node:net'
import { fileURLToPath } from 'node:url'
import { ignore } from '../async/waiting.js'
import type { ProcessIdentity } from '../processes.js'

const watched = new Set<ProcessIdentity>()
let watchdog: Socket | undefined

function startWatchdog(): Socket {
  const program = fileURLToPath(new URL('./watchdog.js', import.meta.url))
  const child = spawn(process.execPath, [program], {
    cwd: '/',
    env: {},
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  })
  child.on('error', ignore).unref()
  return (child.stdin as Socket).on('error', ignore).unref()
}

function tellWatchdog() {
  if (!watchdog?.writable) watchdog = startWatchdog()
  watchdog.write(`${JSON.stringify([...watched])}\n`)
}

/** Has a tree killed if this process dies, without waiting for a session's next owner. Returns a way to call that off. */
export function endWithThisProcess(leader: ProcessIdentity): () => void {
  watched.add(leader)
  tellWatchdog()
  return () => {
    watched.delete(leader)
    tellWatchdog()
  }
}
