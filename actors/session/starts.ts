import { SessionOptionError } from '../../errors.js'
import type { Placement } from '../../events/types.js'
import { patiently } from '../../journal/patience.js'
import { isDeadHere } from '../../journal/presence.js'
import { readEvents } from '../../journal/read.js'
import type { ProcessIdentity } from '../../processes.js'
import { listRecords, randomSegment, segmentOf, writeRecord } from '../../store-adapters/records.js'
import type { Store } from '../../store-adapters/store.js'
import { removeTree, unseed } from '../../workspace/index.js'
import { isEmpty, isHere, removeIfEmpty } from './folders.js'

// Until its first append a session does not exist, so a note says what its start has put on this machine's disk.

export interface StartNote {
  readonly sessionId: string
  readonly placement: Placement
  readonly root: string
  /** Set once the folder is known to be this start's. Until then nothing has been written into it. */
  readonly identity?: string
  readonly seed?: string
}

type Noted = StartNote & { process: ProcessIdentity }

const startsOf = (store: Store) => `starts/${segmentOf(store.processes.self.host)}/`

export function startNotes(store: Store) {
  const name = startsOf(store) + randomSegment()
  return {
    write: (note: StartNote) => writeRecord(store, name, { ...note, process: store.processes.self } satisfies Noted),
    remove: () => patiently(store, () => store.records.remove(name)),
  }
}

/** Removes what a start wrote, and nothing else. A per-session folder holds nothing else. */
export async function undoStart(store: Store, { placement, root, identity, seed }: StartNote): Promise<void> {
  if (identity === undefined) return placement === 'per-session' ? removeIfEmpty(root) : undefined
  if (!isHere({ root, identity })) return
  if (seed !== undefined) await unseed(store, root, seed)
  if (placement === 'per-session') await removeTree(root)
}

async function hasCommitted(store: Store, { sessionId, root }: StartNote): Promise<boolean> {
  if ((await store.logs.last(sessionId)) === 0) return false
  for await (const event of readEvents(store, sessionId, { to: 2 })) {
    if (event.type === 'session.created') return event.workspace?.root === root
  }
  return false
}

/** Clears away the starts whose process died on this machine before their first append. */
export async function sweepStarts(store: Store): Promise<void> {
  for (const { name, value: note, revision } of await listRecords<Noted>(store, startsOf(store))) {
    if (!isDeadHere(store, note.process)) continue
    // Taking the note over keeps a second sweeper from undoing a new start in the same place.
    const taken = await writeRecord(store, name, { ...note, process: store.processes.self }, revision)
    if (!taken) continue
    // A folder that resists must not stop every later start on this machine.
    if (!(await hasCommitted(store, note))) await undoStart(store, note).catch(() => {})
    await store.records.remove(name)
  }
}

export function checkRootIsEmpty(root: string): void {
  if (isEmpty(root)) return
  throw new SessionOptionError(
    'seed_root_not_empty',
    `${root} is not empty, so it cannot be seeded. Choose an empty folder.`,
  )
}
