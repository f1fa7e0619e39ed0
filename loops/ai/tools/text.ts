import { randomUUID } from 'node:crypto'
import { createReadStream, type Stats } from 'node:fs'
import { chmod, chown, mkdir, open, rename, rm, stat, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { hasCode } from '../../../errors.js'

const HEAD_BYTES = 8192
/** The rest of a longer line is dropped, so that a file without line breaks takes no more memory than any other. */
const MAX_LINE = 1024 * 1024
const UTF_16 = new Map([
  ['fffe', 'utf-16le'],
  ['feff', 'utf-16be'],
])

/** How a file is saved, judged by its start. */
export interface FileFormat {
  readonly stats: Stats
  /** Undefined for a binary file, which is one with a NUL, as git judges it. */
  readonly encoding: string | undefined
  readonly bom: string
  readonly eol: '\n' | '\r\n'
}

/** Undefined unless it is a regular file: opening a FIFO would wait for ever. */
export async function formatOf(file: string | Buffer): Promise<FileFormat | undefined> {
  const stats = await stat(file)
  if (!stats.isFile()) return undefined
  const handle = await open(file)
  const { buffer, bytesRead } = await handle.read(Buffer.alloc(HEAD_BYTES)).finally(() => handle.close())
  const head = buffer.subarray(0, bytesRead)
  const text = head.toString()
  const count = (ending: string) => text.split(ending).length - 1
  return {
    stats,
    encoding: UTF_16.get(head.toString('hex', 0, 2)) ?? (head.includes(0) ? undefined : 'utf-8'),
    bom: text.startsWith('\uFEFF') ? '\uFEFF' : '',
    eol: count('\r\n') * 2 > count('\n') ? '\r\n' : '\n',
  }
}

/** A file's lines, some at a time, without its BOM or their endings. */
export async function* linesOf(file: string | Buffer, encoding: string, signal: AbortSignal): AsyncGenerator<string[]> {
  const decoder = new TextDecoder(encoding)
  let rest = ''
  for await (const bytes of createReadStream(file, { signal })) {
    const text = decoder.decode(bytes as Buffer, { stream: true })
    if (rest.length >= MAX_LINE && !text.includes('\n')) continue
    const lines = (rest + text).split(/\r?\n/)
    rest = lines.pop() as string
    yield lines
  }
  rest += decoder.decode()
  if (rest) yield [rest]
}

/** Whether all of a file is UTF-8, however large it is. */
export async function isUtf8File(file: string, signal: AbortSignal): Promise<boolean> {
  const decoder = new TextDecoder('utf-8', { fatal: true })
  try {
    for await (const bytes of createReadStream(file, { signal })) decoder.decode(bytes as Buffer, { stream: true })
    decoder.decode()
    return true
  } catch (error) {
    if (!hasCode(error, 'ERR_ENCODING_INVALID_ENCODED_DATA')) throw error
    return false
  }
}

export const withEol = (text: string, eol: string) => text.replace(/\r?\n/g, eol)

export const clip = (line: string, most: number) =>
  line.length > most ? `${line.slice(0, most).replace(/\p{Surrogate}$/u, '')} [the line goes on]` : line

/**
 * Replaces the file rather than writing into it, since it may be a hard link to one outside, as pnpm makes them.
 * Resolves to what the model should be told of that, as sentences to append.
 */
export async function replaceFile(file: string, text: string, old: Stats | undefined): Promise<string> {
  const draft = join(dirname(file), `.belay-${randomUUID()}`)
  await mkdir(dirname(file), { recursive: true })
  try {
    await writeFile(draft, text, { flag: 'wx', mode: old && old.mode & 0o700 })
    const notes = old ? await inherit(draft, old) : ''
    await rename(draft, file)
    return notes
  } finally {
    await rm(draft, { force: true })
  }
}

async function inherit(draft: string, { uid, gid, mode, nlink }: Stats): Promise<string> {
  // Only root may give a file away, but a member of its group may keep that.
  await chown(draft, uid, gid)
    .catch(() => chown(draft, -1, gid))
    .catch(() => {})
  await chmod(draft, mode & 0o7777)
  const now = await stat(draft)
  const owner = now.uid === uid && now.gid === gid ? '' : ` It could not keep its owner and group, ${uid}:${gid}.`
  return owner + (nlink > 1 ? ' Its other hard links still have the old text.' : '')
}

/** Collects lines of output up to a number of characters. */
export class Page {
  readonly lines: string[] = []

  constructor(private room: number) {}

  /** False if the line did not fit. The first always does. */
  add(line: string): boolean {
    this.room -= line.length + 1
    return (this.room >= 0 || this.lines.length === 0) && this.lines.push(line) > 0
  }

  end(note?: string): string {
    return [...this.lines, ...(note ? [`[${note}]`] : [])].join('\n')
  }
}
