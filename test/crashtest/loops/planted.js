import { appendFileSync, chmodSync, existsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { defineLoop } from 'belay'

let calls = 0

/** Each input names a way to get a loop wrong. Append 3 starts its first step, and append 4 ends it. */
const turns = {
  async 'state outside the journal'(turn) {
    await turn.step('count', () => void calls++)
    await turn.step('more', () => {})
    if (calls === 0) chmodSync(join(turn.root, 'run.sh'), 0o755)
    appendFileSync(join(turn.root, 'run.sh'), `echo ${calls}\n`)
    turn.remember(calls)
    return calls
  },

  async 'choices outside steps'(turn) {
    const path = join(turn.root, 'done')
    await turn.step(existsSync(path) ? 'skip' : 'write', () => writeFileSync(path, ''))
    await turn.step('more', () => {})
  },

  hang: (turn) => turn.step('wait', () => new Promise(() => {}), { files: false }),
  once: (turn) => turn.step('pay', () => 'paid', { once: true }),
  random: (turn) => turn.step('draw', () => ({ id: Math.random() })),
  'random, normalized': (turn) => turn.step('draw', () => ({ ignored: Math.random() })),
  question: (turn) => turn.ask('approve'),
}

export function normalize({ outputs }) {
  for (const output of outputs) delete output?.ignored
}

export default defineLoop({ name: 'planted', turn: (turn, input) => turns[input](turn) })
