import { spawnSync } from 'node:child_process'
import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { PAGES, ROOT, read } from './project.js'

const manual = PAGES.map(read).join('\n')
const unmentioned = (names) => names.filter((name) => !new RegExp(`\\b${name}\\b`).test(manual))

test('every code sample compiles against the built package', () => {
  // Inside the project, so that 'belay' resolves to it.
  mkdirSync(join(ROOT, '.cache'), { recursive: true })
  const dir = mkdtempSync(join(ROOT, '.cache/samples-'))
  try {
    const files = PAGES.flatMap((page) =>
      Array.from(read(page).matchAll(/^```(ts|js)\n(.*?)^```/gms), ([, language, code], index) => {
        const file = `${page.replace(/\W/g, '-')}-${index + 1}.${language}`
        writeFileSync(join(dir, file), `${code}\nexport {}\n`)
        return file
      }),
    )
    assert.ok(files.length > 10)
    const compilerOptions = {
      strict: true,
      noEmit: true,
      allowJs: true,
      skipLibCheck: true,
      module: 'nodenext',
      target: 'es2023',
      lib: ['esnext', 'dom'],
      types: ['node'],
      rootDir: '.',
    }
    writeFileSync(join(dir, 'tsconfig.json'), JSON.stringify({ compilerOptions, files }))
    const { status, stdout } = spawnSync(join(ROOT, 'node_modules/.bin/tsc'), ['-p', dir], { encoding: 'utf8' })
    assert.equal([stdout, status], ['', 0])
  } finally {
    rmSync(dir, { recursive: true })
  }
})

test('every link leads to a file and a heading that exist', () => {
  const anchorsOf = (page) =>
    Array.from(read(page).matchAll(/^#+ (.*)/gm), ([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    )
  const broken = PAGES.flatMap((page) =>
    Array.from(read(page).matchAll(/\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)/g))
      .filter(([, path, anchor]) => {
        const target = path ? join(dirname(page), path) : page
        return !existsSync(join(ROOT, target)) || (anchor && !anchorsOf(target).includes(anchor))
      })
      .map(([link]) => `${page} ${link}`),
  )
  assert.equal(broken, [])
})

test('the manual names every export, every kind of error and every type of event', async () => {
  for (const entry of Object.keys(JSON.parse(read('package.json')).exports).filter((path) => !path.endsWith('.json'))) {
    assert.equal(unmentioned(Object.keys(await import(join('belay', entry)))), [])
  }
  assert.equal(unmentioned(read('errors.ts').match(/(?<=')[a-z_]+(?='(?: \||\n|>))/g)), [])
  assert.equal(unmentioned(read('events/types.ts').match(/(?<=')[a-z]+\.[a-z]+(?=':)/g)), [])
})

test.run()
