import { execFileSync } from 'node:child_process'
import { closeSync, constants, openSync, writeSync } from 'node:fs'
import { Writable } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import { isatty, ReadStream } from 'node:tty'
import { ignore } from '../async/waiting.js'
import { hasCode, StepError } from '../errors.js'

// A command in a session of its own cannot use this process's terminal, so it gets a pseudoterminal, and bytes are
// passed between the two. The packages for that start the command themselves, and so could not hold it at the gate.

const { O_RDWR, O_NOCTTY, O_NONBLOCK } = constants

export const hasTerminal = () => isatty(0) && isatty(1)

const stty = (terminal: number, ...args: string[]) =>
  execFileSync('stty', args, { stdio: [terminal, 'pipe', 'ignore'], encoding: 'utf8' }).trim()

export interface Terminal {
  /** The device that the command opens. */
  readonly path: string
  /** What the command writes. Reading it is what shows it. */
  readonly output: AsyncIterable<Buffer>
  /** Lets the output end. Call it once the command has. */
  hangUp(): void
  /** Gives the user's terminal back as it was. */
  close(): void
}

/** A pseudoterminal with the size and settings of this process's terminal, and from now on its keyboard. */
export async function openTerminal(): Promise<Terminal> {
  if (!hasTerminal()) {
    throw new StepError('exec_failed', 'The command needs a terminal, and this process has none. Run it from one.')
  }
  const libc = (await import('koffi')).default.load(null)
  const master = openSync('/dev/ptmx', O_RDWR | O_NOCTTY | O_NONBLOCK)
  for (const call of ['grantpt', 'unlockpt']) libc.func(`int ${call}(int)`)(master)
  const path = libc.func('const char *ptsname(int)')(master) as string
  // Kept open, or the output would end before the command has opened it.
  const slave = openSync(path, O_RDWR | O_NOCTTY)
  const reader = new ReadStream(master)

  const settings = stty(0, '-g')
  const resize = () => stty(slave, 'rows', `${process.stdout.rows}`, 'cols', `${process.stdout.columns}`)
  stty(slave, settings)
  resize()
  process.stdout.on('resize', resize)
  // Node's own raw mode would still turn each line feed into a new line.
  stty(0, 'raw', '-echo')

  // Node would block on a full pseudoterminal, and stop reading the output that the command is waiting to write.
  async function type(bytes: Buffer) {
    for (let at = 0; at < bytes.length && !reader.destroyed; ) {
      try {
        at += writeSync(master, bytes, at)
      } catch (error) {
        if (!hasCode(error, 'EAGAIN')) return
        await sleep(5)
      }
    }
  }
  const keyboard = new Writable({ write: (bytes: Buffer, _, done) => void type(bytes).then(() => done()) })
  process.stdin.on('error', ignore).pipe(keyboard)

  async function* output() {
    try {
      for await (const bytes of reader) {
        process.stdout.write(bytes as Buffer)
        yield bytes as Buffer
      }
    } catch (error) {
      // That is how Linux reports that the other side is closed.
      if (!hasCode(error, 'EIO')) throw error
    }
  }

  return {
    path,
    output: output(),
    hangUp: () => closeSync(slave),
    close() {
      process.stdin.off('error', ignore).unpipe(keyboard)
      process.stdout.off('resize', resize)
      reader.destroy()
      // The user may have closed their terminal.
      if (isatty(0)) stty(0, settings)
    },
  }
}
