import { secretsIn } from '../index.js'
import { shellWord } from '../server/text.js'

/**
 * A turn's input is journaled exactly. So a command that is given a secret from the environment becomes a line
 * for `sh` that names the variable instead, and still runs again after a crash.
 */
export function withoutSecrets(command: string[]): string | string[] {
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
  return command.some(variableIn) ? `exec ${command.map(quote).join(' ')}` : command
}
