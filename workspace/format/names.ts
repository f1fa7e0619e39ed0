import { isUtf8 } from 'node:buffer'
import { messageOf, UsageError } from '../../errors.js'

// A byte that is not part of valid UTF-8 is written as the lone surrogate U+DC00 + byte, which no valid name holds.
const ESCAPED_BYTE = /[\udc80-\udcff]/u

/** How many bytes the character that begins with this one has. */
const lengthFrom = (lead = 0) => (lead < 0xc0 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4)

export function nameFromBytes(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString()
  const units = Buffer.allocUnsafe(bytes.length * 2)
  let end = 0
  for (let at = 0; at < bytes.length; at++) {
    const lead = bytes[at] as number
    const character = lead >= 0xc0 && (bytes[at + 1] ?? 0) >> 6 === 2 && bytes.subarray(at, at + lengthFrom(lead))
    if (character && isUtf8(character)) {
      end += units.write(character.toString(), end, 'utf16le')
      at += character.length - 1
    } else end = units.writeUInt16LE(lead < 0x80 ? lead : 0xdc00 + lead, end)
  }
  return units.toString('utf16le', 0, end)
}

export function nameToBytes(name: string): Buffer {
  if (!ESCAPED_BYTE.test(name)) return Buffer.from(name)
  const bytes = Buffer.alloc(name.length * 3)
  let end = 0
  for (const character of name) {
    const code = character.charCodeAt(0)
    if (code < 0x80 || (code >= 0xdc80 && code <= 0xdcff)) bytes[end++] = code & 0xff
    else end += bytes.write(character, end)
  }
  return bytes.subarray(0, end)
}

/** `nameFromBytes` for bytes that come in pieces, which may end in the middle of a character. */
export async function* decodeExactly(pieces: AsyncIterable<Buffer>): AsyncGenerator<string> {
  let held: Buffer = Buffer.alloc(0)
  for await (const piece of pieces) {
    const bytes = Buffer.concat([held, piece])
    const cut = bytes.length - ([1, 2, 3].find((back) => lengthFrom(bytes.at(-back)) > back) ?? 0)
    held = bytes.subarray(cut)
    yield nameFromBytes(bytes.subarray(0, cut))
  }
  yield nameFromBytes(held)
}

/** A path in the form that `node:fs` passes on unchanged. */
export const native = (path: string): string | Buffer => (ESCAPED_BYTE.test(path) ? nameToBytes(path) : path)

// Paths inside a tree are names joined by slashes, and the root's is empty.

export const childPath = (folder: string, name: string) => (folder && name ? `${folder}/${name}` : folder || name)
export const parentOf = (path: string) => path.slice(0, Math.max(path.lastIndexOf('/'), 0))
export const lastName = (path: string) => path.slice(path.lastIndexOf('/') + 1)
export const namesIn = (path: string) => (path ? path.split('/') : [])
export const pathsOf = (items: readonly { path: string }[]) => items.map(({ path }) => path)
export const isWithin = (path: string, folder: string) => !folder || path === folder || path.startsWith(`${folder}/`)

/** Whether a value is an absolute path below the top folder, with no empty, `.` or `..` names. */
export const isAbsolutePath = (path: unknown): path is string =>
  typeof path === 'string' && path.startsWith('/') && !/\/\.{0,2}(\/|$)|\0/.test(path)

/** A caller's path, without its empty and `.` names. */
export function cleanPath(path: string): string {
  const names = typeof path === 'string' && !path.startsWith('/') && !path.includes('\0') ? path.split('/') : ['..']
  if (names.includes('..')) {
    throw new UsageError(
      'invalid_argument',
      `${JSON.stringify(path)} is not inside the tree. Give a relative path without "..".`,
    )
  }
  return names.filter((name) => name && name !== '.').join('/')
}

const MAX_SHOWN_PATH = 300

/** A path for a message. It is quoted, so that no name can pass for other text, and shortened if it is long. */
export const quotePath = (path: string) =>
  JSON.stringify(
    path.length > MAX_SHOWN_PATH ? `${path.slice(0, MAX_SHOWN_PATH * 0.7)}…${path.slice(-MAX_SHOWN_PATH * 0.3)}` : path,
  )

/** A system call's error message without the paths that Node adds, which can be very long. */
export const reasonOf = (error: unknown) => messageOf(error).replace(/^(E[A-Z]+: [^,]+), \w+ '.*/s, '$1')

/** Paths for a message, and not too many. */
export function listPaths(paths: readonly string[]): string {
  const shown = paths.slice(0, 20).map((path) => quotePath(path || '.'))
  return shown.join(', ') + (paths.length > shown.length ? ` and ${paths.length - shown.length} more` : '')
}

export const byName = (a: { name: string }, b: { name: string }) => (a.name < b.name ? -1 : a.name > b.name ? 1 : 0)

export function findByName<T extends { name: string }>(sorted: readonly T[], name: string): T | undefined {
  for (let low = 0, high = sorted.length; low < high; ) {
    const middle = (low + high) >>> 1
    const item = sorted[middle] as T
    if (item.name === name) return item
    if (item.name < name) low = middle + 1
    else high = middle
  }
  return undefined
}
