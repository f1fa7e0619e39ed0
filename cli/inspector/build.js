// Bundles the inspector into dist/, where the server finds it.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { build } from 'esbuild'

const root = join(import.meta.dirname, '../..')
const licenseOf = (name) => `/*! ${name}\n${readFileSync(join(root, 'node_modules', name, 'LICENSE'), 'utf8')}*/`

await build({
  absWorkingDir: import.meta.dirname,
  entryPoints: ['main.tsx', 'index.html', 'icon.svg', { in: 'styles/main.css', out: 'main' }],
  outdir: join(root, 'dist/cli/inspector'),
  loader: { '.html': 'copy', '.svg': 'copy' },
  footer: { js: ['preact', '@xstate/store'].map(licenseOf).join('\n') },
  format: 'esm',
  bundle: true,
  minify: true,
})
