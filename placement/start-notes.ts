import { ignoreFull } from '../errors.js'
import { isSessionId } from '../journal/ids.js'
import { readEvents } from '../journal/read.js'
import { isDeadHere, isProcessIdentity, type ProcessIdentity } from '../processes.js'
import { listRebuildable, randomSegment, segmentOf, writeRecord } from '../store-adapters/records.js'
import type { Store } from '../store-adapters/store.js'
import { type Seeding, undoSeeding } from '../workspace/index.js'
import { type Holder, warnOfLeftover } from './strategy.js'

// Until its first append a session does not exist, so a note says what its start has put on this machine's disk.

type Note = Seeding & { readonly sessionId: string; readonly process: ProcessIdentity }

function isNote(value: unknown): value is Note {
  const { sessionId, root, process } = Object(value) as Record<string, unknown>
  return isSessionId(sessionId) && typeof root === 'string' && isProcessIdentity(process)
}

const startsOf = (store: Store) => `starts/${segmentOf(store.processes.self.host)}/`

/** The note of one start. If the start fails, what the note describes is taken back. */
export class StartNote {
  readonly #holder: Holder
  readonly #name: string
  #seeding: Seeding | undefined
  #isDropped = false

  constructor(holder: Holder) {
    this.#holder = holder
    this.#name = startsOf(holder.store) + randomSegment()
    holder.onRelease(async ({ isFailedStart, isLost }) => {
      const seeding = this.#seeding
      if (isFailedStart && !isLost && seeding?.identity) await undoSeeding(holder.store, seeding, { isRecent: true })
      await this.drop()
    })
  }

  async write(seeding: Seeding): Promise<void> {
    const { store, sessionId } = this.#holder
    this.#seeding = seeding
    await writeRecord(store, this.#name, { ...seeding, sessionId, process: store.processes.self } satisfies Note)
  }

  async drop(): Promise<void> {
    const { store } = this.#holder
    if (!this.#isDropped) await store.retry(() => store.records.remove(this.#name))
    this.#isDropped = true
  }
}

async function hasCommitted(store: Store, { sessionId, root }: Note): Promise<boolean> {
  if ((await store.logs.last(sessionId)) === 0) return false
  for await (const event of readEvents(store, sessionId, { to: 2 })) {
    if (event.type === 'session.created') return event.workspace?.root === root
  }
  return false
}

/** Clears away the starts whose process died on this machine before their first append. */
export async function sweepStarts(store: Store): Promise<void> {
  for (const { name, value: note, revision } of await listRebuildable(store, startsOf(store), isNote)) {
    if (!note) await store.records.remove(name, revision)
    if (!note || !isDeadHere(store.processes, note.process)) continue
    if (!(await hasCommitted(store, note))) {
      // Taking the note over keeps a second sweeper from undoing a new start in the same place.
      const takeOver = writeRecord(store, name, { ...note, process: store.processes.self }, revision)
      if (!(await takeOver.catch(ignoreFull))) continue
      // A folder that resists must not stop every later start on this machine.
      await undoSeeding(store, note).catch(warnOfLeftover(store, note.root))
    }
    await store.records.remove(name)
  }
}
