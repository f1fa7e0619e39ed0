import { SnapshotError } from '../../errors.js'
import { readChunks, readSmallFiles, stampAll, statFolders } from './reading.js'
import { act, unpack } from './writing.js'

export const tasks = { act, statFolders, readChunks, readSmallFiles, stampAll, unpack }
export type Tasks = typeof tasks

/** An error loses its class and its code between threads, so it crosses as data. */
export type Outcome =
  { value: unknown } | { kind: SnapshotError['kind']; message: string; cause: unknown; details: object }

export default function runInWorker({ task, input }: { task: keyof Tasks; input: never }): Outcome {
  try {
    return { value: tasks[task](input) }
  } catch (error) {
    if (!(error instanceof SnapshotError)) throw error
    return { kind: error.kind, message: error.message, cause: error.cause, details: { ...(error.cause as object) } }
  }
}
