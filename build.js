// Runs after tsc, which has written one file for each module. Node takes longer to load those one by one than to do
// a small job, so the two ways in that must start fast are bundled. So is the inspector, for browsers.
import { createHash } from 'node:crypto'
import { appendFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join, relative, resolve } from 'node:path'
import { build } from 'esbuild'
import cli from './dist/cli/main.cjs'

const root = import.meta.dirname
const dist = join(root, 'dist')

/** Has a module still find files from where it was. */
const withOwnUrl = (code, path) =>
  code.replaceAll('import.meta.url', `new URL(${JSON.stringify(`./${path}`)}, import.meta.url).href`)

/** Lets the bundler see, and take in, the packages that a module requires. */
const withPlainRequires = (code) =>
  code
    .replaceAll('const require = createRequire(import.meta.url);', '')
    .replaceAll('createRequire(import.meta.url)', 'require')

/** `isExternal` says which of our modules stay out, and `adapt` changes the code of the others. */
const ownModules = (bundleFolder, isExternal, adapt) => ({
  name: 'own modules',
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^\./ }, ({ path, importer, resolveDir }) => {
      if (!importer.startsWith(dist)) return undefined
      const target = resolve(resolveDir, path)
      if (isExternal(relative(dist, target))) return { path: `./${relative(bundleFolder, target)}`, external: true }
      return { path: target, sideEffects: false }
    })
    onLoad({ filter: /\.js$/ }, ({ path }) => {
      if (!path.startsWith(dist)) return undefined
      return { contents: adapt(readFileSync(path, 'utf8'), relative(bundleFolder, path)) }
    })
  },
})

/** Each output ends with the licences of the packages that are in it. */
async function bundle(options) {
  const { metafile } = await build({ absWorkingDir: root, bundle: true, format: 'esm', metafile: true, ...options })
  for (const [output, { inputs }] of Object.entries(metafile.outputs)) {
    const packages = Object.keys(inputs).flatMap((path) => /.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? [])
    for (const from of new Set(packages)) {
      const licence = readdirSync(join(root, from)).find((name) => /^licen[cs]e/i.test(name))
      const text = readFileSync(join(root, from, licence), 'utf8')
      appendFileSync(join(root, output), `\n/*! Includes ${from.split('node_modules/').at(-1)}:\n${text}*/\n`)
    }
  }
}

await bundle({
  entryPoints: ['main.tsx', 'index.html', 'icon.svg']
    .map((name) => ({ in: `server/inspector/${name}`, out: name.split('.')[0] }))
    .concat({ in: 'server/inspector/styles/main.css', out: 'main' }),
  outdir: 'dist/server/inspector',
  loader: { '.html': 'copy', '.svg': 'copy' },
  minify: true,
})
const inspector = join(dist, 'server/inspector')
const files = readdirSync(inspector).map((name) => [name, readFileSync(join(inspector, name), 'utf8')])
writeFileSync(join(dist, 'server/inspector-files.js'), `export default ${JSON.stringify(Object.fromEntries(files))}\n`)

// The commands that only read get a copy of the program with just the code that they reach, dependencies included.
const isOtherCommand = (path) =>
  path.startsWith('cli/commands/') && !cli.READERS.includes(path.slice('cli/commands/'.length, -3))
await bundle({
  entryPoints: ['dist/cli/program.js'],
  outfile: 'dist/cli/readers.cjs',
  format: 'cjs',
  platform: 'node',
  external: ['@photostructure/sqlite', 'koffi', 'tar', 'tinypool'],
  // Only the pool of workers, which no reader starts, looks for a file by its own URL.
  define: { 'import.meta.url': 'undefined' },
  plugins: [ownModules(join(dist, 'cli'), isOtherCommand, withPlainRequires)],
})
const readers = join(dist, 'cli/readers.cjs')
appendFileSync(readers, `// ${createHash('sha256').update(readFileSync(readers)).digest('hex')}`)
rmSync(join(root, '.cache/code'), { recursive: true, force: true })

// The library takes the place of its own index. Whoever imports a module by its path gets a second copy, so those
// stay out of which there must be one: the error classes, and the source of ids, which the simulator seeds.
const SINGLE = ['errors.js', 'store-adapters/records.js']
for (const name of readdirSync(dist).filter((name) => name.startsWith('part-'))) rmSync(join(dist, name))
await bundle({
  entryPoints: ['dist/index.js'],
  outdir: 'dist',
  allowOverwrite: true,
  splitting: true,
  chunkNames: 'part-[hash]',
  platform: 'node',
  packages: 'external',
  plugins: [ownModules(dist, (path) => SINGLE.includes(path), withOwnUrl)],
})
