import { isUtf8 } from 'node:buffer'
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { CurrentStep } from '../../steps.js'
import { locate, locateForWriting, mistake } from './paths.js'
import { clip, type FileFormat, formatOf, isUtf8File, linesOf, Page, replaceFile, withEol } from './text.js'

const MAX_LINES = 2000
const MAX_SHOWN_LINE = 2000
const MAX_CHANGES = 100_000
const MAX_EDIT_BYTES = 16 * 1024 * 1024

export type ReadInput = { path: string; offset?: number; limit?: number }
export type WriteInput = { path: string; content: string }
export type EditInput = { path: string; oldText: string; newText: string; all?: boolean }

const notUtf8 = (path: string) => mistake(`${path} is not UTF-8 text, so this would damage it. Use the shell.`)

async function regularFile(file: string, path: string): Promise<FileFormat> {
  const form = await formatOf(file)
  if (!form) throw mistake(`${path} is not a regular file. Use list to see a folder.`)
  return form
}

export async function read(
  { path, offset = 1, limit = MAX_LINES }: ReadInput,
  { root, signal }: CurrentStep,
  maxOutput: number,
): Promise<string> {
  const file = join(root, await locate(root, path))
  const { encoding, stats } = await regularFile(file, path)
  if (!encoding) return `[${path} is a binary file of ${stats.size} bytes.]`
  const page = new Page(maxOutput)
  let number = 0
  for await (const lines of linesOf(file, encoding, signal)) {
    for (const line of lines) {
      if (++number < offset) continue
      if (number - offset < limit && page.add(`${number}\t${clip(line, MAX_SHOWN_LINE)}`)) continue
      return page.end(`There is more. Read on with offset ${number}.`)
    }
  }
  return page.end(number < offset ? `${path} has ${number} lines.` : undefined)
}

export async function write({ path, content }: WriteInput, { root, signal }: CurrentStep): Promise<string> {
  const file = join(root, await locateForWriting(root, path))
  const old = await regularFile(file, path).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'ENOENT') throw error
  })
  if (old?.encoding && !(await isUtf8File(file, signal))) throw notUtf8(path)
  // The model never sees a file's BOM or its line endings, so it cannot be the one to keep them.
  const kept = old?.encoding === 'utf-8' ? old : undefined
  const text = kept?.bom ? kept.bom + content.replace(/^\uFEFF/, '') : content
  const notes = await replaceFile(file, kept?.eol === '\r\n' ? withEol(text, kept.eol) : text, old?.stats)
  return `Wrote ${path}.${notes}`
}

/** Where a text occurs, whichever line endings either has, as spans of the original. */
function spansOf(original: string, wanted: string): [start: number, end: number][] {
  const [text, needle] = [withEol(original, '\n'), withEol(wanted, '\n')]
  let [reached, place] = [0, 0]
  const placeOf = (index: number) => {
    for (; reached < index; reached++) place += original.startsWith('\r\n', place) ? 2 : 1
    return place
  }
  const spans: [number, number][] = []
  for (let at = text.indexOf(needle); at >= 0; at = text.indexOf(needle, at + needle.length)) {
    if (spans.length === MAX_CHANGES) throw mistake(`oldText occurs more than ${MAX_CHANGES} times. Use the shell.`)
    spans.push([placeOf(at), placeOf(at + needle.length)])
  }
  return spans
}

export async function edit({ path, oldText, newText, all }: EditInput, { root }: CurrentStep): Promise<string> {
  if (oldText === '') throw mistake('oldText is empty. Use write to make a file.')
  const file = join(root, await locateForWriting(root, path))
  const { encoding, eol, stats } = await regularFile(file, path)
  const tooLarge = () =>
    mistake(`edit takes files of up to ${MAX_EDIT_BYTES / 2 ** 20} MiB. Use the shell for ${path}.`)
  if (stats.size > MAX_EDIT_BYTES) throw tooLarge()
  const bytes = await readFile(file)
  if (encoding !== 'utf-8' || !isUtf8(bytes)) throw notUtf8(path)

  const text = bytes.toString()
  const spans = spansOf(text, oldText)
  if (spans.length === 0)
    throw mistake(`oldText is not in ${path}. Read the file, and copy the text without its line numbers.`)
  if (spans.length > 1 && !all)
    throw mistake(`oldText is in ${path} ${spans.length} times. Give more of the text around it, or set all.`)
  if (spans.length * (newText.length - oldText.length) > MAX_EDIT_BYTES) throw tooLarge()
  const between = [...spans, [text.length]].map(([start], index) => text.slice(spans[index - 1]?.[1] ?? 0, start))
  const notes = await replaceFile(file, between.join(withEol(newText, eol)), stats)
  return `Made ${spans.length} ${spans.length === 1 ? 'change' : 'changes'} in ${path}.${notes}`
}
