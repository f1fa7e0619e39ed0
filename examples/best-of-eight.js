// Tries one task in eight child sessions, runs the tests in each, and applies the one that passes.
//
//   node examples/best-of-eight.js
//   belay crashtest examples/best-of-eight.js
import { mkdtemp, readFile, realpath, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createRig, defineLoop, openStore } from 'belay'

const PROJECT = {
  'leap.mjs': 'export const isLeap = (year) => false\n',
  'leap.test.mjs': `import assert from 'node:assert'
import { isLeap } from './leap.mjs'

assert.deepEqual([1900, 2000, 2022, 2023, 2024, 2100].filter(isLeap), [2000, 2024])
`,
}

// These stand in for eight answers from a model.
const GUESSES = [
  'year % 2 === 0',
  'year % 4 === 0',
  'year % 400 === 0',
  'year % 4 === 0 && year % 100 !== 0',
  'year % 4 === 0 || year % 400 === 0',
  'year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0)',
  'year % 4 === 0 && year % 100 !== 0 && year % 400 === 0',
  'year % 4 === 0 && year % 200 !== 0',
]

/** One try, in a copy of its parent's files. */
const attempt = defineLoop({
  name: 'attempt',
  /** @param {string} guess */
  async turn(turn, guess) {
    await turn.step('edit', () => writeFile(join(turn.root, 'leap.mjs'), `export const isLeap = (year) => ${guess}\n`))
    const { exitCode } = await turn.exec(process.execPath, ['leap.test.mjs'], { name: 'test' })
    return exitCode === 0
  },
})

const loop = defineLoop({
  name: 'best-of-eight',
  async turn(turn, guesses) {
    await turn.step('make the project', async () => {
      for (const [name, text] of Object.entries(PROJECT)) await writeFile(join(turn.root, name), text)
    })
    const children = await Promise.all(guesses.map((guess) => turn.spawn(attempt, guess)))
    const passed = await Promise.all(children.map((child) => child.result))
    const changes = (await children[passed.indexOf(true)]?.apply()) ?? []
    return { passed, changes }
  },
})

export default loop
export const inputs = [GUESSES]

if ((await realpath(process.argv[1])) === import.meta.filename) {
  const dir = await mkdtemp(join(tmpdir(), 'best-of-eight-'))
  const store = await openStore(join(dir, 'store'))
  try {
    const rig = createRig({ store, loop, workspace: { placement: 'per-session', dir: join(dir, 'work') } })
    const session = await rig.newSession()
    const { passed, changes } = await session.send(GUESSES)
    for (const [index, guess] of GUESSES.entries()) console.log(passed[index] ? 'pass' : 'fail', guess)
    for (const { path } of changes)
      console.log(`\nApplied ${path}:\n${await readFile(join(session.root, path), 'utf8')}`)
  } finally {
    await store.close()
    await rm(dir, { recursive: true })
  }
}
