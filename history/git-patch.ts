import { createHash } from 'node:crypto'
import { promisify } from 'node:util'
import { deflate } from 'node:zlib'
import { type Entry, nameToBytes } from '../workspace/index.js'
import type { Replacement } from './lines.js'

// The parts of git's patch format. As in lines.ts, each character of these strings stands for one byte.

const CONTEXT = 3
const ESCAPES: Record<string, string> = { '"': '\\"', '\\': '\\\\', '\t': '\\t', '\n': '\\n', '\r': '\\r' }
const BASE_85 = Buffer.from('0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~')
const BYTES_PER_LINE = 52

export function quotePath(path: string): string {
  const raw = nameToBytes(path).toString('latin1')
  const escaped = raw.replace(
    /[^ -~]|["\\]/g,
    (byte) => ESCAPES[byte] ?? `\\${byte.charCodeAt(0).toString(8).padStart(3, '0')}`,
  )
  // git itself leaves spaces bare, and then cannot read back a header in which a folder's name ends with one.
  return escaped === raw && !raw.includes(' ') ? raw : `"${escaped}"`
}

/** Of the permission bits, git knows only whether the owner may execute. */
export function modeOf({ type, mode }: Entry): string {
  if (type === 'link') return '120000'
  return mode & 0o100 ? '100755' : '100644'
}

export type ObjectFormat = 'sha1' | 'sha256'

export function blobIdOf(bytes: Buffer | undefined, format: ObjectFormat): string {
  if (!bytes) return '0'.repeat(format === 'sha1' ? 40 : 64)
  return createHash(format).update(`blob ${bytes.length}\0`).update(bytes).digest('hex')
}

const marked = (mark: string, lines: readonly string[], from: number, to: number) =>
  lines
    .slice(from, to)
    .map((line) => mark + line + (line.endsWith('\n') ? '' : '\n\\ No newline at end of file\n'))
    .join('')

const range = (start: number, count: number) => (count === 1 ? `${start + 1}` : `${count ? start + 1 : start},${count}`)

export function hunksOf(old: readonly string[], now: readonly string[], replacements: readonly Replacement[]): string {
  const hunks: [Replacement, ...Replacement[]][] = []
  for (const next of replacements) {
    const last = hunks.at(-1)?.at(-1)
    if (last && next.before - last.before - last.removed <= 2 * CONTEXT) hunks.at(-1)?.push(next)
    else hunks.push([next])
  }
  let text = ''
  for (const hunk of hunks) {
    const start = Math.max(hunk[0].before - CONTEXT, 0)
    let [body, at, growth] = ['', start, 0]
    for (const { before, after, removed, added } of hunk) {
      body += marked(' ', old, at, before) + marked('-', old, before, before + removed)
      body += marked('+', now, after, after + added)
      at = before + removed
      growth += added - removed
    }
    const end = Math.min(at + CONTEXT, old.length)
    const shift = hunk[0].after - hunk[0].before
    const ranges = `-${range(start, end - start)} +${range(start + shift, end - start + growth)}`
    text += `@@ ${ranges} @@\n${body}${marked(' ', old, at, end)}`
  }
  return text
}

/** A whole file, deflated, in lines of base 85 that each begin with a message for their length. */
export async function literalOf(bytes: Buffer = Buffer.alloc(0)): Promise<Buffer> {
  const deflated = await promisify(deflate)(bytes, { level: 1 })
  const padded = Buffer.concat([deflated, Buffer.alloc(3)])
  const text = Buffer.alloc(Math.ceil(deflated.length / BYTES_PER_LINE) * 67 + 32)
  let at = text.write(`literal ${bytes.length}\n`)
  for (let start = 0; start < deflated.length; start += BYTES_PER_LINE) {
    const length = Math.min(BYTES_PER_LINE, deflated.length - start)
    text[at++] = BASE_85[9 + length] as number
    for (let group = start; group < start + length; group += 4, at += 5) {
      for (let digit = 4, rest = padded.readUInt32BE(group); digit >= 0; digit--, rest = Math.floor(rest / 85))
        text[at + digit] = BASE_85[rest % 85] as number
    }
    at += text.write('\n', at)
  }
  return text.subarray(0, at + text.write('\n', at))
}
