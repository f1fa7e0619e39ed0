import { lstat, readdir, readFile } from 'node:fs/promises'
import { join, relative } from 'node:path'
import { createContext, Script } from 'node:vm'
import { expand } from 'brace-expansion'
import ignore from 'ignore'
import { nameFromBytes, nameToBytes } from '../../../index.js'
import { Patterns } from '../../../workspace/patterns.js'
import type { CurrentStep } from '../../steps.js'
import { locate, mistake } from './paths.js'
import { clip, formatOf, linesOf, Page } from './text.js'

const NEVER_ENTERED = ['.git', 'node_modules']
const MAX_ALTERNATIVES = 100
const MAX_SHOWN_MATCH = 300
/** For one batch of lines. Some patterns take years, and would stop every session in the process meanwhile. */
const MATCH_TIME = 2000

export type ListInput = { path?: string; glob?: string }
export type SearchInput = ListInput & { pattern: string; ignoreCase?: boolean }

type Entry = { path: string; kind: 'file' | 'folder' | 'other' }

/** Paths here keep the bytes of names that are not UTF-8, as a snapshot's do. */
const onDisk = (...parts: string[]) => nameToBytes(join(...parts))

/** Providers refuse text with such bytes in it, so they are shown as `printf` takes them. */
const shownPath = (path: string) =>
  path.replace(/\p{Surrogate}/gu, (byte) => `\\${(byte.charCodeAt(0) & 0xff).toString(8)}`)

/** A gitignore pattern, and what models expect of a glob besides: `{a,b}`, `./` for the top, and `!` for all others. */
function globOf(glob: string): (paths: string[]) => boolean {
  const isNegated = glob.startsWith('!')
  const patterns = expand(glob.slice(isNegated ? 1 : 0), { max: MAX_ALTERNATIVES + 1 })
  if (patterns.length > MAX_ALTERNATIVES) throw mistake(`A glob may have up to ${MAX_ALTERNATIVES} alternatives.`)
  const lines = patterns.map((pattern) => pattern.replace(/^\.\//, '/')).join('\n')
  const matcher = ignore({ ignorecase: false, allowRelativePaths: true }).add(lines)
  return (paths) => paths.some((path) => matcher.ignores(path)) !== isNegated
}

async function gitignoreIn(root: string, folder: string): Promise<string | undefined> {
  const file = onDisk(root, folder, '.gitignore')
  const isFile = (await lstat(file).catch(() => undefined))?.isFile()
  return isFile ? nameFromBytes(await readFile(file)) : undefined
}

/** The rules of the folders above a path. A `.gitignore` that hides the path is left out, since it was asked for. */
async function rulesAbove(root: string, path: string): Promise<Patterns> {
  let [rules, folder] = [new Patterns(), '']
  for (const name of path ? path.split('/') : []) {
    const text = await gitignoreIn(root, folder)
    if (!new Patterns().enter(folder, text).match(path, true)) rules = rules.enter(folder, text)
    folder = join(folder, name)
  }
  return rules
}

/** Nearest first, so that output which is cut off still shows the top of the tree. Links are never followed. */
async function* walk({ root, signal }: CurrentStep, { path: given = '.', glob }: ListInput): AsyncGenerator<Entry> {
  const start = await locate(root, given)
  if (!(await lstat(join(root, start))).isDirectory()) return yield { path: start, kind: 'file' }
  const isWanted = glob ? globOf(glob) : () => true
  const top = start === '.' ? '' : start
  const queue = [{ folder: top, inherited: await rulesAbove(root, top) }]
  for (const { folder, inherited } of queue) {
    signal.throwIfAborted()
    const rules = inherited.enter(folder, await gitignoreIn(root, folder))
    const found = await readdir(onDisk(root, folder), { withFileTypes: true, encoding: 'buffer' }).catch(skipUnreadable)
    const named = found?.map((item) => ({ item, name: nameFromBytes(item.name) })) ?? []
    for (const { item, name } of named.sort((a, b) => (a.name < b.name ? -1 : 1))) {
      const entry: Entry = {
        path: join(folder, name),
        kind: item.isDirectory() ? 'folder' : item.isFile() ? 'file' : 'other',
      }
      if (NEVER_ENTERED.includes(name) || rules.match(entry.path, entry.kind === 'folder')) continue
      if (entry.kind === 'folder') queue.push({ folder: entry.path, inherited: rules })
      if (isWanted([entry.path, relative(start, entry.path)])) yield entry
    }
  }
}

/** One entry that is gone or forbidden must not hide all the others. */
function skipUnreadable(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOENT' && error.code !== 'EACCES') throw error
}

export async function list(input: ListInput, step: CurrentStep, maxOutput: number): Promise<string> {
  const page = new Page(maxOutput)
  let note: string | undefined
  for await (const { path, kind } of walk(step, input)) {
    if (page.add(shownPath(kind === 'folder' ? `${path}/` : path))) continue
    note = 'There is more, deeper down. Give a folder or a glob.'
    break
  }
  page.lines.sort()
  return page.end(page.lines.length > 0 ? note : 'Nothing found.')
}

/** Where in each line the pattern first matches, or -1. It runs in a context of its own, which can be stopped. */
function finderOf(pattern: RegExp): (lines: string[]) => number[] {
  const context = createContext({ pattern })
  const script = new Script('((pattern) => lines.map((line) => line.search(pattern)))(pattern)')
  return (lines) => {
    try {
      return script.runInContext(Object.assign(context, { lines }), { timeout: MATCH_TIME }) as number[]
    } catch {
      throw mistake('That pattern takes too long to match. Simplify it.')
    }
  }
}

export async function search(input: SearchInput, step: CurrentStep, maxOutput: number): Promise<string> {
  const find = finderOf(new RegExp(input.pattern, input.ignoreCase ? 'i' : ''))
  const page = new Page(maxOutput)
  for await (const { path, kind } of walk(step, input)) {
    const file = onDisk(step.root, path)
    const encoding = kind === 'file' && (await formatOf(file).catch(skipUnreadable))?.encoding
    if (!encoding) continue
    let number = 0
    for await (const lines of linesOf(file, encoding, step.signal)) {
      for (const [index, at] of find(lines).entries()) {
        number++
        if (at < 0) continue
        const from = at > MAX_SHOWN_MATCH / 2 ? at - MAX_SHOWN_MATCH / 2 : 0
        const shown = (lines[index] as string).slice(from).replace(/^\p{Surrogate}/u, '')
        if (page.add(`${shownPath(path)}:${number}:${from > 0 ? '…' : ''}${clip(shown, MAX_SHOWN_MATCH)}`)) continue
        return page.end('There are more matches. Narrow the pattern, the path or the glob.')
      }
    }
  }
  return page.end(page.lines.length > 0 ? undefined : 'No matches.')
}
