// A loop that asks a stand-in for a model what to edit, round after round. Its seventh answer is a mistake.
import { readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { defineLoop } from 'belay'

function propose(round) {
  if (round === 3) return { path: 'prices.cjs', find: 'const', put: '// Prices are in cents.\nconst' }
  if (round === 7) return { path: 'prices.cjs', find: '0.2', put: '20' }
  return { path: 'NOTES.md', find: '# Notes\n', put: `# Notes\n- round ${round}\n` }
}

export default defineLoop({
  name: 'tidier',
  async turn(turn, /** @type {number} */ rounds) {
    for (let round = 1; round <= rounds; round++) {
      const { path, find, put } = await turn.step(`model ${round}`, () => propose(round), { files: false })
      const file = join(turn.root, path)
      await turn.step(`edit ${round}`, async () => writeFile(file, (await readFile(file, 'utf8')).replace(find, put)))
    }
    return (await turn.exec('node', ['test.cjs'])).exitCode === 0
  },
})
