import { defineLoop, type ExecOptions, type ExecResult } from '../index.js'

/** A line for `sh -c`, a command with its arguments, or either with options. */
export type ShellInput =
  | string
  | readonly string[]
  | ({ command: string | readonly string[] } & Pick<ExecOptions, 'cwd' | 'stdin' | 'timeout' | 'once' | 'maxOutput'>)

/** Each turn runs one command in the workspace, as one step. It takes no `env`, because inputs are journaled. */
export const shellLoop = defineLoop({
  name: 'shell',
  turn(turn, input: ShellInput): Promise<ExecResult> {
    const { command, cwd, stdin, timeout, once, maxOutput } =
      typeof input === 'object' && input !== null && 'command' in input
        ? input
        : ({ command: input } as Extract<ShellInput, { command: unknown }>)
    const [program = '', ...args] = Array.isArray(command) ? (command as string[]) : ['sh', '-c', command as string]
    return turn.exec(program, args, { cwd, stdin, timeout, once, maxOutput })
  },
})
