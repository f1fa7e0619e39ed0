import { isUtf8 } from 'node:buffer'
import { UsageError } from '../../errors.js'

// A byte that is not part of valid UTF-8 is written as the lone surrogate U+DC00 + byte, which no valid name holds.
const ESCAPED_BYTE = /([\udc80-\udcff])/u

export function nameFromBytes(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString()
  let name = ''
  for (let at = 0; at < bytes.length; ) {
    const length = [1, 2, 3, 4].find((length) => isUtf8(bytes.subarray(at, at + length)))
    name += length ? bytes.toString('utf8', at, at + length) : String.fromCharCode(0xdc00 + bytes.readUInt8(at))
    at += length ?? 1
  }
  return name
}

export function nameToBytes(name: string): Buffer {
  if (!ESCAPED_BYTE.test(name)) return Buffer.from(name)
  const pieces = name.split(ESCAPED_BYTE)
  return Buffer.concat(pieces.map((piece, i) => (i % 2 ? Buffer.of(piece.charCodeAt(0) - 0xdc00) : Buffer.from(piece))))
}

/** A path in the form that `node:fs` passes on unchanged. */
export const native = (path: string): string | Buffer => (ESCAPED_BYTE.test(path) ? nameToBytes(path) : path)

// Paths inside a tree are names joined by slashes, and the root's is empty.

export const childPath = (folder: string, name: string) => (folder && name ? `${folder}/${name}` : folder || name)
export const parentOf = (path: string) => path.slice(0, Math.max(path.lastIndexOf('/'), 0))
export const lastName = (path: string) => path.slice(path.lastIndexOf('/') + 1)
export const namesIn = (path: string) => (path ? path.split('/') : [])
export const isWithin = (folder: string, path: string) => !folder || path === folder || path.startsWith(`${folder}/`)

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

/** Paths for a message: quoted, so that no name can pass for something else, and not too many. */
export function listPaths(paths: readonly string[]): string {
  const shown = paths.slice(0, 20).map((path) => JSON.stringify(path || '.'))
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
