import { nameFromBytes, nameToBytes } from '../format/names.js'
import { MAX_PATH } from '../format/pages.js'

// Reads the paths in git's index, as gitformat-index(5) lays it out. git itself cannot read one in a snapshot.

/** Paths as git has them: one character for each byte, sorted. */
export type Tracked = readonly string[]

const NOT_ASCII = /[\u0080-\uffff]/
export const toByteString = (text: string) => (NOT_ASCII.test(text) ? nameToBytes(text).toString('latin1') : text)
const fromByteString = (bytes: string) => nameFromBytes(Buffer.from(bytes, 'latin1'))

const HEADER_BYTES = 12
const STAT_BYTES = 40
const HAS_MORE_FLAGS = 0x4000

interface Index {
  readonly paths: string[]
  /** In a split index: the id of the shared part, and a bitmap of the entries that were removed from it. */
  readonly link?: Buffer
}

function parse(bytes: Buffer, idBytes: number): Index {
  const text = bytes.toString('latin1')
  if (!text.startsWith('DIRC')) return { paths: [] }
  const isCompressed = bytes.readUInt32BE(4) === 4
  const paths: string[] = []
  let at = HEADER_BYTES
  for (let left = bytes.readUInt32BE(8); left > 0; left--) {
    const start = at
    at += STAT_BYTES + idBytes
    at += bytes.readUInt16BE(at) & HAS_MORE_FLAGS ? 4 : 2
    let shared = ''
    if (isCompressed) {
      let dropped = bytes.readUInt8(at) & 0x7f
      while (bytes.readUInt8(at++) & 0x80) dropped = (dropped + 1) * 128 + (bytes.readUInt8(at) & 0x7f)
      shared = (paths.at(-1) ?? '').slice(0, -dropped || undefined)
    }
    const end = text.indexOf('\0', at)
    if (end < 0 || shared.length + end - at > MAX_PATH) throw new RangeError('Not a path.')
    paths.push(shared + text.slice(at, end))
    at = isCompressed ? end + 1 : start + ((end - start + 8) & ~7)
  }
  for (; at + 8 <= bytes.length - idBytes; at += 8 + bytes.readUInt32BE(at + 4))
    if (text.startsWith('link', at)) return { paths, link: bytes.subarray(at + 8, at + 8 + bytes.readUInt32BE(at + 4)) }
  return { paths }
}

/** The first `count` bits of an EWAH bitmap: runs of equal words, each followed by some literal ones. */
function bitsOf(bitmap: Buffer, count: number): Uint8Array {
  const bits = new Uint8Array(count)
  const end = bitmap.length > 0 ? 8 + 8 * bitmap.readUInt32BE(4) : 0
  for (let at = 8, position = 0, literals = 0; at < end; at += 8) {
    const word = bitmap.readBigUInt64BE(at)
    if (literals-- > 0) {
      for (let bit = 0n; bit < 64n; bit++) bits[position++] = Number((word >> bit) & 1n)
    } else {
      bits.fill(Number(word & 1n), position, (position += 64 * Number((word >> 1n) & 0xffffffffn)))
      literals = Number(word >> 33n)
    }
  }
  return bits
}

/** `read` gives the files of a git folder by name. An index that is cut short tracks nothing, as git cannot use it. */
export async function readTracked(read: (name: string) => Promise<Buffer>, idBytes: number): Promise<Tracked> {
  try {
    const { paths, link } = parse(await read('index'), idBytes)
    if (!link) return paths
    const shared = parse(await read(`sharedindex.${link.toString('hex', 0, idBytes)}`), idBytes).paths
    const removed = bitsOf(link.subarray(idBytes), shared.length)
    // An entry that only replaces a shared one has no path.
    return [...shared.filter((_, i) => !removed[i]), ...paths.filter(Boolean)].sort()
  } catch (error) {
    if (error instanceof RangeError) return []
    throw error
  }
}

function firstFrom(tracked: Tracked, path: string): number {
  let low = 0
  for (let high = tracked.length; low < high; ) {
    const middle = (low + high) >>> 1
    if ((tracked[middle] as string) < path) low = middle + 1
    else high = middle
  }
  return low
}

const lowerCase = (bytes: string) => bytes.replace(/[A-Z]+/g, (letters) => letters.toLowerCase())
const inLowerCase = new WeakMap<Tracked, Tracked>()

/** Whether git tracks this path, or something in it. */
export function tracks(tracked: Tracked, path: string, ignoreCase: boolean): boolean {
  if (ignoreCase && !inLowerCase.has(tracked)) inLowerCase.set(tracked, tracked.map(lowerCase).sort())
  const paths = ignoreCase ? (inLowerCase.get(tracked) as Tracked) : tracked
  const wanted = ignoreCase ? lowerCase(toByteString(path)) : toByteString(path)
  return paths[firstFrom(paths, wanted)] === wanted || !!paths[firstFrom(paths, `${wanted}/`)]?.startsWith(`${wanted}/`)
}

/** What is tracked in a folder, as seen from there. */
export function trackedIn(tracked: Tracked, folder: string): Tracked {
  if (!folder) return tracked
  const name = toByteString(folder)
  // "0" is the character after the slash.
  const inside = tracked.slice(firstFrom(tracked, `${name}/`), firstFrom(tracked, `${name}0`))
  return inside.map((path) => path.slice(name.length + 1))
}

/** The paths that only one of the two has. */
export function trackedByOne(a: Tracked, b: Tracked): string[] {
  const paths: string[] = []
  for (let i = 0, j = 0; a !== b && (i < a.length || j < b.length); ) {
    if (a[i] === b[j]) [i, j] = [i + 1, j + 1]
    else if (j === b.length || (i < a.length && (a[i] as string) < (b[j] as string))) paths.push(a[i++] as string)
    else paths.push(b[j++] as string)
  }
  return paths.map(fromByteString)
}
