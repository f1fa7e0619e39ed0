import { execFile } from 'node:child_process'
import { closeSync, constants, mkdtempSync, openSync, rmSync } from 'node:fs'
import { Socket } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { linux } from '../../processes.js'

// Node gives a child sockets, and Linux cannot open a socket by a name such as /dev/stderr, as many scripts do.

export interface Pipe {
  /** For the child. Close it once the child has started. */
  readonly writeEnd: number
  readonly reader: Socket
}

/** Real pipes for a child's stdout and stderr. None where sockets will do, or where no file can be made. */
export async function outputPipes(): Promise<Pipe[]> {
  if (!linux) return []
  const opened: number[] = []
  const open = (path: string, flags: number) => opened[opened.push(openSync(path, flags)) - 1] as number
  let dir: string | undefined
  try {
    dir = mkdtempSync(join(tmpdir(), 'belay-pipes-'))
    const paths = [join(dir, 'out'), join(dir, 'err')]
    await promisify(execFile)('mkfifo', paths)
    return paths
      .map((path) => ({
        fd: open(path, constants.O_RDONLY | constants.O_NONBLOCK),
        writeEnd: open(path, constants.O_WRONLY),
      }))
      .map(({ fd, writeEnd }) => ({ writeEnd, reader: new Socket({ fd, writable: false }) }))
  } catch {
    opened.forEach((fd) => closeSync(fd))
    return []
  } finally {
    if (dir) rmSync(dir, { recursive: true, force: true })
  }
}
