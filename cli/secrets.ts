import { secretsIn } from '../index.js'
import { shellWord } from './text.js'

/** An argument holds up to 128 KiB on Linux, and a character takes up to four bytes, quoted. */
const MAX_INLINE_INPUT = 16 * 1024

type Job = { command: string | string[]; stdin?: string | Buffer }

/**
 * A turn's input is journaled exactly. So a command that is given a secret from the environment becomes a line
 * for `sh` that names the variable instead, and still runs again after a crash.
 */
export function withoutSecrets(command: string[], stdin: Job['stdin']): Job {
  const variables = Object.entries(process.env as Record<string, string>)
    .filter(([name, value]) => /^[a-z_]\w*$/i.test(name) && secretsIn({ [name]: value }).length > 0)
    .sort(([, a], [, b]) => b.length - a.length)
  const variableIn = (text: string) => variables.find(([, value]) => text.includes(value))
  function quote(text: string): string {
    const [name, value = ''] = variableIn(text) ?? []
    if (!name) return shellWord(text)
    return text
      .split(value)
      .map((part) => part && quote(part))
      .join(`"\${${name}?}"`)
  }

  const line = `exec ${command.map(quote).join(' ')}`
  const canInline = typeof stdin === 'string' && stdin.length <= MAX_INLINE_INPUT && !stdin.includes('\0')
  // Assigned first, so that a variable which is missing stops the whole line, and not only the pipe's left side.
  if (canInline && variableIn(stdin))
    return { command: `belay_stdin=${quote(stdin)}; printf %s "$belay_stdin" | ${line}` }
  return { command: command.some(variableIn) ? line : command, ...(stdin?.length && { stdin }) }
}
