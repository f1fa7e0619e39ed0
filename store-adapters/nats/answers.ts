import type { ApiError, Msg } from 'nats'
import { StoreError } from '../../errors.js'
import type { Link } from './link.js'

/** The `err_code`s of JetStream that a caller may take for an answer, and not for trouble. */
export const CODES = {
  conflict: [10071, 10164],
  noMessage: [10037, 10043, 10057],
  noStream: [10059],
  streamExists: [10058],
  notClustered: [10074],
  needsSize: [10113, 10122],
}

const FREE_ROOM = 'Remove sessions and run gc, or raise'
const LOWER_MAX_BYTES = 'Give a lower maxBytes, or raise'

/** For each code, what helps. Any other error may pass by itself. */
const FULL: Record<number, string> = {
  10002: `${FREE_ROOM} the account's max_file.`,
  10023: `${FREE_ROOM} the server's max_file_store.`,
}
const REFUSED: Record<number, string> = {
  10005: 'Check that the cluster has a server with room for each replica, or give fewer replicas.',
  10027: "A store needs ten streams. Raise the account's max_streams.",
  10039: 'Give the account "jetstream: enabled".',
  10047: `${LOWER_MAX_BYTES} the account's max_file and the server's max_file_store.`,
  10052: 'Check the options that the store is made with.',
  10054: "Set the stream's max_msg_size to -1.",
  10065: 'Use another namespace, or change the subjects of that other stream.',
  10074: 'Leave out replicas, or use a cluster.',
  10076: "Add a jetstream block to the server's configuration.",
  10109: 'A sealed stream can only be read. Export the sessions, and import them into another store.',
  10110: 'Export the sessions, and import them into a store whose streams allow that.',
  10120: 'Give replicas a number that the account has limits for.',
  10122: `${LOWER_MAX_BYTES} the account's disk_max_stream_bytes.`,
}

/** Reads an answer of JetStream about `stream`. Undefined if it is an error with one of the `expected` codes. */
export function parseAnswer<T>(link: Link, stream: string, answer: Msg, expected: number[]): T | undefined {
  const body = answer.json<T & { error?: ApiError }>()
  if (!body.error) return body
  const { description } = body.error
  // A delete that the stream forbids has the code of one that found no message.
  const code = description.endsWith('not permitted') ? 10110 : (body.error.err_code ?? 0)
  if (expected.includes(code)) return undefined

  const options = { cause: body.error }
  const what = `The store at ${link.location}`
  const toFree = FULL[code] ?? remedyForLimit(description, stream)
  if (toFree) throw new StoreError('store_full', `${what} is full (${description}). ${toFree}`, options)
  // A new stream cannot be placed while one of its servers restarts.
  if (!REFUSED[code] || description.includes('offline')) throw link.unavailable(description, options)
  throw new StoreError('store_refused', `${what} refused a request (${description}). ${REFUSED[code]}`, options)
}

/** These failures of a write share one code. */
function remedyForLimit(description: string, stream: string): string | undefined {
  if (description.includes('maximum bytes exceeded')) return `${FREE_ROOM} max_bytes of the stream ${stream}.`
  if (description.includes('maximum messages exceeded')) return `${FREE_ROOM} max_msgs of the stream ${stream}.`
  if (description.includes('no space left')) return "Make room on the server's disk, and restart the server."
  return undefined
}
