import { isUtf8 } from 'node:buffer'
import { createHash } from 'node:crypto'
import { createReadStream } from 'node:fs'
import { lstat, readFile, readlink } from 'node:fs/promises'
import { join } from 'node:path'
import { inspect, isDeepStrictEqual } from 'node:util'
import type { Change } from '../../index.js'
import { isPlainObject } from '../../options.js'
import type { Outcome } from './job.js'

const MAX_TEXT_BYTES = 1024 * 1024
const MAX_DIFFERENCES = 10
const SHOWN_CHARACTERS = 160

async function contentOf(path: string, size: number): Promise<string> {
  const bytes = size <= MAX_TEXT_BYTES ? await readFile(path) : undefined
  if (bytes && isUtf8(bytes)) return bytes.toString()
  const hash = createHash('sha256')
  for await (const piece of createReadStream(path)) hash.update(piece as Buffer)
  return `${size} bytes with the SHA-256 ${hash.digest('hex')}`
}

/** Reads changed paths from the folder and not the store, so that a wrong checkpoint cannot hide a difference. */
export async function readChanges(root: string, changes: readonly Change[]) {
  const files: Outcome['files'] = Object.create(null)
  const modes: Record<string, string> = Object.create(null)
  for (const { path, change } of changes) {
    files[path] = null
    if (change === 'removed') continue
    const full = join(root, path)
    const stats = await lstat(full)
    files[path] = stats.isSymbolicLink() ? `a link to ${await readlink(full)}` : await contentOf(full, stats.size)
    modes[path] = (stats.mode & 0o7777).toString(8)
  }
  return { files, modes }
}

/** A copy of a value with every text in it changed. */
export function mapText<T>(value: T, change: (text: string) => string): T {
  const inner = (item: unknown): unknown => mapText(item, change)
  if (typeof value === 'string') return change(value) as T
  if (Array.isArray(value)) return value.map(inner) as T
  if (value instanceof Set) return new Set([...value].map(inner)) as T
  if (value instanceof Map) return new Map([...value].map(inner) as [unknown, unknown][]) as T
  return isPlainObject(value)
    ? (Object.fromEntries(Object.entries(value).map(inner) as [string, unknown][]) as T)
    : value
}

export interface Difference {
  /** Such as `outputs[1].total` or `files["log.txt"]`. */
  readonly at: string
  readonly expected: string
  readonly actual: string
}

/** A long text is shown from just before its first difference from the other. */
function show(value: unknown, other: unknown): string {
  if (typeof value !== 'string') {
    return value === undefined ? 'nothing' : inspect(value, { breakLength: Infinity }).slice(0, SHOWN_CHARACTERS)
  }
  let same = 0
  while (typeof other === 'string' && same < value.length && value[same] === other[same]) same++
  const from = Math.max(0, same - SHOWN_CHARACTERS / 2)
  const to = from + SHOWN_CHARACTERS
  return `${from > 0 ? '…' : ''}${JSON.stringify(value.slice(from, to))}${to < value.length ? '…' : ''}`
}

function* walk(at: string, expected: unknown, actual: unknown): Generator<Difference> {
  if (isDeepStrictEqual(expected, actual)) return
  if (Array.isArray(expected) && Array.isArray(actual)) {
    for (let index = 0; index < Math.max(expected.length, actual.length); index++)
      yield* walk(`${at}[${index}]`, expected[index], actual[index])
  } else if (isPlainObject(expected) && isPlainObject(actual)) {
    for (const key of new Set([...Object.keys(expected), ...Object.keys(actual)])) {
      const inside = /^[a-z_]\w*$/i.test(key) ? `${at && `${at}.`}${key}` : `${at}[${JSON.stringify(key)}]`
      yield* walk(inside, expected[key], actual[key])
    }
  } else yield { at, expected: show(expected, actual), actual: show(actual, expected) }
}

/** The first few places in which two values differ. */
export function differences(expected: unknown, actual: unknown): Difference[] {
  const found: Difference[] = []
  for (const difference of walk('', expected, actual)) if (found.push(difference) === MAX_DIFFERENCES) break
  return found
}
