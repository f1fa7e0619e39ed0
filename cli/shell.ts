import { fstatSync, statSync } from 'node:fs'
import { isatty } from 'node:tty'
import {
  describeSession,
  nameToBytes,
  type ProcessOptions,
  readEvents,
  SessionError,
  type SessionState,
  type Store,
  secretsIn,
} from '../index.js'
import { type ShellInput, shellLoop } from '../loops/shell.js'
import { shellWord } from '../server/text.js'
import type { Code } from './rigs.js'

// The sessions of `belay run`, each of whose turns is one command.

export const SHELL: Code = { loop: shellLoop }

export const isShell = ({ loop }: Pick<SessionState, 'loop'>) => loop === shellLoop.name

// Piped input is still arriving when the command starts, so it cannot be part of the turn's input. The turn's input
// says `stdin: false` instead, and `shellFedBy` puts the bytes in its place. If a process that lacks the bytes runs
// the turn, the command's reads fail, rather than find an input that looks empty.

type Source = Extract<ProcessOptions['stdin'], () => unknown>

/** Whether stdin is a pipe or a file, and not a terminal or /dev/null. */
export function isRedirected(): boolean {
  const stats = fstatSync(0)
  return !isatty(0) && !(stats.isCharacterDevice() && stats.rdev === statSync('/dev/null').rdev)
}

const takesPipe = (input: unknown): input is Extract<ShellInput, { command: unknown }> =>
  (input as { stdin?: unknown } | undefined)?.stdin === false

/** The shell loop, with the bytes for a turn that takes a pipe. */
export function shellFedBy(stdin: Source): Code {
  const turn: typeof shellLoop.turn = (turn, input) =>
    shellLoop.turn(turn, takesPipe(input) ? { ...input, stdin } : input)
  return { loop: { ...shellLoop, turn } }
}

/** The input that was piped to the open turn's first attempt, from the journal. Undefined if none was recorded. */
export async function recordedStdin(
  store: Store,
  { id, seq, turn, forkOf }: Pick<SessionState, 'id' | 'seq' | 'turn' | 'forkOf'>,
): Promise<Source | undefined> {
  if (!turn || !takesPipe(turn.input)) return undefined
  const { turnId } = turn
  async function* emitted(name: string) {
    for await (const event of readEvents(store, id, { to: seq })) {
      if (event.type !== 'turn.emitted' || event.turnId !== turnId) continue
      if (event.attempt === 1 && event.name === name) yield event.data
    }
  }
  const refuse = (fault: string) =>
    new SessionError(
      'turn_open',
      `The command of session ${id} cannot run again, because its input ${fault}. ` +
        `Drop it with "belay interrupt ${id}", and pipe it again into "belay run --session ${id}".`,
    )

  for await (const end of emitted('stdin.ended')) {
    if ((end as { masked: boolean }).masked) throw refuse('held a secret, which was not recorded')
    return async function* () {
      for await (const text of emitted('stdin')) yield nameToBytes(text as string)
    }
  }
  for await (const _ of emitted('stdin')) throw refuse('had not all been read')
  // A fork does not copy the events of a step that was still open, so look in the original.
  const original = forkOf && (await describeSession(store, forkOf.id))
  return original && recordedStdin(store, { ...original, turn, forkOf: undefined })
}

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
