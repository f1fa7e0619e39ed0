// npm run simulate -- [--from N] [--count N] [--jobs N] [--trace] [--keep-going]
import { fork } from 'node:child_process'
import { hash } from 'node:crypto'
import { on, once } from 'node:events'
import { existsSync, mkdtempSync, realpathSync, rmSync } from 'node:fs'
import { availableParallelism, tmpdir } from 'node:os'
import { join } from 'node:path'
import { inspect, parseArgs } from 'node:util'

const { values: options } = parseArgs({
  options: {
    from: { type: 'string', default: '1' },
    count: { type: 'string', default: '1000' },
    jobs: { type: 'string', default: `${availableParallelism()}` },
    trace: { type: 'boolean' },
    'keep-going': { type: 'boolean' },
    json: { type: 'boolean' },
  },
})
const [from, count, jobs] = [options.from, options.count, options.jobs].map(Number)
if (![from, count - 1, jobs - 1].every((number) => Number.isSafeInteger(number) && number >= 0)) {
  console.error('--from needs a whole number, and --count and --jobs one from 1 up.')
  process.exit(2)
}

/** Plays the seeds that the parent sends. The scheduler takes over this process, so the parent has none. */
async function work(dir) {
  const { runSchedule } = await import('./schedule.js')
  process.umask(0o022)
  const seeds = on(process, 'message')
  process.send({})
  for await (const [seed] of seeds) {
    const { failure, trace, counts } = await runSchedule(seed, join(dir, `${seed}`))
    const text = trace.join('\n').replaceAll(dir, '')
    const shown = failure && inspect(failure, { depth: 6, maxStringLength: 200 })
    process.send({ seed, failure: shown, digest: hash('sha256', text), trace: options.trace && text, counts })
  }
}

async function lead() {
  const dir = realpathSync(mkdtempSync(join(existsSync('/dev/shm') ? '/dev/shm' : tmpdir(), 'belay-simulator-')))
  process.on('exit', () => rmSync(dir, { recursive: true, force: true }))
  process.on('SIGINT', () => process.exit(130))
  const report = { passed: 0, failures: [], counts: {}, digests: {} }
  let next = from

  async function lane() {
    const worker = fork(import.meta.filename, process.argv.slice(2), {
      env: { SIMULATOR_DIR: dir },
      execArgv: [
        '--min-semi-space-size=32',
        '--max-semi-space-size=32',
        `--stack-trace-limit=${options.trace ? 10 : 0}`,
      ],
    })
    let seed
    const died = once(worker, 'exit').then(([code]) => [{ seed, failure: `The worker ended with ${code}.` }])
    const reply = async () => (await Promise.race([once(worker, 'message'), died]))[0]
    for (
      await reply();
      next < from + count && (options['keep-going'] || report.failures.length === 0) && worker.connected;
    ) {
      worker.send((seed = next++))
      const { failure, digest, trace, counts = {} } = await reply()
      if (trace) console.log(trace)
      if (failure) report.failures.push({ seed, failure })
      else report.passed++
      report.digests[seed] = digest
      for (const [what, times] of Object.entries(counts)) report.counts[what] = (report.counts[what] ?? 0) + times
    }
    worker.kill()
    await died
  }
  await Promise.all(Array.from({ length: Math.min(jobs, count) }, lane))

  const [first] = report.failures.sort((a, b) => a.seed - b.seed)
  process.exitCode = first ? 1 : 0
  if (options.json) return console.log(JSON.stringify(report))
  if (!first) return console.log(`${report.passed} schedules passed, with`, report.counts)
  for (const { seed, failure } of report.failures) console.log('Seed %d fails: %s', seed, failure)
  console.log(`To see it happen: npm run simulate -- --from ${first.seed} --count 1 --trace`)
}

await (process.env.SIMULATOR_DIR ? work(process.env.SIMULATOR_DIR) : lead())
