import { createRequire } from 'node:module'
import { Command, CommanderError } from 'commander'
import { commands } from './commands.js'
import { toJson } from './json.js'
import { flush, note, OutputClosed, tint } from './output.js'
import { safe } from './text.js'

const FAILED = 1
const MISUSED = 2
const MISUSES = ['invalid_argument', 'invalid_ref', 'invalid_session_id', 'ambiguous_name', 'limit_exceeded']

const withCommonOptions = (command: Command) =>
  command
    .option('--store <location>', 'a folder or nats://host:port (default: $BELAY_STORE, else your data folder)')
    .option('--json', 'print JSON')

const program = withCommonOptions(new Command('belay'))
  .description('Crash-safe sessions that change files.')
  .version((createRequire(import.meta.url)('belay/package.json') as { version: string }).version)
  .enablePositionalOptions()
  .helpCommand(false)
  .exitOverride()
  .configureOutput({ outputError() {} })
  .addHelpText('after', '\nSee "belay help COMMAND" for its options and examples.')

let wantsJson = false
for (const [group, members] of Object.entries(commands)) {
  for (const [name, [summary, load]] of Object.entries(members)) {
    const command = program.command(name).summary(summary).helpGroup(`${group}:`)
    program.hook('preSubcommand', async (_, chosen) => {
      if (chosen !== command) return
      const { default: define } = await load()
      define(command)
      withCommonOptions(command).hook('preAction', () => {
        Object.assign(command.opts(), command.optsWithGlobals())
        wantsJson = command.opts().json === true
      })
    })
  }
}
program.configureHelp({ subcommandTerm: (command) => command.name() })

/** Says what went wrong on one line, and returns the exit code. */
function report(error: unknown): number {
  if (error instanceof OutputClosed) return 0
  if (error instanceof CommanderError) {
    const complaint = error.message.replace(/^error: /, '').replace('\n', ' ')
    if (error.exitCode !== 0 && error.code !== 'commander.help') note(`${tint.red('belay:')} ${safe(complaint)}`)
    return error.exitCode && MISUSED
  }
  const { kind, message = String(error), paths } = Object(error) as { kind?: string; message?: string; paths?: unknown }
  if (process.env.BELAY_DEBUG) console.error(error)
  if (wantsJson) note(toJson({ error: { kind, message, paths } }))
  else note(`${tint.red('belay:')} ${safe(message.replaceAll(/\s*\n\s*/g, ' '))}`)
  return MISUSES.includes(kind ?? '') ? MISUSED : FAILED
}

export async function main([first, ...rest]: string[]): Promise<never> {
  try {
    const isHelp = first === undefined || first === 'help'
    await program.parseAsync(isHelp ? [...rest, '--help'] : [first, ...rest], { from: 'user' })
  } catch (error) {
    process.exitCode = report(error)
  }
  await flush()
  // A loop's module may have left timers or sockets open.
  process.exit()
}
