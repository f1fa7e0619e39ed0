import { appendFileSync, existsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { defineLoop } from 'belay'
import { until } from '../support/async.js'

/** Its input is a list of things to do, or else a value to return. `CALLS` names a file that counts its writes. */
export default defineLoop({
  name: 'scripted',
  async turn(turn, input) {
    if (!Array.isArray(input)) return { got: input }
    const answers = []
    for (const [verb, name, value] of input) {
      if (verb === 'ask') answers.push(await turn.ask(name, value))
      if (verb === 'remember') turn.remember(name)
      if (verb === 'throw') throw new Error(name)
      if (verb === 'await') await turn.step('await', () => until(() => existsSync(name)))
      if (verb !== 'write') continue
      const write = () => {
        if (process.env.CALLS) appendFileSync(process.env.CALLS, `${name}\n`)
        writeFileSync(join(turn.root, name), value)
        return value.length
      }
      await turn.step(`write ${name}`, write, { input: { name } })
    }
    return answers
  },
})
