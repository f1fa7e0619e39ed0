import { isUtf8 } from 'node:buffer'
import { fstatSync } from 'node:fs'
import { addAbortSignal } from 'node:stream'
import { UsageError } from '../index.js'
import { note } from './output.js'

const MAX_BYTES = 64 * 1024 * 1024
/** A shell's pipeline gets time to start. Node gives its children a socket, and mostly never writes to it. */
const PATIENCE = { pipe: 3000, socket: 250 }
const SLOW_INPUT = 2000

async function readAll(stream: AsyncIterable<Buffer>): Promise<Buffer> {
  const pieces: Buffer[] = []
  let size = 0
  for await (const piece of stream) {
    pieces.push(piece)
    size += piece.length
    if (size > MAX_BYTES)
      throw new UsageError('limit_exceeded', 'stdin has more than 64 MiB. Put the data in a file of the seed instead.')
  }
  return Buffer.concat(pieces)
}

/** All of stdin: as text if it is UTF-8. */
export async function readStdin(signal?: AbortSignal): Promise<string | Buffer> {
  const { stdin } = process
  const timer = setTimeout(note, SLOW_INPUT, 'Waiting for the end of stdin.')
  const bytes = await readAll(signal ? addAbortSignal(signal, stdin) : stdin).finally(() => clearTimeout(timer))
  return isUtf8(bytes) ? bytes.toString() : bytes
}

/**
 * What was piped in, if anything. Input is journaled before the command starts, so it has to be read to its end,
 * and a pipe that was only inherited has no end. Silence is all that tells the two apart.
 */
export async function readPipedStdin(signal: AbortSignal): Promise<string | Buffer | undefined> {
  const stats = fstatSync(0)
  if (stats.isFile()) return readStdin(signal)
  if (!stats.isFIFO() && !stats.isSocket()) return undefined

  const speaks = await new Promise<boolean>((resolve) => {
    // The extra turn of the event loop lets input that is already there win over a timer that fired late.
    setTimeout(() => setImmediate(resolve, false), stats.isFIFO() ? PATIENCE.pipe : PATIENCE.socket)
    process.stdin.once('readable', () => resolve(true))
    signal.addEventListener('abort', () => resolve(true))
  })
  if (speaks) return readStdin(signal)

  const warn = () =>
    note('stdin was silent, so the command gets no input. --stdin waits for it; --no-stdin skips the wait.')
  if (stats.isFIFO()) warn()
  else process.stdin.once('readable', () => process.stdin.readableLength > 0 && warn())
  return undefined
}
