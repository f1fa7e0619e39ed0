// The loop that the fleet's tests run. Doing any of it twice, or on the wrong files, shows in the ledger.
import { appendFileSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as pause } from 'node:timers/promises'
import { defineLoop } from 'belay'
import { systemProcesses } from '#internal'

/** Version 2 adds a review. */
const VERSION = Number(process.env.SOAK_VERSION ?? 1)

export const LEDGER = 'ledger.txt'
export const nameOf = ({ space, pid, started }) => `${space} ${pid} ${started}`
export const linesOf = (text) => text.split('\n').slice(0, -1)

/** A step that also notes each run in the file that SOAK_RUNS names, where no rollback reaches. */
function witnessed(turn, name, work, options) {
  const noted = ({ key, attempt }) => {
    const run = { key, attempt, by: nameOf(systemProcesses.self), version: VERSION }
    appendFileSync(process.env.SOAK_RUNS, `${JSON.stringify(run)}\n`)
    return work()
  }
  return turn.step(name, noted, options)
}

export default defineLoop({
  name: 'ledger',
  version: VERSION,
  async turn(turn, { token, waits }) {
    const ledger = join(turn.root, LEDGER)
    await witnessed(turn, 'write', () => {
      appendFileSync(ledger, `${token}\n`)
      // Time for a fault to come between the write and its checkpoint.
      return pause(60)
    })
    if (waits === 'timer') await turn.sleep(700)
    const answer = waits === 'answer' ? await turn.ask('question') : undefined
    if (VERSION >= 2 && turn.version >= 2) await witnessed(turn, 'review', () => pause(20), { files: false })
    const lines = await witnessed(turn, 'count', () => linesOf(readFileSync(ledger, 'utf8')).length, { files: false })
    turn.remember(token)
    return { token, lines, answer }
  },
})
