import type { ProcessIdentity } from '../processes.js'
import { listRecords, randomSegment, segmentOf, writeRecord } from '../store-adapters/records.js'
import type { Store } from '../store-adapters/store.js'
import { patiently } from './patience.js'
import { isDeadHere } from './presence.js'
import { readEvents } from './read.js'

// Until its first append a session does not exist, so a note says what its start has put on this machine's disk.

export type StartNote<Folder> = Folder & { readonly sessionId: string; readonly root: string }
type Noted<Folder> = StartNote<Folder> & { readonly process: ProcessIdentity }

const startsOf = (store: Store) => `starts/${segmentOf(store.processes.self.host)}/`

export function startNotes<Folder>(store: Store) {
  const name = startsOf(store) + randomSegment()
  return {
    write: (note: StartNote<Folder>) => writeRecord(store, name, { ...note, process: store.processes.self }),
    remove: () => patiently(store, () => store.records.remove(name)),
  }
}

async function hasCommitted(store: Store, { sessionId, root }: StartNote<unknown>): Promise<boolean> {
  if ((await store.logs.last(sessionId)) === 0) return false
  for await (const event of readEvents(store, sessionId, { to: 2 })) {
    if (event.type === 'session.created') return event.workspace?.root === root
  }
  return false
}

/** Clears away, with `undo`, the starts whose process died on this machine before their first append. */
export async function sweepStarts<Folder>(store: Store, undo: (store: Store, folder: Folder) => Promise<void>) {
  for (const { name, value: note, revision } of await listRecords<Noted<Folder>>(store, startsOf(store))) {
    if (!isDeadHere(store, note.process)) continue
    // Taking the note over keeps a second sweeper from undoing a new start in the same place.
    const taken = await writeRecord(store, name, { ...note, process: store.processes.self }, revision)
    if (!taken) continue
    // A folder that resists must not stop every later start on this machine.
    if (!(await hasCommitted(store, note))) await undo(store, note).catch(() => {})
    await store.records.remove(name)
  }
}
