// A tree is `{ path: description }`. Each edit is written twice: on such an object, and on a real folder.
// A file's description has its time, so every check of files is one of their times too.
import { join } from 'node:path'
import { readFile } from 'belay'
import { everyEntry, loadCaptured } from '#internal'
import { randomOf } from './random.js'
import { disk } from './scheduler.js'

const PATHS = ['a', 'b', 'd/x', 'd/y']
const FOLDER = 'folder'
/** Too much to be kept inside a record, even compressed, so that its pack is a blob. */
const BULK = randomOf(0).bytes(40_000).toString('base64')

/** In microseconds. Edits have earlier times, and Belay's clock later ones. Later than `REAL` is the disk's own clock. */
const [LAST_EDIT, REAL] = [9e14, 1.5e15]

const file = (mode, time, text) => `file ${mode.toString(8)} ${time > REAL ? 'present' : time} ${text}`
const changed = (entry, change) => {
  const [, mode, time, text] = entry.split(' ')
  return file(...change(Number.parseInt(mode, 8), time, text))
}
const link = (target) => `link ${target}`
const isFile = (entry) => entry?.startsWith('file')
const isUnder = (path, top) => path === top || path.startsWith(`${top}/`)
const textOf = ({ text, isBulky }) => (isBulky ? text + BULK : text)

/** With a `prefix`, it keeps to names that begin so. */
export function randomEdit(random, prefix = '') {
  const type = random.weighted({ append: 10, write: 4, remove: 3, move: 2, chmod: 1, link: 1, folder: 2, touch: 2 })
  const path = prefix + random.pick(prefix ? ['a', 'b'] : type === 'remove' ? [...PATHS, 'd'] : PATHS)
  const time = random.between(1, LAST_EDIT)
  // Few texts, so that trees repeat, and captures meet content that gc is about to free.
  const edit = {
    type,
    path,
    time,
    text: random.pick(['p', 'q', 'r']),
    isBulky: type === 'write' && random.chance(0.05),
  }
  const others = [`${prefix}a`, `${prefix}b`].filter((other) => other !== path)
  return type === 'move' ? { ...edit, from: random.pick(others) } : edit
}

export const pathsOf = (edits) => edits.flatMap(({ path, from }) => (from ? [path, from] : path))

export function editTree(before, edit) {
  const { type, path, from, time } = edit
  const inPlace = {
    chmod: (_, time, text) => [0o755, time, text],
    touch: (mode, _, text) => [mode, time, text],
    append: (mode, _, text) => [mode, time, text + edit.text],
  }[type]
  if (inPlace && isFile(before[path])) return { ...before, [path]: changed(before[path], inPlace) }
  if (type === 'chmod' || type === 'touch' || (type === 'move' && !before[from])) return before

  const after = {}
  for (const [other, entry] of Object.entries(before)) {
    if (from && isUnder(other, from)) after[path + other.slice(from.length)] = entry
    else if (!isUnder(other, path)) after[other] = entry
  }
  if (type !== 'remove' && path.startsWith('d/')) after.d = FOLDER
  if (type === 'append' || type === 'write') after[path] = file(0o644, time, textOf(edit))
  if (type === 'link') after[path] = link(edit.text)
  if (type === 'folder') Object.assign(after, { [path]: FOLDER, [`${path}/in`]: file(0o644, time, edit.text) })
  return after
}

/** The tree after the entries of another, whose paths have this prefix, have been written into it just now. */
export function applyTree(before, other, prefix) {
  const after = { ...before }
  for (const [path, entry] of Object.entries(other).filter(([path]) => path.startsWith(prefix)))
    after[path] = isFile(entry) ? changed(entry, (mode, _, text) => [mode, Infinity, text]) : entry
  return after
}

/** It sets the time of all that it changes, as the disk's own clock would make one run differ from the next. */
export function editFolder(root, edit) {
  const { type, from, text } = edit
  const path = join(root, edit.path)
  const look = (full) => disk.lstatSync(full, { throwIfNoEntry: false })
  const found = look(path)
  const seconds = (edit.time + 0.4) / 1e6
  const touch = (full) => disk.lutimesSync(full, seconds, seconds)
  if (found?.isFile()) {
    if (type === 'chmod') return disk.chmodSync(path, 0o755)
    if (type === 'append') disk.appendFileSync(path, text)
    if (type === 'append' || type === 'touch') return touch(path)
  }
  if (type === 'chmod' || type === 'touch' || (type === 'remove' && !found)) return
  if (type === 'move' && !look(join(root, from))) return

  if (found) disk.rmSync(path, { recursive: true })
  if (type !== 'remove' && edit.path.startsWith('d/')) disk.mkdirSync(join(root, 'd'), { recursive: true })
  if (type === 'append' || type === 'write') disk.writeFileSync(path, textOf(edit))
  if (type === 'move') disk.renameSync(join(root, from), path)
  if (type === 'link') disk.symlinkSync(text, path)
  if (type === 'folder') {
    disk.mkdirSync(path)
    disk.writeFileSync(join(path, 'in'), text)
    touch(join(path, 'in'))
  }
  if (type !== 'remove' && type !== 'move') touch(path)
  if (edit.path.startsWith('d/')) touch(join(root, 'd'))
}

export function treeOnDisk(root, prefix = '', tree = {}) {
  for (const entry of disk.readdirSync(`${root}/${prefix}`, { withFileTypes: true })) {
    const path = prefix + entry.name
    const full = `${root}/${path}`
    if (entry.isDirectory()) treeOnDisk(root, `${path}/`, Object.assign(tree, { [path]: FOLDER }))
    else if (entry.isSymbolicLink()) tree[path] = link(disk.readlinkSync(full))
    else {
      const { mode, mtimeNs } = disk.lstatSync(full, { bigint: true })
      tree[path] = file(mode & 0o777n, mtimeNs / 1000n, disk.readFileSync(full, 'utf8'))
    }
  }
  return tree
}

export async function treeInStore(store, { ref, capture }) {
  const tree = {}
  for (const { path, entry } of everyEntry((await loadCaptured(store, { ref, capture })).tree)) {
    const { type, mode, time, target } = entry
    if (type === 'file') tree[path] = file(mode & 0o777, time, await readFile(store, ref, path))
    else if (path) tree[path] = type === 'folder' ? FOLDER : link(target)
  }
  return tree
}
