import type { Service, ServiceOptions } from '../../index.js'

// What the recorder needs to know about one agent. All three call the same hooks, and keep a transcript: a file of
// JSON lines, each of which is an entry. For opencode, Belay's plugin does both.

// oxlint-disable-next-line no-explicit-any -- another program's JSON, of which each adapter reads a few fields
export type Entry = Record<string, any>

export type Environment = Readonly<Record<string, string | undefined>>

/** What one entry means for the conversation. */
export interface Meaning {
  /** False for the agent's own bookkeeping. */
  readonly isMessage: boolean
  /** The ids of the tool calls that it makes. */
  readonly calls: readonly string[]
  readonly results: readonly { readonly id: string; readonly text: string; readonly failed: boolean }[]
}

export interface Setup {
  readonly command: string
  /** The user's arguments. */
  readonly args: readonly string[]
  readonly env: Environment
  readonly root: string
  /** A private folder, which goes when the agent has ended. */
  readonly scratch: string
  /** What it is to go on from. It may be empty. */
  readonly conversation: readonly Entry[]
  /** Set if nobody is there: it is to answer this one prompt, and ask Belay for permissions. */
  readonly prompt: string | undefined
}

export interface Launch extends Pick<ServiceOptions, 'env' | 'stdin' | 'ready'> {
  readonly args: readonly string[]
  /** The file that the conversation was written to, and that the agent will add to. */
  readonly transcript?: string | undefined
  /** For an agent that runs as a server: gives it the prompt. It is stopped once it has answered. */
  begin?(service: Service): Promise<void>
}

export interface Agent {
  readonly name: string
  /** The files that can hold its login. */
  loginFiles(env: Environment): string[]
  /** Arguments with which it would work out of Belay's sight. */
  readonly unrecordable: readonly string[]
  /** Arguments with which it chooses a conversation itself. */
  readonly resuming: readonly string[]
  /** Tools that change no files themselves, and so need no checkpoints. */
  readonly harmlessTools: readonly string[]
  /** Whether it can begin a call before its transcript has the results of the ones before. */
  readonly writesLate?: boolean
  /** Whether one call in its transcript can make others, which only its hooks tell of. */
  readonly hasNestedCalls?: boolean
  meaningOf(entry: Entry): Meaning
  /** The entries that give a call in the conversation its result. */
  resultFor(conversation: readonly Entry[], id: string, text: string): Entry[]
  /** The entries that tell the model something, as its user would. */
  noteFor(conversation: readonly Entry[], text: string): Entry[]
  prepare(setup: Setup): Promise<Launch>
}

/** The text of a message's content, which is a string or a list of parts. */
export const textOf = (content: unknown): string =>
  Array.isArray(content) ? content.map((part) => part?.text ?? '').join('') : typeof content === 'string' ? content : ''

export const toLines = (entries: readonly Entry[]) => entries.map((entry) => `${JSON.stringify(entry)}\n`).join('')

/** A copy of some JSON with each string replaced. `key` is the name of the field that it is in. */
export const mapStrings = <T>(value: T, replace: (text: string, key: string) => string): T =>
  value === undefined
    ? value
    : JSON.parse(JSON.stringify(value), (key, item) => (typeof item === 'string' ? replace(item, key) : item))

export function stringsIn(value: unknown): string[] {
  if (typeof value === 'string') return [value]
  return typeof value === 'object' && value !== null ? Object.values(value).flatMap(stringsIn) : []
}
