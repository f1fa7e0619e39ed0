import fs = require('node:fs')
import path = require('node:path')
import vm = require('node:vm')

/** Inside the package, like Python's __pycache__: whoever can write here could change the code itself. */
const FOLDER = path.join(__dirname, '../../.cache/code')

function load(file: string) {
  try {
    return fs.readFileSync(file)
  } catch {
    return undefined
  }
}

function save(file: string, script: vm.Script) {
  try {
    fs.mkdirSync(FOLDER, { recursive: true })
    fs.writeFileSync(`${file}.${process.pid}`, script.createCachedData(), { flush: true })
    fs.renameSync(`${file}.${process.pid}`, file)
  } catch {
    // A package that is read-only is only slower to start.
  }
}

/**
 * Requires a bundle beside this file, with the bytecode that an earlier run of the same `use` left. Compiling takes
 * a quarter of the time of a command that only reads, and Node has no cache of its own before version 22.
 */
function requireCached(name: string, use: string): unknown {
  const filename = path.join(__dirname, name)
  const source = fs.readFileSync(filename, 'utf8')
  // V8 compares only the length of the source, so the build ends it with its hash.
  const file = path.join(FOLDER, [source.slice(-16), process.version, process.arch, use].join('-'))
  const cachedData = load(file)
  const script = new vm.Script(`(function (require, module) {${source}\n})`, { filename, cachedData })
  if (!cachedData || script.cachedDataRejected) process.once('exit', () => save(file, script))
  const bundle = { exports: {} }
  ;(script.runInThisContext() as (...args: unknown[]) => void)(require, bundle)
  return bundle.exports
}

export = requireCached
