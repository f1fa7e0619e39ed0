import { inspect } from 'node:util'
import { UsageError } from '../index.js'
import { readStdin } from './stdin.js'
import { safeLines } from './text.js'

export const VALUE_HELP = 'JSON if it parses, else text; - reads it from stdin'
export const TEXT_HELP = 'take the value as text, even if it looks like JSON'
const MEANT_AS_JSON = /^\s*(\{|\[\s*["[{])/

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
    const value: unknown = JSON.parse(text)
    // A version such as 1.10, or a long id, would not survive being a number.
    return typeof value === 'number' && String(value) !== text.trim() ? text : value
  } catch (cause) {
    if (!MEANT_AS_JSON.test(text)) return text
    const message = `The value is not valid JSON: ${(cause as Error).message}. Correct it, or add --text.`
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
