import { fork } from 'node:child_process'
import { once } from 'node:events'
import type { Job, Reply } from './job.js'

/** How long a process gets to end its children and exit, once it has been hung up on. */
const EXIT_MS = 10_000
const SHOWN_STDERR = 2000

/** Does a job in a new process, and resolves once that has ended. The signal cuts it short. */
export async function launch(job: Job, signal: AbortSignal): Promise<Reply> {
  const child = fork(new URL('./runner.js', import.meta.url), {
    serialization: 'advanced',
    stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
  })
  let stderr = ''
  let reply: Reply | undefined
  let lastResort: NodeJS.Timeout | undefined
  const finish = (result: Reply) => {
    reply ??= result
    if (child.connected) child.disconnect()
    lastResort ??= setTimeout(() => child.kill('SIGKILL'), EXIT_MS)
  }
  const cutShort = () => finish({ error: (signal.reason as Error).message })

  child.stderr?.setEncoding('utf8').on('data', (more: string) => (stderr = (stderr + more).slice(-SHOWN_STDERR)))
  child.on('message', finish)
  signal.addEventListener('abort', cutShort)
  // A process that dies before it has read its job is reported below.
  child.send(job, () => {})
  if (signal.aborted) cutShort()
  const [code, killedBy] = (await once(child, 'exit')) as [number | null, string | null]
  signal.removeEventListener('abort', cutShort)
  clearTimeout(lastResort)
  // What the process wrote last may still be in the pipe.
  await new Promise(setImmediate)
  child.stderr?.destroy()
  return reply ?? { error: `Its process ended with ${killedBy ?? `code ${code}`}.\n${stderr}`.trim() }
}
