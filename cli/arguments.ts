import { InvalidArgumentError } from 'commander'
import { isSessionId } from '../index.js'

/** Every command's action gets these among its options. */
export interface CommonOptions {
  store?: string
  json?: boolean
  patience?: number
}

export const ID_HELP = 'a session id, the start of one, or "last" for the newest of this folder'
export const MOMENT_HELP = 'ID, ID@SEQ or a ref'

export function wholeNumber(text: string): number {
  if (/^\d{1,15}$/.test(text)) return Number(text)
  throw new InvalidArgumentError('Give a whole number.')
}

const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 }

/** `500ms`, `30s`, `5m`, `2h` or `7d`, in milliseconds. */
export function duration(text: string): number {
  const [, count, unit = ''] = /^(\d+(?:\.\d+)?)([a-z]+)$/.exec(text === '0' ? '0s' : text) ?? []
  if (Object.hasOwn(UNITS, unit)) return Number(count) * (UNITS[unit] as number)
  throw new InvalidArgumentError('Give a time with its unit, such as 500ms, 30s, 5m, 2h or 7d.')
}

/** For an option that may be given many times. */
export const repeated = (text: string, earlier: string[] = []) => [...earlier, text]

/** For a repeated `NAME=VALUE`. */
export function labels(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const at = text.indexOf('=')
  if (at < 1) throw new InvalidArgumentError('Give NAME=VALUE.')
  return { ...earlier, [text.slice(0, at)]: text.slice(at + 1) }
}

/** For `addHelpText('after', …)`. */
export const examples = (...lines: string[]) => `\nExamples:\n${lines.map((line) => `  ${line}`).join('\n')}`

/** The id of a new session, checked before a store is made or a folder captured. */
export function sessionId(text: string): string {
  if (isSessionId(text)) return text
  throw new InvalidArgumentError('Use up to 128 letters, digits, - and _, beginning with a letter or digit.')
}
