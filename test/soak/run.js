// The soak: `npm run soak -- [--rounds N] [--seed N] [--sessions N] [--lease MS] [--only PATTERN] [--loopback]`.
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { natsServerPath } from '../support/nats.js'
import { createNetwork, rerunIsolated } from './network.js'
import { soak } from './soak.js'

const MINUTES_PER_ROUND = 20
const NUMBERS = { rounds: 1, seed: Date.now() % 1e6, sessions: 12, lease: 10_000 }
const { values } = parseArgs({
  options: {
    ...Object.fromEntries(Object.keys(NUMBERS).map((name) => [name, { type: 'string' }])),
    only: { type: 'string' },
    loopback: { type: 'boolean' },
    isolated: { type: 'boolean' },
  },
})
const numbers = Object.fromEntries(
  Object.entries(NUMBERS).map(([name, usual]) => [name, Number(values[name] ?? usual)]),
)
if (!Object.values(numbers).every((number) => Number.isInteger(number) && number > 0))
  throw new Error('--rounds, --seed, --sessions and --lease take whole numbers above 0.')

// The server is found first, because nothing can be fetched from inside.
process.env.NATS_SERVER = natsServerPath()
if (!values.loopback && !values.isolated) process.exit(rerunIsolated('--isolated'))

// The first process of a namespace ignores any signal that it has no handler for.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))
setTimeout(
  () => {
    console.error('The soak did not end in time.')
    process.exit(1)
  },
  numbers.rounds * MINUTES_PER_ROUND * 60_000,
)

const log = (text) => console.log(`${process.uptime().toFixed(0).padStart(4)} s  ${text}`)
log(`seed ${numbers.seed}`)
const network = values.isolated && createNetwork()
const { problems, figures, history } = await soak({ ...numbers, only: values.only, network, log })
const { faults, ...totals } = figures
console.table(faults)
console.table(totals)
for (const problem of problems) console.error(problem)
if (problems.length > 0) {
  const folder = join(import.meta.dirname, '../../.cache')
  mkdirSync(folder, { recursive: true })
  writeFileSync(join(folder, 'soak.json'), JSON.stringify(history))
}
log(problems.length > 0 ? `${problems.length} problems. The history is in .cache/soak.json.` : 'no problems')
process.exit(problems.length > 0 ? 1 : 0)
