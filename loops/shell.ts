import { defineLoop, type ExecOptions, type ExecResult } from '../index.js'
import { checkOptions, is, isObject, type Rules } from '../options.js'

type Command = { command: string | readonly string[] } & Pick<
  ExecOptions,
  'cwd' | 'stdin' | 'timeout' | 'once' | 'maxOutput' | 'tty'
>

/** A line for `sh -c`, a command with its arguments, or either with options. */
export type ShellInput = Command['command'] | Command

const COMMAND: Rules<Command> = {
  command: is.required(is.either(is.string, is.strings)),
  cwd: is.string,
  stdin: is.anything,
  timeout: is.duration,
  once: is.boolean,
  tty: is.boolean,
  maxOutput: is.atLeast(0),
}

/** Each turn runs one command in the workspace, as one step. It takes no `env`, because inputs are journaled. */
export const shellLoop = defineLoop({
  name: 'shell',
  turn(turn, input: ShellInput): Promise<ExecResult> {
    const given = isObject(input) ? input : { command: input }
    const { command, ...options } = checkOptions("The shell loop's input", given as Command, COMMAND)
    const [program = '', ...args] = typeof command === 'string' ? ['sh', '-c', command] : command
    return turn.exec(program, args, options)
  },
})
