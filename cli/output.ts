import { StringDecoder } from 'node:string_decoder'
import { stripVTControlCharacters } from 'node:util'
import picocolors from 'picocolors'
import type { BelayWarning, Change, Progress } from '../index.js'
import { toJson } from '../server/json.js'
import { clip, formatBytes, safe, safeLines, shellWord } from '../server/text.js'

// Results go to stdout, with `print`. What is said about them goes to stderr, with `note`.
// Neither escapes anything: pass users' text through `safe` first.

const { stdout, stderr, env } = process
const isFancy = (stream: NodeJS.WriteStream) => stream.isTTY === true && env.TERM !== 'dumb'
const coloursOf = (stream: NodeJS.WriteStream) => picocolors.createColors(isFancy(stream) && !env.NO_COLOR)

/** Colours for stdout. */
export const paint = coloursOf(stdout)
/** Colours for stderr. */
export const tint = coloursOf(stderr)

/** Whoever read the output has gone, as `head` does. The command ends quietly. */
export class OutputClosed extends Error {}

// Without a listener, a failed write would crash the process. `write` reports the failure instead.
for (const stream of [stdout, stderr]) stream.on('error', () => {})

/** Resolves once the system has taken the data, so a slow reader holds the writer back. */
export function write(data: string | Uint8Array, stream: NodeJS.WriteStream = stdout): Promise<void> {
  clearProgress()
  return new Promise((resolve, reject) => {
    stream.write(data, (error?: NodeJS.ErrnoException | null) => {
      if (!error) resolve()
      else
        reject(['EPIPE', 'ECONNRESET', 'ERR_STREAM_DESTROYED'].includes(error.code ?? '') ? new OutputClosed() : error)
    })
  })
}

export const print = (lines: string | readonly string[]) =>
  write(typeof lines === 'string' ? `${lines}\n` : lines.map((line) => `${line}\n`).join(''))

/** A file's content, or a patch: byte for byte, except to a terminal. */
export async function printContent(pieces: AsyncIterable<Buffer>, decorate = (text: string) => text): Promise<void> {
  const decoder = new StringDecoder()
  for await (const piece of pieces) await write(stdout.isTTY ? decorate(safeLines(decoder.write(piece))) : piece)
  await write(decoder.end())
}

export const printJson = (value: unknown) => print(toJson(value))

export const note = (line: string) => void write(`${line}\n`, stderr).catch(() => {})

/** How a suggested command begins. */
let belay = 'belay'

/** Makes suggested commands reach the store that `--store` named. Pass its location without credentials. */
export const nameStore = (location: string) => void (belay = `belay --store ${shellWord(location)}`)

/** A command line to suggest. */
export const suggestion = (...words: string[]) => safe([belay, ...words.map(shellWord)].join(' '))

/** The message of an error or a warning on one line, with the store added to each command that it suggests. */
export const oneLine = (text: string) =>
  safe(text.replaceAll(/\s*\n\s*/g, ' ').replaceAll('"belay ', () => `"${belay} `))

/** The same warning is shown again only after this long, unless another has come between. */
const QUIET_MS = 60_000
let lastWarning = { message: '', at: 0 }

export function noteWarning({ kind, message, cause }: BelayWarning): void {
  if (message === lastWarning.message && performance.now() - lastWarning.at < QUIET_MS) return
  lastWarning = { message, at: performance.now() }
  note(tint.yellow(oneLine(message)))
  // Only the stack says where in the loop's code the error was thrown.
  if (kind === 'unhandled_error' && cause instanceof Error) note(safeLines(cause.stack ?? ''))
}

export const flush = () => Promise.allSettled([write(''), write('', stderr)])

/** Lines with their columns aligned. Cells may be coloured. */
export function table(rows: readonly (readonly string[])[]): string[] {
  const widthOf = (cell: string) => (cell.includes('\x1b') ? stripVTControlCharacters(cell) : cell).length
  const widths: number[] = []
  for (const row of rows) row.forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, widthOf(cell))))
  const pad = (cell: string, column: number) => cell + ' '.repeat((widths[column] ?? 0) - widthOf(cell))
  return rows.map((row) => row.map(pad).join('  ').trimEnd())
}

const MARKS = { added: ['A', 'green'], modified: ['M', 'yellow'], removed: ['D', 'red'] } as const

export function changeLine({ path, change, from }: Change, colours = paint): string {
  if (from !== undefined) return `${colours.cyan('R')}\t${safe(from)}\t${safe(path)}`
  const [letter, colour] = MARKS[change]
  return `${colours[colour](letter)}\t${safe(path)}`
}

const LOSSES = {
  owner: 'Only root could keep the owner and group of',
  hard_links: 'Other hard links keep the old content of',
}

/** Lists changes, and says what any files that were replaced could not keep. */
export async function printChanges(changes: readonly Change[]): Promise<void> {
  const renamed = new Set(changes.map(({ from }) => from))
  await print(changes.filter(({ path }) => !renamed.has(path)).map((change) => changeLine(change)))
  for (const [loss, words] of Object.entries(LOSSES)) {
    const paths = changes.filter(({ loses }) => loses?.some((each) => each === loss)).map(({ path }) => path)
    if (paths.length > 0) note(`${words}: ${clip(paths.join(', '), 300)}`)
  }
}

const BAR_WIDTH = 20
const REDRAW_MS = 100
let isBarShown = false

function clearProgress() {
  if (isBarShown) stderr.write('\r\x1b[K')
  isBarShown = false
}

/** An `onProgress` that draws a bar on a terminal, once the work has taken a moment. Any other output erases it. */
export function progressBar(label: string): ((progress: Progress) => void) | undefined {
  if (!isFancy(stderr)) return undefined
  let drawnAt: number | undefined
  return ({ files, totalFiles, bytes, totalBytes }) => {
    const now = performance.now()
    drawnAt ??= now
    if (files >= totalFiles && bytes >= totalBytes) return clearProgress()
    if (now - drawnAt < REDRAW_MS) return
    drawnAt = now
    const filled = Math.round((BAR_WIDTH * (files / totalFiles + bytes / (totalBytes || 1))) / 2)
    const bar = '='.repeat(filled).padEnd(BAR_WIDTH)
    const line = `${label} [${bar}] ${files}/${totalFiles} files, ${formatBytes(bytes)}`
    stderr.write(`\r${line.slice(0, (stderr.columns || 80) - 1)}\x1b[K`)
    isBarShown = true
  }
}

export function noteTorn(paths: readonly string[]): void {
  for (const path of paths)
    note(`${safe(path)} kept changing while it was captured, so this copy of it may be corrupt.`)
}
