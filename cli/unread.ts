import { describeSession, hasWorker, type Store } from '../index.js'
import { note, suggestion } from './output.js'
import { isShell } from './shell.js'

/** Call this after leaving a message for a session. If no process will read it, it says so, and what to do. */
export async function noteIfUnread(store: Store, id: string, what: 'answer' | 'value' | 'interrupt'): Promise<void> {
  if (await store.retry(() => hasWorker(store, id))) return
  // An owner may have read the message, and stopped since.
  const session = await store.retry(() => describeSession(store, id))
  if (!session?.mail.others) return
  const resume = suggestion('resume', id, ...(isShell(session) ? [] : ['--loop', 'MODULE']))
  note(`The ${what} is stored, but nothing is running session ${id}.`)
  note(`Start a worker, or go on with: ${resume}`)
}
