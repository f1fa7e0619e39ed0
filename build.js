// Runs after tsc, which checks the source and writes only its types. Node takes longer to load a few hundred modules
// than to do a small job, so the code is bundled. The entry points share chunks, and no module is in two of them.
import { readFileSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { build } from 'esbuild'

const root = import.meta.dirname
const dist = join(root, 'dist')
const read = (...path) => readFileSync(join(root, ...path), 'utf8')
const common = { absWorkingDir: root, bundle: true, format: 'esm', outdir: dist }

// All land in one folder, so code that starts one of the programs among them finds it beside itself.
const exported = Object.values(JSON.parse(read('package.json')).exports).filter((entry) => entry.types)
await build({
  ...common,
  entryPoints: {
    ...Object.fromEntries(
      exported.map((entry) => [basename(entry.default, '.js'), entry.types.replace(/dist\/(.*)\.d\.ts/, '$1.ts')]),
    ),
    cli: 'cli/main.ts',
    worker: 'workspace/disk/worker.ts',
    watchdog: 'process/watchdog.ts',
    'opencode-plugin': 'loops/agents/opencode-plugin.ts',
    runner: 'cli/crashtest/runner.ts',
    internal: 'test/support/internal.js',
  },
  splitting: true,
  platform: 'node',
  target: 'node20',
  packages: 'external',
  external: ['./inspector-files.js'],
})

// The inspector's files become one module, which a user's own bundler can take along.
const { outputFiles, metafile } = await build({
  ...common,
  entryPoints: ['main.tsx', 'index.html', 'icon.svg', 'styles/main.css'].map((name) => `server/inspector/${name}`),
  entryNames: '[name]',
  loader: { '.html': 'copy', '.svg': 'copy' },
  metafile: true,
  minify: true,
  write: false,
})
const files = Object.fromEntries(outputFiles.map(({ path, text }) => [basename(path), text]))
const packages = Object.keys(metafile.inputs).flatMap(
  (path) => /.*node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(path)?.[1] ?? [],
)
for (const name of new Set(packages))
  files['main.js'] += `\n/*! Includes ${name}:\n${read('node_modules', name, 'LICENSE')}*/\n`
writeFileSync(join(dist, 'inspector-files.js'), `export default ${JSON.stringify(files)}\n`)
