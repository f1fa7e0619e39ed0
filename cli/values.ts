import { isUtf8 } from 'node:buffer'
import { inspect } from 'node:util'
import { UsageError } from '../index.js'
import { parseTyped, safeLines } from '../server/text.js'

const MAX_STDIN = 64 * 1024 * 1024

export const VALUE_HELP = 'JSON if it parses, else text; - reads it from stdin'
export const TEXT_HELP = 'take the value as text, even if it looks like JSON'

async function readStdin(): Promise<string> {
  const pieces: Buffer[] = []
  let size = 0
  for await (const piece of process.stdin as AsyncIterable<Buffer>) {
    pieces.push(piece)
    size += piece.length
    if (size > MAX_STDIN)
      throw new UsageError('limit_exceeded', 'stdin has more than 64 MiB. Put the data in a file of the seed instead.')
  }
  const bytes = Buffer.concat(pieces)
  if (!isUtf8(bytes)) throw new UsageError('invalid_argument', 'stdin is not UTF-8 text. Convert it first.')
  return new TextDecoder().decode(bytes).replaceAll('\r\n', '\n').replace(/\n$/, '')
}

/** An input or an answer, as it was typed. */
export async function readValue(given: string | undefined, { text: isText }: { text?: boolean }): Promise<unknown> {
  const text = given === '-' ? await readStdin() : given
  if (isText || text === undefined) return text
  try {
    return parseTyped(text)
  } catch (cause) {
    const message = `The value cannot be read as JSON: ${(cause as Error).message}. Correct it, or add --text.`
    throw new UsageError('invalid_argument', message, { cause })
  }
}

/** A turn's output, whole, as lines to print. */
export function formatValue(value: unknown): string[] {
  if (value === undefined) return []
  const text =
    typeof value === 'string' ? value : inspect(value, { depth: null, maxArrayLength: null, maxStringLength: null })
  return [process.stdout.isTTY ? safeLines(text) : text]
}
