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
  readFile,
  type SnapshotRef,
} from '../workspace/index.js'
import { blobIdOf, hunksOf, literalOf, modeOf, type ObjectFormat, quotePath } from './git-patch.js'
import { linesOf, MAX_TEXT_BYTES, replacementsBetween } from './lines.js'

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
): Promise<FilePatch | undefined> {
  const [a, b] = [quotePath(`a/${path}`), quotePath(`b/${path}`)]
  const [from, to] = [before ? a : '/dev/null', after ? b : '/dev/null']
  const modes = modeLines(before, after)
  const result = (form: FilePatch['form'], text: string, ...rest: Buffer[]): FilePatch => ({
    path,
    change: changeBetween(!!before, !!after),
    form,
    added: 0,
    removed: 0,
    bytes: Buffer.concat([Buffer.from(`diff --git ${a} ${b}\n${modes}${text}`, 'latin1'), ...rest]),
  })
  if (before?.id === after?.id) return modes ? result('text', '') : undefined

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
  for (const { path } of await diff(store, refA, refB, scope)) {
    const [before, after] = await Promise.all([sideOf(store, refA, path), sideOf(store, refB, path)])
    const changesType = before && after && before.type !== after.type
    if (changesType) yield (await patchFile(path, before, undefined, style)) as FilePatch
    const found = await patchFile(path, changesType ? undefined : before, after, style)
    if (found) yield found
  }
}
