import { appendFileSync, chmodSync } from 'node:fs'
import { join } from 'node:path'
import { defineLoop } from 'belay'

let calls = 0

// With no scan before a step, timing cannot change which append it starts in.
const step = (turn, name, fn, options) => turn.step(name, fn, { ...options, files: false })

/** Each input names a way to get a loop wrong. Append 3 starts its first step, and append 4 ends it. */
const turns = {
  async 'state outside the journal'(turn) {
    await step(turn, 'count', () => void calls++)
    await step(turn, 'more', () => {})
    if (calls === 0) chmodSync(join(turn.root, 'run.sh'), 0o755)
    appendFileSync(join(turn.root, 'run.sh'), `echo ${calls}\n`)
    turn.remember(calls)
    return calls
  },

  async 'choices outside steps'(turn) {
    await step(turn, 'count', () => void calls++)
    await step(turn, calls > 0 ? 'write' : 'skip', () => {})
  },

  hang: (turn) => step(turn, 'wait', () => new Promise(() => {})),
  once: (turn) => step(turn, 'pay', () => 'paid', { once: true }),
  random: (turn) => step(turn, 'draw', () => ({ id: Math.random() })),
  'random, normalized': (turn) => step(turn, 'draw', () => ({ ignored: Math.random() })),
  question: (turn) => turn.ask('approve'),
}

export function normalize({ outputs }) {
  for (const output of outputs) delete output?.ignored
}

export default defineLoop({ name: 'planted', turn: (turn, input) => turns[input](turn) })
