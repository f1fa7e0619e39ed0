// npm run bench -- [PART ...] [--quick] [--rounds N] [--only NAME,...]
// Prints Markdown, and keeps each part's figures in .cache/bench/. By default it runs the parts that have peers.
import { spawnSync } from 'node:child_process'
import { mkdirSync, writeFileSync } from 'node:fs'
import { cpus, release, totalmem } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { RESULTS, toMarkdown } from './report.js'

const PARTS = [
  'sessions',
  'files',
  'floors',
  'durability',
  'scale',
  'large',
  'commands',
  'history',
  'http',
  'adapters',
  'agents',
  'baseline',
]

const { values, positionals } = parseArgs({
  options: {
    quick: { type: 'boolean' },
    rounds: { type: 'string' },
    only: { type: 'string' },
    here: { type: 'boolean' },
  },
  allowPositionals: true,
})
const parts = positionals.includes('all') ? PARTS : positionals.length > 0 ? positionals : PARTS.slice(0, 2)
if (parts.some((part) => !PARTS.includes(part))) {
  console.error(`Choose among all, ${PARTS.join(', ')}.`)
  process.exit(2)
}

if (values.here) {
  const { quick = false, rounds = quick ? 1 : 3, only } = values
  const [part] = parts
  const result = await (await import(`./${part}.js`)).run({ quick, rounds: Number(rounds), only: only?.split(',') })
  mkdirSync(RESULTS, { recursive: true })
  writeFileSync(join(RESULTS, `${part}.json`), JSON.stringify(result, null, 2))
  console.log(`\n${toMarkdown(part, result)}`)
} else {
  const memory = Math.round(totalmem() / 2 ** 30)
  console.log(
    `${cpus().length} x ${cpus()[0].model}, ${memory} GiB, ${process.platform} ${release()}, Node ${process.versions.node}`,
  )
  const options = process.argv.slice(2).filter((word) => !positionals.includes(word))
  // Each part gets a process of its own, so that none inherits another's heap or warm code.
  for (const part of parts) {
    const { status } = spawnSync(process.execPath, [import.meta.filename, part, '--here', ...options], {
      stdio: 'inherit',
    })
    if (status !== 0) process.exitCode = 1
  }
}
