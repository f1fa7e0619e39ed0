import { inspect } from 'node:util'
import { UsageError } from '../index.js'
import { readStdin } from './stdin.js'
import { parseTyped, safeLines } from './text.js'

export const VALUE_HELP = 'JSON if it parses, else text; - reads it from stdin'
export const TEXT_HELP = 'take the value as text, even if it looks like JSON'

/** An input or an answer, as it was typed. */
export async function readValue(given: string, { text: isText }: { text?: boolean }): Promise<unknown> {
  const read = given === '-' ? await readStdin() : undefined
  if (Buffer.isBuffer(read)) throw new UsageError('invalid_argument', 'stdin is not UTF-8 text. Convert it first.')
  const text =
    read
      ?.replace(/^\uFEFF/, '')
      .replaceAll('\r\n', '\n')
      .replace(/\n$/, '') ?? given
  if (isText) return text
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
