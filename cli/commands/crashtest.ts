import { randomBytes } from 'node:crypto'
import { mkdir, mkdtemp, realpath, rm } from 'node:fs/promises'
import { availableParallelism, tmpdir } from 'node:os'
import { join } from 'node:path'
import { type Command, InvalidArgumentError, Option } from 'commander'
import { snapshot, UsageError } from '../../index.js'
import { parseTyped } from '../../server/text.js'
import { type CommonOptions, duration, examples, wholeNumber } from '../arguments.js'
import { type Report, runCases } from '../crashtest/cases.js'
import { reportLines } from '../crashtest/report.js'
import { type LoopModule, loadModule } from '../module.js'
import { print, printJson } from '../output.js'
import { stopCode, stopSignal } from '../signals.js'
import { withAnyStore } from '../store.js'

interface Options extends CommonOptions {
  seed?: string
  input?: unknown[]
  append?: number
  jobs: number
  timeout: number
}

function values(text: string, earlier: unknown[] = []): unknown[] {
  try {
    return [...earlier, parseTyped(text)]
  } catch (error) {
    throw new InvalidArgumentError(`It cannot be read as JSON: ${(error as Error).message}.`)
  }
}

async function crashtest(module: LoopModule, scratch: string, options: Options, signal: AbortSignal): Promise<Report> {
  const location = options.store ?? join(scratch, 'store')
  const empty = join(scratch, 'empty')
  await mkdir(empty)
  return withAnyStore({ store: location }, async (store) => {
    const seed = await snapshot(store, options.seed ?? empty, { keep: false, gitignore: module.workspace?.gitignore })
    const name = `crashtest-${randomBytes(4).toString('hex')}`
    const plan = { module: module.path, inputs: options.input, location, seed, name, scratch }
    return runCases(store, plan, { ...options, signal })
  })
}

export default (command: Command) =>
  command
    .description(
      'Run a loop untouched, then with a kill -9 before and after each append, and compare outputs, ' +
        'memory and files. Its steps really run, many times. Without --store, it uses a scratch store.',
    )
    .argument('<module>', 'exports a loop as its default, and may export inputs, answer(ask) and normalize(outcome)')
    .option('--seed <dir>', 'the files that each run begins with')
    .option('--input <value>', "one turn's input, as JSON or text (repeatable; default: the module's inputs)", values)
    .option('--append <number>', 'kill only before and after this append', wholeNumber)
    .option('--jobs <count>', 'how many runs go at once', wholeNumber, availableParallelism())
    .addOption(new Option('--timeout <time>', 'the limit for each run').argParser(duration).default(60_000, '60s'))
    .addHelpText('after', examples("belay crashtest fixer.js --seed ./repo --input 'fix the build'"))
    .action(async (given: string, options: Options) => {
      if ([options.append, options.jobs, options.timeout].includes(0))
        throw new UsageError('invalid_argument', '--append, --jobs and --timeout cannot be 0.')
      if (options.store === 'memory:')
        throw new UsageError('invalid_argument', 'A store in memory dies with its process. Leave out --store.')
      const module = await loadModule(given)
      const signal = stopSignal()
      const scratch = await realpath(await mkdtemp(join(tmpdir(), 'belay-crashtest-')))
      const report = await crashtest(module, scratch, options, signal).finally(() =>
        rm(scratch, { recursive: true, force: true }),
      )
      if (signal.aborted) {
        process.exitCode = stopCode()
        return
      }
      await (options.json ? printJson(report) : print(reportLines(report)))
      process.exitCode = report.ok ? 0 : 1
    })
