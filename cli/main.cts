#!/usr/bin/env node
// CommonJS, because starting Node's loader of ES modules takes a tenth of the time of a command that only reads.
import requireCached = require('./code-cache.cjs')

/**
 * Commands that only read, and so take no longer than loading their code. They run from one file, which build.js makes.
 * A command that loads a user's module cannot be among them: the two must share one copy of the library.
 */
const READERS = ['ls', 'log', 'replay', 'diff', 'cat', 'blame']

type Program = typeof import('./program.js')

async function start() {
  const args = process.argv.slice(2)
  const name =
    args.find((word, at) => !word.startsWith('-') && !['--store', '--patience'].includes(args[at - 1] ?? '')) ?? ''
  if (!READERS.includes(name)) return (await import('./program.js')).main(args)
  // A server's client is much more code, so each kind of store has bytecode of its own.
  const kind = [...args, process.env.BELAY_STORE].some((word) => word?.includes('://')) ? 'server' : 'embedded'
  return (requireCached('readers.cjs', `${name}-${kind}`) as Program).main(args)
}

if (require.main === module) void start()
export = { READERS }
