// A tree is `{ path: description }`. Each edit is written twice: on such an object, and on a real folder.
import { join } from 'node:path'
import { readFile } from 'belay'
import { walk } from '../../dist/workspace/index.js'
import { randomOf } from './random.js'
import { disk } from './scheduler.js'

const PATHS = ['a', 'b', 'd/x', 'd/y']
const FOLDER = 'folder'
/** Too much to be kept inside a record, even compressed, so that its pack is a blob. */
const BULK = randomOf(0).bytes(40_000).toString('base64')

const file = (mode, text) => `file ${mode.toString(8)} ${text}`
const link = (target) => `link ${target}`
const isFile = (entry) => entry?.startsWith('file')
const isUnder = (path, top) => path === top || path.startsWith(`${top}/`)
const textOf = ({ text, isBulky }) => (isBulky ? text + BULK : text)

export function randomEdit(random) {
  const type = random.weighted({ append: 10, write: 4, remove: 3, move: 2, chmod: 1, link: 1, folder: 2 })
  const path = random.pick(type === 'remove' ? [...PATHS, 'd'] : PATHS)
  // Few texts, so that trees repeat, and captures meet content that gc is about to free.
  const edit = { type, path, text: random.pick(['p', 'q', 'r']), isBulky: type === 'write' && random.chance(0.05) }
  return type === 'move' ? { ...edit, from: random.pick(['a', 'b'].filter((other) => other !== path)) } : edit
}

export const pathsOf = (edits) => edits.flatMap(({ path, from }) => (from ? [path, from] : path))

export function editTree(before, edit) {
  const { type, path, from } = edit
  const found = before[path]
  if (type === 'chmod') return isFile(found) ? { ...before, [path]: file(0o755, found.slice(9)) } : before
  if (type === 'append' && isFile(found)) return { ...before, [path]: found + edit.text }
  if (type === 'move' && !before[from]) return before

  const after = {}
  for (const [other, entry] of Object.entries(before)) {
    if (from && isUnder(other, from)) after[path + other.slice(from.length)] = entry
    else if (!isUnder(other, path)) after[other] = entry
  }
  if (type !== 'remove' && path.startsWith('d/')) after.d = FOLDER
  if (type === 'append' || type === 'write') after[path] = file(0o644, textOf(edit))
  if (type === 'link') after[path] = link(edit.text)
  if (type === 'folder') Object.assign(after, { [path]: FOLDER, [`${path}/in`]: file(0o644, edit.text) })
  return after
}

export function editFolder(root, edit) {
  const { type, from, text } = edit
  const path = join(root, edit.path)
  const look = (full) => disk.lstatSync(full, { throwIfNoEntry: false })
  const found = look(path)
  if (type === 'chmod') return found?.isFile() && disk.chmodSync(path, 0o755)
  if (type === 'append' && found?.isFile()) return disk.appendFileSync(path, text)
  if (type === 'move' && !look(join(root, from))) return

  if (found) disk.rmSync(path, { recursive: true })
  if (type !== 'remove' && edit.path.startsWith('d/')) disk.mkdirSync(join(root, 'd'), { recursive: true })
  if (type === 'append' || type === 'write') disk.writeFileSync(path, textOf(edit))
  if (type === 'move') disk.renameSync(join(root, from), path)
  if (type === 'link') disk.symlinkSync(text, path)
  if (type !== 'folder') return
  disk.mkdirSync(path)
  disk.writeFileSync(join(path, 'in'), text)
}

export function treeOnDisk(root, prefix = '', tree = {}) {
  for (const entry of disk.readdirSync(`${root}/${prefix}`, { withFileTypes: true })) {
    const path = prefix + entry.name
    const full = `${root}/${path}`
    if (entry.isDirectory()) treeOnDisk(root, `${path}/`, Object.assign(tree, { [path]: FOLDER }))
    else if (entry.isSymbolicLink()) tree[path] = link(disk.readlinkSync(full))
    else tree[path] = file(disk.lstatSync(full).mode & 0o777, disk.readFileSync(full, 'utf8'))
  }
  return tree
}

export async function treeInStore(store, ref) {
  const tree = {}
  for await (const { path, type, mode, target } of walk(store, ref)) {
    if (type === 'file') tree[path] = file(mode & 0o777, await readFile(store, ref, path))
    else tree[path] = type === 'folder' ? FOLDER : link(target)
  }
  return tree
}
