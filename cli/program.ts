import { createRequire } from 'node:module'
import { Command, CommanderError } from 'commander'
import { toJson } from '../server/json.js'
import { duration } from './arguments.js'
import { commands } from './commands.js'
import { flush, note, OutputClosed, oneLine, tint } from './output.js'

const FAILED = 1
const MISUSED = 2
const MISUSES = ['invalid_argument', 'invalid_ref', 'invalid_session_id', 'ambiguous_name', 'limit_exceeded']
const MISCOUNTS = ['commander.missingArgument', 'commander.excessArguments']

const withCommonOptions = (command: Command) =>
  command
    .option('--store <location>', 'a folder or nats://host:port (default: $BELAY_STORE, else your data folder)')
    .option('--patience <time>', 'how long to wait for a store that is down, locked or full (default: 60s)', duration)
    .option('--json', 'print JSON')

/** Good for one parse, in which the chosen command is loaded and defined. */
export function createProgram(): Command {
  const program = withCommonOptions(new Command('belay'))
    .description('Crash-safe sessions that change files.')
    .version((createRequire(import.meta.url)('belay/package.json') as { version: string }).version)
    .enablePositionalOptions()
    .helpCommand(false)
    .exitOverride()
    .configureOutput({ outputError() {} })
    .addHelpText('after', '\nSee "belay help COMMAND" for its options and examples.')

  for (const [group, members] of Object.entries(commands)) {
    for (const [name, [summary, load]] of Object.entries(members)) {
      const command = program.command(name).summary(summary).helpGroup(`${group}:`)
      program.hook('preSubcommand', async (_, chosen) => {
        if (chosen !== command) return
        const { default: define } = await load()
        define(command)
        withCommonOptions(command).hook(
          'preAction',
          () => void Object.assign(command.opts(), command.optsWithGlobals()),
        )
      })
    }
  }
  return program.configureHelp({ subcommandTerm: (command) => command.name() })
}

/** Says what went wrong on one line, and returns the exit code. */
function report(error: unknown, command: Command): number {
  if (error instanceof OutputClosed) return 0
  const complain = (text: string) => note(`${tint.red('belay:')} ${oneLine(text)}`)
  if (error instanceof CommanderError) {
    const usage = MISCOUNTS.includes(error.code) ? ` (Usage: belay ${command.name()} ${command.usage()})` : ''
    if (error.exitCode !== 0 && error.code !== 'commander.help') complain(error.message.replace(/^error: /, '') + usage)
    return error.exitCode && MISUSED
  }
  const {
    kind,
    message = String(error),
    paths,
    lines,
  } = Object(error) as { kind?: string; message?: string; paths?: unknown; lines?: unknown }
  if (process.env.BELAY_DEBUG) console.error(error)
  if (command.opts().json) note(toJson({ error: { kind, message, paths, lines } }))
  else complain(message)
  return MISUSES.includes(kind ?? '') ? MISUSED : FAILED
}

export async function main([first = 'help', ...rest]: string[]): Promise<never> {
  const program = createProgram()
  let command = program
  program.hook('preSubcommand', (_, chosen) => void (command = chosen))
  // For a name that it does not know, commander would show the general help, and not what was meant.
  const isKnown = rest.length === 0 || program.commands.some((each) => each.name() === rest[0])
  const help = isKnown ? [...rest, '--help'] : rest.slice(0, 1)
  try {
    await program.parseAsync(first === 'help' ? help : [first, ...rest], { from: 'user' })
  } catch (error) {
    process.exitCode = report(error, command)
  }
  await flush()
  // A loop's module may have left timers or sockets open.
  process.exit()
}
