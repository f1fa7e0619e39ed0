import * as fs from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'

let base
/** A new, empty folder that goes when the process ends. */
export function scratch() {
  if (!base) {
    base = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'belay-test-')))
    process.on('exit', () => fs.rmSync(base, { recursive: true, force: true, maxRetries: 3 }))
  }
  return fs.mkdtempSync(join(base, 'd'))
}

/** Writes `{ path: content }` into a folder, by default a new one, and returns it. */
export function writeTree(files, dir = scratch()) {
  for (const [path, content] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(dir, path)), { recursive: true })
    fs.writeFileSync(join(dir, path), content)
  }
  return dir
}

/** The regular files under a folder, as `{ path: text }`. */
export function readTree(dir) {
  const paths = fs.readdirSync(dir, { recursive: true }).filter((path) => fs.lstatSync(join(dir, path)).isFile())
  return Object.fromEntries(paths.sort().map((path) => [path, fs.readFileSync(join(dir, path), 'utf8')]))
}
