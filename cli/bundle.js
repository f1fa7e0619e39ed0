// Runs after tsc. Node takes several times longer to load the library file by file than to read a small session,
// so the commands that only read get a copy of the program in one file, with just the code that they reach.
import { appendFileSync, readdirSync, readFileSync } from 'node:fs'
import { dirname, join, relative, resolve } from 'node:path'
import { build } from 'esbuild'
import { READERS } from '../dist/cli/readers.js'

const root = dirname(import.meta.dirname)
const folder = join(root, 'dist/cli')
const outfile = join(folder, 'program.bundle.js')
const isOurs = (path) => path.startsWith(join(root, 'dist/'))

const ownModules = {
  name: 'own modules',
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^\./ }, ({ path, importer, resolveDir }) => {
      if (!isOurs(importer)) return undefined
      const command = /^\.\/commands\/(.+)\.js$/.exec(path)?.[1]
      if (command && !READERS.includes(command)) return { path, external: true }
      return { path: resolve(resolveDir, path), sideEffects: false }
    })
    // Each module still finds files from where it was.
    onLoad({ filter: /\.js$/ }, ({ path }) => {
      if (!isOurs(path)) return undefined
      const url = `new URL(${JSON.stringify(`./${relative(folder, path)}`)}, import.meta.url).href`
      return { contents: readFileSync(path, 'utf8').replaceAll('import.meta.url', url) }
    })
  },
}

const { metafile } = await build({
  absWorkingDir: root,
  entryPoints: [join(folder, 'program.js')],
  outfile,
  bundle: true,
  platform: 'node',
  format: 'esm',
  external: ['msgpackr-extract', 'tar', 'tinypool'],
  banner: { js: "const require = (await import('node:module')).createRequire(import.meta.url)" },
  plugins: [ownModules],
  metafile: true,
})

const included = Object.keys(Object.values(metafile.outputs)[0].inputs)
for (const from of new Set(included.flatMap((path) => /.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []))) {
  const licence = readdirSync(join(root, from)).find((name) => /^licen[cs]e/i.test(name))
  const text = readFileSync(join(root, from, licence), 'utf8')
  appendFileSync(outfile, `\n/*! Includes ${from.split('node_modules/').at(-1)}:\n${text}*/\n`)
}
