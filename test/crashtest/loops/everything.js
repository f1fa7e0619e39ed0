import { appendFileSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { defineLoop } from 'belay'

export const inputs = ['edit', 'review']
export const answer = ({ data }) => `yes to ${data}`

const turns = {
  async edit(turn) {
    const [, size] = await Promise.all([
      turn.step('append', () => appendFileSync(join(turn.root, 'log.txt'), 'appended\n')),
      turn.step('think', () => 42, { files: false }),
    ])
    const { stdout } = await turn.exec('sh', ['-c', 'echo shell >> log.txt; rm old.txt; cat log.txt'], {
      name: 'shell',
    })
    turn.remember(size)
    return stdout
  },

  async review(turn) {
    const flaky = ({ attempt }) => {
      if (attempt === 1) throw new Error('not yet')
      return readFileSync(join(turn.root, 'log.txt'), 'utf8')
    }
    const log = await turn.step('flaky', flaky, { retry: { attempts: 2, delay: 0 } })
    const [verdict] = await Promise.all([turn.ask('approve', 'the log'), turn.sleep(1)])
    turn.remember(verdict)
    return { log, memory: turn.memory, root: turn.root }
  },
}

export default defineLoop({ name: 'everything', turn: (turn, input) => turns[input](turn) })
