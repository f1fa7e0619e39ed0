import { appendFileSync, readFileSync } from 'node:fs'

// What the command and the processes that it starts say to each other.

/** Where to kill a process. Its appends are numbered from 1, across all the sessions that it writes to. */
export interface KillPoint {
  readonly append: number
  readonly when: 'before' | 'after'
}

/** What all the runs of one test have in common. */
export interface Plan {
  readonly module: string
  /** By default, those that the module exports. */
  readonly inputs: readonly unknown[] | undefined
  readonly location: string
  readonly seed: string
  /** Unique to this test. Every session's id and every loop's name begins with it. */
  readonly name: string
  readonly scratch: string
}

/** One process's part in one run: it starts the session or resumes it, and takes it to its end unless it is killed. */
export interface Job extends Plan {
  readonly sessionId: string
  readonly killAt: KillPoint | undefined
}

/** The result of a run. A module's `normalize` takes one, and returns one. */
export interface Outcome {
  /** One for each input. A turn that failed gives `{ error: message }`. */
  outputs: unknown[]
  memory: unknown[]
  /** The paths that differ from the seed: a file's text, a description of anything else, or null if it was removed. */
  files: Record<string, string | null>
}

export type Reply = { outcome: Outcome; modes: Record<string, string> } | { error: string }

export type Note =
  /** An append is about to be sent, or its writer is about to hear that it was stored. */
  | { type: 'append' | 'stored'; id: string; first: number; last: number }
  /** A step's function is about to be called. */
  | { type: 'call'; key: string; attempt: number }
  | { type: 'killed' }

const fileOf = ({ scratch, sessionId }: Pick<Job, 'scratch' | 'sessionId'>) => `${scratch}/${sessionId}.notes`

/** Synchronous, so that a kill in the next instant loses nothing. */
export const writeNote = (job: Job, note: Note) => appendFileSync(fileOf(job), `${JSON.stringify(note)}\n`)

export const readNotes = (run: Pick<Job, 'scratch' | 'sessionId'>): Note[] =>
  readFileSync(fileOf(run), { encoding: 'utf8', flag: 'a+' })
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line) as Note)
