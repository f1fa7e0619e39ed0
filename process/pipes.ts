import { execFile } from 'node:child_process'
import { closeSync, constants, mkdtempSync, openSync, rmSync } from 'node:fs'
import { Socket } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { linux } from '../processes.js'

// Node gives a child sockets, and Linux cannot open a socket by a name such as /dev/stderr, as many scripts do.

interface Pipe {
  /** For the child. Close it once the child has started. */
  readonly writeEnd: number
  readonly reader: Socket
}

const READ = constants.O_RDONLY | constants.O_NONBLOCK
const MAX_IDLE = 16
/** Descriptors of empty FIFOs that have no name and no writer. Making one takes a process, so they are used again. */
const idle: number[] = []

async function makeFifos(): Promise<void> {
  const dir = mkdtempSync(join(tmpdir(), 'belay-pipes-'))
  try {
    const paths = [join(dir, 'out'), join(dir, 'err')]
    await promisify(execFile)('mkfifo', paths)
    for (const path of paths) idle.push(openSync(path, READ))
  } finally {
    rmSync(dir, { recursive: true, force: true })
  }
}

function openPipe(fifo: number): Pipe {
  let reader: Socket | undefined
  // Reuse a FIFO only after its end was read. Until then, a process that escaped may still write to it.
  const release = () => (reader?.readableEnded && idle.length < MAX_IDLE ? idle.push(fifo) : closeSync(fifo))
  try {
    reader = new Socket({ fd: openSync(`/proc/self/fd/${fifo}`, READ), writable: false }).once('close', release)
    return { reader, writeEnd: openSync(`/proc/self/fd/${fifo}`, constants.O_WRONLY) }
  } catch (error) {
    if (reader) reader.destroy()
    else release()
    throw error
  }
}

/** Real pipes for a child's stdout and stderr. Fewer than two off Linux, or if no FIFO can be made. */
export async function outputPipes(): Promise<Pipe[]> {
  const pipes: Pipe[] = []
  try {
    while (linux && pipes.length < 2) {
      const fifo = idle.pop()
      if (fifo === undefined) await makeFifos()
      else pipes.push(openPipe(fifo))
    }
  } catch {}
  return pipes
}
