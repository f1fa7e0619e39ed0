import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'

export const ROOT = join(import.meta.dirname, '../..')
export const read = (path) => readFileSync(join(ROOT, path), 'utf8')
export const filesIn = (folder, ending) =>
  readdirSync(join(ROOT, folder), { recursive: true })
    .filter((name) => ending.test(name))
    .map((name) => join(folder, name))
export const PAGES = ['README.md', 'ARCHITECTURE.md', 'CHANGELOG.md', ...filesIn('docs', /\.md$/)]
