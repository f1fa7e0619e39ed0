import { createHash } from 'node:crypto'
import { promisify } from 'node:util'
import { deflate } from 'node:zlib'
import { sumOf } from '../async/iterables.js'
import { checkOptions, is } from '../options.js'
import type { Store } from '../store-adapters/store.js'
import {
  type Change,
  changeBetween,
  DIFF_OPTIONS,
  type DiffOptions,
  diff,
  type Entry,
  entryAt,
  nameToBytes,
  readFile,
  type SnapshotRef,
} from '../workspace/index.js'
import { linesOf, MAX_TEXT_BYTES, type Replacement, replacementsBetween } from './lines.js'

/** Both sides of a larger file, in base 85, would come near the 1 GiB that `git apply` reads. */
const MAX_BINARY_BYTES = 256 * 1024 * 1024

export interface PatchOptions extends DiffOptions {
  /** False says only that binary files differ, which suits a reader but not `git apply`. */
  readonly binary?: boolean | undefined
  /** The hash of the repository that will take the patch. By default that of the snapshots' own, or else `sha1`. */
  readonly objectFormat?: ObjectFormat | undefined
}

export interface FilePatch extends Change {
  /** As `git diff --binary` prints it. The file's lines are in it byte for byte, whatever their encoding. */
  readonly bytes: Buffer
  /** `omitted`: a binary file whose content is not in the patch, so that `git apply` refuses it. */
  readonly form: 'text' | 'binary' | 'omitted'
  /** Lines. */
  readonly added: number
  readonly removed: number
}

// The parts of git's patch format. As in lines.ts, each character of these strings stands for one byte.

const CONTEXT = 3
const ESCAPES: Record<string, string> = { '"': '\\"', '\\': '\\\\', '\t': '\\t', '\n': '\\n', '\r': '\\r' }
const BASE_85 = Buffer.from('0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~')
const BYTES_PER_LINE = 52

function quotePath(path: string): string {
  const raw = nameToBytes(path).toString('latin1')
  const escaped = raw.replace(
    /[^ -~]|["\\]/g,
    (byte) => ESCAPES[byte] ?? `\\${byte.charCodeAt(0).toString(8).padStart(3, '0')}`,
  )
  // git itself leaves spaces bare, and then cannot read back a header in which a folder's name ends with one.
  return escaped === raw && !raw.includes(' ') ? raw : `"${escaped}"`
}

/** Of the permission bits, git knows only whether the owner may execute. */
function modeOf({ type, mode }: Entry): string {
  if (type === 'link') return '120000'
  return mode & 0o100 ? '100755' : '100644'
}

type ObjectFormat = 'sha1' | 'sha256'

function blobIdOf(bytes: Buffer | undefined, format: ObjectFormat): string {
  if (!bytes) return '0'.repeat(format === 'sha1' ? 40 : 64)
  return createHash(format).update(`blob ${bytes.length}\0`).update(bytes).digest('hex')
}

const marked = (mark: string, lines: readonly string[], from: number, to: number) =>
  lines
    .slice(from, to)
    .map((line) => mark + line + (line.endsWith('\n') ? '' : '\n\\ No newline at end of file\n'))
    .join('')

const range = (start: number, count: number) => (count === 1 ? `${start + 1}` : `${count ? start + 1 : start},${count}`)

function hunksOf(old: readonly string[], now: readonly string[], replacements: readonly Replacement[]): string {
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

/** A whole file, deflated, in lines of base 85 that each begin with a letter for their length. */
async function literalOf(bytes: Buffer = Buffer.alloc(0)): Promise<Buffer> {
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

type Side = (Entry & { read(): Promise<Buffer> }) | undefined

async function sideOf(store: Store, ref: SnapshotRef, path: string): Promise<Side> {
  const entry = await entryAt(store, ref, path)
  return entry && entry.type !== 'folder' ? { ...entry, read: () => readFile(store, ref, path) } : undefined
}

type Style = { binary: boolean; format: ObjectFormat }

/** git applies a binary patch only if it names both sides by the repository's own hash. */
async function formatOf(store: Store, refs: SnapshotRef[]): Promise<ObjectFormat> {
  for (const ref of refs) {
    const config = await sideOf(store, ref, '.git/config')
    if (!config || config.size > MAX_TEXT_BYTES) continue
    return /^\s*objectformat\s*=\s*"?sha256/im.test(String(await config.read())) ? 'sha256' : 'sha1'
  }
  return 'sha1'
}

function modeLines(before: Side, after: Side): string {
  const [was, is] = [before && modeOf(before), after && modeOf(after)]
  if (!was) return `new file mode ${is}\n`
  if (!is) return `deleted file mode ${was}\n`
  return was === is ? '' : `old mode ${was}\nnew mode ${is}\n`
}

async function patchFile(
  path: string,
  before: Side,
  after: Side,
  { binary, format }: Style,
  source?: string,
): Promise<FilePatch | undefined> {
  const [a, b] = [quotePath(`a/${source ?? path}`), quotePath(`b/${path}`)]
  const renamed = source === undefined ? '' : `rename from ${quotePath(source)}\nrename to ${quotePath(path)}\n`
  const [from, to] = [before ? a : '/dev/null', after ? b : '/dev/null']
  const modes = modeLines(before, after)
  const result = (form: FilePatch['form'], text: string, ...rest: Buffer[]): FilePatch => ({
    path,
    change: changeBetween(!!before && !renamed, !!after),
    ...(renamed && { from: source }),
    form,
    added: 0,
    removed: 0,
    bytes: Buffer.concat([Buffer.from(`diff --git ${a} ${b}\n${modes}${renamed}${text}`, 'latin1'), ...rest]),
  })
  if (before?.id === after?.id) return modes || renamed ? result('text', '') : undefined

  const sameMode = before && !modes ? ` ${modeOf(before)}` : ''
  const index = (ids: string[], length?: number) =>
    `index ${ids.map((id) => id.slice(0, length)).join('..')}${sameMode}\n`
  // Without an index line, git would take this for an empty file, or for a change of mode alone.
  const omitted = (ids: string[]) => result('omitted', `${index(ids, 7)}Binary files ${from} and ${to} differ\n`)
  if (Math.max(before?.size ?? 0, after?.size ?? 0) > (binary ? MAX_BINARY_BYTES : MAX_TEXT_BYTES))
    return omitted([before, after].map((side) => side?.id ?? blobIdOf(undefined, format)))

  const contents = [await before?.read(), await after?.read()]
  const ids = contents.map((bytes) => blobIdOf(bytes, format))
  const [old, now] = contents.map((bytes) => (bytes ? linesOf(bytes) : []))
  if (!old || !now) {
    if (!binary) return omitted(ids)
    return result(
      'binary',
      `${index(ids)}GIT binary patch\n`,
      await literalOf(contents[1]),
      await literalOf(contents[0]),
    )
  }
  const replacements = await replacementsBetween(old, now)
  const body = replacements.length > 0 ? `--- ${from}\n+++ ${to}\n${hunksOf(old, now, replacements)}` : ''
  const total = (field: 'added' | 'removed') => sumOf(replacements, (each) => each[field])
  return { ...result('text', index(ids, 7) + body), added: total('added'), removed: total('removed') }
}

/**
 * What turns one snapshot into another, file by file, in the form that `git apply` takes. As in git, a file that
 * becomes a link is removed and added, and there is no word of empty folders, or of modes but the execute bit.
 */
export async function* patch(
  store: Store,
  refA: SnapshotRef,
  refB: SnapshotRef,
  options: PatchOptions = {},
): AsyncGenerator<FilePatch> {
  const {
    binary = true,
    objectFormat,
    ...scope
  } = checkOptions('patch', options, { ...DIFF_OPTIONS, binary: is.boolean, objectFormat: is.oneOf('sha1', 'sha256') })
  const style = { binary, format: objectFormat ?? (await formatOf(store, [refA, refB])) }
  const changes = await diff(store, refA, refB, scope)
  const renamed = new Set(changes.map(({ from }) => from))
  for (const { path, from } of changes) {
    if (renamed.has(path)) continue
    const [before, after] = await Promise.all([sideOf(store, refA, from ?? path), sideOf(store, refB, path)])
    const changesType = before && after && before.type !== after.type
    if (changesType) yield (await patchFile(path, before, undefined, style)) as FilePatch
    const found = await patchFile(path, changesType ? undefined : before, after, style, from)
    if (found) yield found
  }
}
