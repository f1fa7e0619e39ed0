// The inspector uses this file too, so it imports nothing of Node's.

// Controls can drive a terminal, the bidirectional ones can reorder a line, and a surrogate stands for a stray byte.
const UNSAFE = /[\p{Cc}\p{Cs}\u2028-\u202e\u2066-\u2069]/gu
const SHORT: Record<string, string> = { '\n': '\\n', '\r': '\\r', '\t': '\\t' }

function escape(char: string): string {
  const hex = char.charCodeAt(0).toString(16)
  return SHORT[char] ?? (hex.length <= 2 ? `\\x${hex.padStart(2, '0')}` : `\\u${hex}`)
}

/** Users' text as one line that a terminal only shows. */
export const safe = (text: string) => text.replace(UNSAFE, escape)

/** The same for many lines: tabs and line ends stay. */
export const safeLines = (text: string) =>
  text.replace(UNSAFE, (char, at: number) =>
    char === '\n' || char === '\t' || text.startsWith('\r\n', at) ? char : escape(char),
  )

export const shortRef = (ref: string) => ref.slice(0, 12)

// Not toLocaleString, whose first call takes as long as starting Node.
export const numeral = (n: number) => String(n).replace(/\B(?=(\d{3})+$)/g, ',')

export const count = (n: number, noun: string, plural = `${noun}s`) => `${numeral(n)} ${n === 1 ? noun : plural}`

export const TROUBLES = ['crashed', 'parked', 'failed', 'damaged']

/** A session's state, or the trouble that it is in. */
export function statusOf({ state, crashed, parked }: { state?: string; crashed?: boolean; parked: boolean }): string {
  if (crashed) return 'crashed'
  return parked ? 'parked' : `${state}`
}

export function formatBytes(bytes: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 4)
  return power === 0 ? `${bytes} B` : `${(bytes / 1000 ** power).toFixed(1)} ${'kMGT'[power - 1]}B`
}

export function formatDuration(ms: number): string {
  if (ms < 1000) return `${Math.max(Math.round(ms), 0)}ms`
  if (ms < 60_000) return `${(ms / 1000).toFixed(ms < 10_000 ? 1 : 0)}s`
  if (ms < 3_600_000) return `${Math.floor(ms / 60_000)}m`
  return ms < 172_800_000 ? `${Math.floor(ms / 3_600_000)}h` : `${Math.floor(ms / 86_400_000)}d`
}

export const ago = (at: number) => `${formatDuration(Date.now() - at)} ago`

/** A word that a shell would read back as it is. */
export const shellWord = (word: string) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)

/** What a turn of the shell loop runs, as it would be typed. Undefined for another loop. */
export function commandLineOf(loop: string, input: unknown): string | undefined {
  const command = loop === 'shell' ? ((input as { command?: unknown } | undefined)?.command ?? input) : undefined
  if (Array.isArray(command)) return command.map((word) => shellWord(String(word))).join(' ')
  return typeof command === 'string' ? command : undefined
}

export const clip = (text: string, width: number) =>
  safe(text.length > width ? `${text.slice(0, width - 1).replace(/[\ud800-\udbff]$/, '')}…` : text)

const MEANT_AS_JSON = /^\s*(\{|\[\s*["[{])/

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|\d[\d.eE+-]*/g
const wouldBeRounded = (token: string) => /^\d{16,}$/.test(token) && String(Number(token)) !== token

/** Throws a SyntaxError if this JSON has an integer that parsing would change. */
export function checkIntegers(json: string): void {
  const long = /\d{16}/.test(json) && json.match(STRING_OR_NUMBER)?.find(wouldBeRounded)
  if (long) throw new SyntaxError(`${long} would be rounded, unless it is in quotes`)
}

/** What a person typed: JSON if it parses, else text. Throws a SyntaxError for what was meant as JSON and is not. */
export function parseTyped(text: string): unknown {
  let value: unknown
  try {
    value = JSON.parse(text)
  } catch (error) {
    if (MEANT_AS_JSON.test(text)) throw error
    return text
  }
  // A version such as 1.10, or a long id, would not survive being a number.
  if (typeof value === 'number') return String(value) === text.trim() ? value : text
  checkIntegers(text)
  return value
}
